// Spans, growable buffers and the results that every decoder shares.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pool.h"

namespace feedframe {

static_assert(std::endian::native == std::endian::little, "the file formats are read as little-endian words");

using Bytes = std::span<const uint8_t>;
using Int64s = std::span<const int64_t>;

template <class T>
T load(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
inline Bytes as_bytes(std::string_view text) { return {reinterpret_cast<const uint8_t*>(text.data()), text.size()}; }

// bytes[start:end], checked.
inline Bytes slice(Bytes bytes, int64_t start, int64_t end) {
  if (start < 0 || end < start || static_cast<size_t>(end) > bytes.size()) {
    throw std::out_of_range("a range lies outside its buffer");
  }
  return bytes.subspan(start, end - start);
}

// A vector that does not initialize its items and can hand its memory, from `allocate`, to a new owner.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) { grow(size); }
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Buffer() { deallocate(data_); }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  T& operator[](size_t i) const { return data_[i]; }

  // Room for `count` more items, which `grow` then adds.
  T* reserve(size_t count) {
    if (count > capacity_ - size_ || !data_) [[unlikely]]
      reallocate(count);
    return data_ + size_;
  }
  T* grow(size_t count) {
    T* tail = reserve(count);
    size_ += count;
    return tail;
  }
  void push(T item) { *grow(1) = item; }
  void clear() { size_ = 0; }
  void shrink(size_t size) { size_ = std::min(size_, size); }
  void append(const void* items, size_t count) {
    if (count) std::memcpy(grow(count), items, count * sizeof(T));
  }
  T* release() {
    reserve(0);
    size_ = capacity_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  [[gnu::noinline]] void reallocate(size_t count) {
    if (count > SIZE_MAX / 4 / sizeof(T)) throw std::bad_alloc();
    size_t capacity = std::max({size_ + count, 2 * capacity_, size_t{16}});
    void* moved = allocate(capacity * sizeof(T));
    if (size_) std::memcpy(moved, data_, size_ * sizeof(T));
    deallocate(data_);
    data_ = static_cast<T*>(moved);
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
};

// Where a scan found whole records.
struct Spans {
  Buffer<int64_t> starts, ends;
  int64_t consumed = 0;        // the next scan starts here
  int64_t first_damaged = -1;  // a record's number

  void add(size_t start, size_t end) { starts.push(start), ends.push(end); }
};

// The records to decode, in the order wanted: record i is bytes[starts[picks[i]]:ends[picks[i]]].
class Records {
 public:
  Records(Bytes bytes, Int64s starts, Int64s ends, Int64s picks)
      : bytes_(bytes), starts_(starts), ends_(ends), picks_(picks) {
    for (int64_t pick : picks) {
      if (static_cast<size_t>(pick) >= std::min(starts.size(), ends.size())) throw std::out_of_range("no such record");
    }
  }

  size_t size() const { return picks_.size(); }
  size_t total_bytes() const {
    size_t total = 0;
    for (size_t i = 0; i < size(); ++i) total += at(i).size();
    return total;
  }
  // Whole words may be loaded up to here, past the end of a record.
  const uint8_t* limit() const { return bytes_.data() + bytes_.size(); }

  // Shuffled records miss the cache, so fetching one also asks for those that follow.
  Bytes fetch(size_t i) const {
    if (i + 8 < size()) __builtin_prefetch(&starts_[picks_[i + 8]]), __builtin_prefetch(&ends_[picks_[i + 8]]);
    if (i + 3 < size()) {
      Bytes ahead = at(i + 3);
      size_t reach = std::min<size_t>(ahead.size(), 1024);
      for (size_t line = 0; line < reach; line += 64) __builtin_prefetch(ahead.data() + line);
      __builtin_prefetch(ahead.data() + reach);
    }
    return at(i);
  }

 private:
  Bytes at(size_t i) const { return slice(bytes_, starts_[picks_[i]], ends_[picks_[i]]); }

  Bytes bytes_;
  Int64s starts_, ends_, picks_;
};

// A decoded column in Arrow's layout. Offsets that a column does not need stay empty.
struct Column {
  Buffer<uint8_t> values;
  Buffer<int64_t> text_offsets;  // per string, into `values`
  Buffer<int64_t> step_offsets;  // per step of a sequence, in values
  Buffer<int64_t> row_offsets;   // per row, in steps or values
  Buffer<uint8_t> valid;         // a byte per row; empty while no row is null

  void set_null(size_t row, size_t rows) {
    if (!valid.size()) std::memset(valid.grow(rows), 1, rows);
    valid[row] = 0;
  }
  // Early in a chunk, makes room for the rest at the rate so far, so that the values are seldom moved again.
  void plan_ahead(size_t row, size_t rows) {
    if (row == rows / 8 && row > 0) values.reserve(values.size() * (rows - row) / row * 9 / 8);
  }
  void add_text(Bytes text) {
    values.append(text.data(), text.size());
    text_offsets.push(values.size());
  }
};

// Why one record cannot be decoded. Python words the message from `code` and `detail`.
struct Fault {
  std::string code;
  std::string detail = "";
  int column = -1;
  int64_t row = -1;
};

// `columns` mean nothing unless `faults` is empty.
struct Decoded {
  std::vector<Column> columns;
  std::vector<Fault> faults;
};

// Calls visit(row, record) for each record and gathers the faults it throws: all of them, or the first.
template <class Visit>
std::vector<Fault> for_each_record(const Records& records, bool all_faults, Visit visit) {
  std::vector<Fault> faults;
  for (size_t row = 0; row < records.size(); ++row) {
    try {
      visit(row, records.fetch(row));
    } catch (Fault& fault) {
      fault.row = row;
      faults.push_back(std::move(fault));
      if (!all_faults) break;
    }
  }
  return faults;
}

}  // namespace feedframe
