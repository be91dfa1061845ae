#include "keys.h"

#include "fingerprint.h"

namespace feedframe {
namespace {

constexpr size_t kGroup = 64;  // rows whose cache misses overlap

void check(const Keys& keys) {
  bool fits = keys.usable.empty() || keys.usable.size() == keys.rows;
  for (auto& column : keys.columns)
    fits &= column.width ? column.values.size() == keys.rows * column.width : column.offsets.size() == keys.rows + 1;
  if (!fits || keys.columns.empty()) throw std::invalid_argument("keys must have one length");
}

Bytes value(const KeyColumn& column, size_t row) {
  if (column.width) return column.values.subspan(row * column.width, column.width);
  return slice(column.values, column.offsets[row], column.offsets[row + 1]);
}

uint64_t hash(const Keys& keys, size_t row) {
  uint64_t word = 0;
  for (auto& column : keys.columns) {
    Bytes bytes = value(column, row);
    word ^= column.width == 8 ? load<uint64_t>(bytes.data()) : fingerprint64(bytes);
    word = (word ^ word >> 32) * 0x9e3779b97f4a7c15;
    word = (word ^ word >> 29) * 0xbf58476d1ce4e5b9;
    word ^= word >> 32;
  }
  return word;
}

bool equal(const Keys& first, size_t row, const Keys& second, size_t other) {
  for (size_t i = 0; i < first.columns.size(); ++i)
    if (as_text(value(first.columns[i], row)) != as_text(value(second.columns[i], other))) return false;
  return true;
}

// A slot is 0, or a row's number plus one. The bits above that are of its hash, and spare most comparisons.
class Table {
 public:
  Table(std::span<const uint32_t> slots, const Keys& held)
      : slots_(slots), held_(held), row_mask_(std::bit_ceil(held.rows + 1) - 1) {
    check(held);
    if (slots.size() <= held.rows || slots.size() > UINT32_MAX) throw std::invalid_argument("too many keys");
  }

  uint32_t slot_for(uint64_t word, size_t row) const { return (word & ~row_mask_) | (row + 1); }
  int64_t row_at(size_t place) const { return int64_t{slots_[place] & row_mask_} - 1; }

  // Calls visit(row, its hash, the place that has its key or else is free) for each usable row.
  template <class Visit>
  void probe(const Keys& keys, Visit visit) const {
    uint64_t words[kGroup];
    for (size_t first = 0; first < keys.rows; first += kGroup) {
      size_t count = std::min(kGroup, keys.rows - first);
      for (size_t i = 0; i < count; ++i) __builtin_prefetch(&slots_[home(words[i] = hash(keys, first + i))]);
      for (size_t i = 0; i < count; ++i) fetch_ahead(row_at(home(words[i])));
      for (size_t i = 0; i < count; ++i)
        if (keys.usable.empty() || keys.usable[first + i])
          visit(first + i, words[i], search(keys, first + i, words[i]));
    }
  }

 private:
  size_t home(uint64_t word) const { return (word >> 32) * slots_.size() >> 32; }

  void fetch_ahead(int64_t row) const {
    if (static_cast<size_t>(row) >= held_.rows) return;
    for (auto& column : held_.columns)
      __builtin_prefetch(column.width ? static_cast<const void*>(&column.values[row * column.width])
                                      : &column.offsets[row]);
  }

  size_t search(const Keys& keys, size_t row, uint64_t word) const {
    size_t place = home(word);
    for (size_t left = slots_.size(); left; --left, place = place + 1 < slots_.size() ? place + 1 : 0) {
      if (!slots_[place]) return place;
      size_t other = row_at(place);
      if (other < held_.rows && slots_[place] == slot_for(word, other) && equal(keys, row, held_, other)) return place;
    }
    throw std::invalid_argument("no slot is free");
  }

  std::span<const uint32_t> slots_;
  const Keys& held_;
  uint32_t row_mask_;
};

}  // namespace

std::pair<Buffer<uint32_t>, int64_t> index_keys(const Keys& keys) {
  Buffer<uint32_t> slots(keys.rows + keys.rows / 2 + 8);
  std::fill_n(slots.data(), slots.size(), 0);
  int64_t repeated = -1;
  Table table({slots.data(), slots.size()}, keys);
  table.probe(keys, [&](size_t row, uint64_t word, size_t place) {
    if (!slots[place]) {
      slots[place] = table.slot_for(word, row);
    } else if (repeated < 0) {
      repeated = row;
    }
  });
  return {std::move(slots), repeated};
}

Buffer<int64_t> find_keys(std::span<const uint32_t> slots, const Keys& held, const Keys& wanted) {
  check(wanted);
  if (held.columns.size() != wanted.columns.size()) throw std::invalid_argument("keys must have the same columns");
  Buffer<int64_t> rows(wanted.rows);
  std::fill_n(rows.data(), rows.size(), -1);
  Table table(slots, held);
  table.probe(wanted, [&](size_t row, uint64_t, size_t place) { rows[row] = table.row_at(place); });
  return rows;
}

}  // namespace feedframe
