#include "encode.h"

#include "framing.h"

namespace feedframe {
namespace {

size_t varint_size(uint64_t value) { return (std::bit_width(value | 1) + 6) / 7; }
size_t field_size(size_t content) { return 1 + varint_size(content) + content; }

// Whole words are stored, and what follows writes over their excess. A record needs this much room after it.
constexpr size_t kSlack = 16;

uint8_t* put_varint(uint8_t* at, uint64_t value) {
  if (value >> 56 == 0) [[likely]] {  // with no branch on its size, which varies from value to value
    const size_t size = varint_size(value);
    uint64_t bits = (value & 0x000000000fffffff) | (value << 4 & 0x0fffffff00000000);
    bits = (bits & 0x00003fff00003fff) | (bits << 2 & 0x3fff00003fff0000);
    bits = (bits & 0x007f007f007f007f) | (bits << 1 & 0x7f007f007f007f00);
    bits |= uint64_t{0x0080808080808080} >> (64 - 8 * size);
    std::memcpy(at, &bits, 8);
    return at + size;
  }
  for (; value >= 0x80; value >>= 7) *at++ = value | 0x80;
  *at++ = value;
  return at;
}

uint8_t* put_head(uint8_t* at, int number, size_t content) {
  at[0] = number << 3 | 2, at[1] = content;
  return content < 0x80 ? at + 2 : put_varint(at + 1, content);
}

uint8_t* put_bytes(uint8_t* at, const void* bytes, size_t size) {
  if (size) std::memcpy(at, bytes, size);
  return at + size;
}

struct Range {
  size_t first, last;
};

// The part that `offsets` gives to one list, or that a fixed width does, within `limit`.
Range range_of(Int64s offsets, int64_t width, size_t list, size_t limit) {
  Range range{list * width, (list + 1) * width};
  if (width < 0) {
    if (list + 1 >= offsets.size()) throw std::out_of_range("too few offsets");
    range = {static_cast<size_t>(offsets[list]), static_cast<size_t>(offsets[list + 1])};
  }
  if (range.first > range.last || range.last > limit) throw std::out_of_range("a list lies outside its buffer");
  return range;
}

// Lengths come before their content, so each row is measured and then written.
class EntryWriter {
 public:
  explicit EntryWriter(const FeatureColumn& column) : column_(column), kind_(column.spec.kind) {
    count_ = kind_ == Kind::kBytes ? std::max<size_t>(column.text_offsets.size(), 1) - 1
                                   : column.values.size() / (kind_ == Kind::kFloat ? 4 : 8);
    const std::string& key = column.spec.key;
    usual_ = column.spec.width == 1 && !in_lists() && kind_ != Kind::kBytes && key.size() <= 100;
    if (usual_) std::memcpy(padded_key_, key.data(), key.size());
  }

  bool in_lists() const { return column_.spec.in_lists; }

  // The size of the row's entry in its map.
  size_t measure(size_t row) {
    entry_ = 0;
    if (row < column_.valid.size() && !column_.valid[row]) return 0;
    if (usual_ && row < count_) [[likely]] {
      lists_.first = row;
      run_ = kind_ == Kind::kFloat ? 4 : varint_size(integer(row));
      entry_ = column_.spec.key.size() + run_ + 8;
      return entry_ + 2;
    }
    return measure_any(row);
  }

  uint8_t* write(uint8_t* at) const { return !entry_ ? at : usual_ ? write_usual(at) : write_any(at); }

 private:
  [[gnu::noinline]] size_t measure_any(size_t row) {
    if (in_lists()) {
      lists_ = range_of(column_.row_offsets, -1, row, SIZE_MAX);
      value_ = 0;
      for (size_t step = lists_.first; step < lists_.last; ++step) value_ += field_size(feature_size(run_size(step)));
    } else {
      lists_.first = row;
      run_ = run_size(row);
      value_ = feature_size(run_);
    }
    entry_ = field_size(column_.spec.key.size()) + field_size(value_);
    return field_size(entry_);
  }

  uint8_t* write_usual(uint8_t* at) const {
    const size_t key = column_.spec.key.size(), row = lists_.first;
    const uint32_t entry_and_key = 0x000a000a | entry_ << 8 | key << 24;
    // Three heads, of a tag and a length each: the Feature, its list, and the packed run.
    const uint64_t heads = 0x000a02020412 + 0x010001000100 * run_ + (static_cast<uint64_t>(kind_) << 19);
    std::memcpy(at, &entry_and_key, 4);
    for (size_t i = 0; i < key; i += 16) std::memcpy(at + 4 + i, padded_key_ + i, 16);
    std::memcpy(at + 4 + key, &heads, 8);
    at += 10 + key;
    return kind_ == Kind::kFloat ? put_bytes(at, &column_.values[4 * row], 4) : put_varint(at, integer(row));
  }

  [[gnu::noinline]] uint8_t* write_any(uint8_t* at) const {
    const std::string& key = column_.spec.key;
    at = put_head(put_head(at, 1, entry_), 1, key.size());
    at = put_head(put_bytes(at, key.data(), key.size()), 2, value_);
    if (!in_lists()) return put_feature(at, lists_.first, run_);
    for (size_t step = lists_.first; step < lists_.last; ++step) {
      size_t run = run_size(step);
      at = put_feature(put_head(at, 1, feature_size(run)), step, run);
    }
    return at;
  }

  Range values_of(size_t list) const {
    return range_of(in_lists() ? column_.step_offsets : column_.row_offsets, column_.spec.width, list, count_);
  }
  uint64_t integer(size_t i) const { return load<uint64_t>(&column_.values[8 * i]); }
  Bytes text(size_t i) const { return slice(column_.values, column_.text_offsets[i], column_.text_offsets[i + 1]); }

  size_t run_size(size_t list) const {
    auto [first, last] = values_of(list);
    if (kind_ == Kind::kFloat) return 4 * (last - first);
    size_t size = 0;
    for (size_t i = first; i < last; ++i)
      size += kind_ == Kind::kInt64 ? varint_size(integer(i)) : field_size(text(i).size());
    return size;
  }
  size_t list_size(size_t run) const { return kind_ == Kind::kBytes || run == 0 ? run : field_size(run); }
  size_t feature_size(size_t run) const { return field_size(list_size(run)); }

  uint8_t* put_feature(uint8_t* at, size_t list, size_t run) const {
    auto [first, last] = values_of(list);
    at = put_head(at, static_cast<int>(kind_), list_size(run));
    if (kind_ != Kind::kBytes && run) at = put_head(at, 1, run);
    if (kind_ == Kind::kFloat) return put_bytes(at, column_.values.data() + 4 * first, run);
    for (size_t i = first; i < last; ++i) {
      if (kind_ == Kind::kInt64) {
        at = put_varint(at, integer(i));
      } else {
        at = put_bytes(put_head(at, 1, text(i).size()), text(i).data(), text(i).size());
      }
    }
    return at;
  }

  const FeatureColumn& column_;
  const Kind kind_;
  size_t count_;
  bool usual_;  // one number in each row, under a key so short that every length takes one byte
  uint8_t padded_key_[112] = {};
  Range lists_{};
  size_t entry_ = 0, value_ = 0, run_ = 0;
};

template <class Write>
void add_record(Encoded& out, size_t payload, Write write) {
  out.bytes.reserve(payload + kFramingBytes + kSlack);
  uint8_t* record = out.bytes.grow(payload + kFramingBytes);
  write(record + kHeaderBytes);
  frame_payload(record, payload);
  out.offsets.push(out.bytes.size());
}

}  // namespace

Encoded encode_examples(const std::vector<FeatureColumn>& columns, size_t rows) {
  std::vector<EntryWriter> maps[2];  // the context, and the feature lists
  for (const FeatureColumn& column : columns) maps[column.spec.in_lists].emplace_back(column);
  Encoded out;
  out.offsets.push(0);
  for (size_t row = 0; row < rows; ++row) {
    size_t sizes[2] = {}, payload = 0;
    for (int i : {0, 1}) {
      for (EntryWriter& writer : maps[i]) sizes[i] += writer.measure(row);
      if (sizes[i]) payload += field_size(sizes[i]);
    }
    if (row == 0 && payload < 1 << 16) out.bytes.reserve(rows * (payload + payload / 8 + kFramingBytes));
    add_record(out, payload, [&](uint8_t* at) {
      for (int i : {0, 1}) {
        if (sizes[i]) at = put_head(at, i + 1, sizes[i]);
        for (const EntryWriter& writer : maps[i]) at = writer.write(at);
      }
    });
  }
  return out;
}

Encoded encode_payloads(Bytes text, Int64s offsets) {
  Encoded out;
  out.offsets.push(0);
  for (size_t row = 0; row + 1 < offsets.size(); ++row) {
    Bytes payload = slice(text, offsets[row], offsets[row + 1]);
    add_record(out, payload.size(), [&](uint8_t* at) { put_bytes(at, payload.data(), payload.size()); });
  }
  return out;
}

}  // namespace feedframe
