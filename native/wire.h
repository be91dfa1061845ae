// Reading the protobuf wire format. Malformed input throws Fault.
#pragma once

#include "bytes.h"

namespace feedframe::wire {

enum Type { kVarint = 0, kFixed64 = 1, kLength = 2, kGroupStart = 3, kGroupEnd = 4, kFixed32 = 5 };

[[noreturn, gnu::cold, gnu::noinline]] inline void malformed(const char* why) { throw Fault{"malformed", why}; }

inline uint64_t read_varint(const uint8_t*& at, const uint8_t* end) {
  uint64_t value = 0;
  for (int shift = 0; shift < 70 && at < end; shift += 7) {
    uint8_t byte = *at++;
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  malformed("a number does not end");
}

// The varint that starts `word`, and its size; a size of 9 means that it goes on past the word.
// Sizes vary from value to value, so this has no branch to mispredict.
inline std::pair<uint64_t, size_t> varint_in_word(uint64_t word) {
  uint64_t stops = ~word & 0x8080808080808080;
  uint64_t bits = word & (stops ^ (stops - 1));
  bits = (bits & 0x007f007f007f007f) | (bits & 0x7f007f007f007f00) >> 1;
  bits = (bits & 0x00003fff00003fff) | (bits & 0x3fff00003fff0000) >> 2;
  bits = (bits & 0x000000000fffffff) | (bits & 0x0fffffff00000000) >> 4;
  return {bits, std::countr_zero(stops) / 8 + 1};
}

// Adds a packed run of varints to `values`, as 64-bit words, and returns how many there were.
// It may reserve `kVarintSlack` bytes more than it adds.
size_t append_varints(Bytes run, Buffer<uint8_t>& values);
constexpr size_t kVarintSlack = 512;

// Walks the fields of one message: `for (Fields field(message); field.next();)`.
class Fields {
 public:
  explicit Fields(Bytes message) : at_(message.data()), end_(at_ + message.size()) {}

  bool next() {
    if (at_ == end_) return false;
    read(0);
    if (type() == kGroupEnd) malformed("a group ends that never began");
    return true;
  }
  bool is(uint32_t number, Type type) const { return tag_ == (number << 3 | type); }
  uint32_t number() const { return tag_ >> 3; }
  Type type() const { return static_cast<Type>(tag_ & 7); }
  // The value as stored, less its tag and length.
  Bytes bytes() const { return bytes_; }
  // Where the next field starts.
  const uint8_t* rest() const { return at_; }
  uint64_t varint() const {
    const uint8_t* at = bytes_.data();
    return read_varint(at, at + bytes_.size());
  }

 private:
  static constexpr int kMostGroupDepth = 100;

  [[gnu::always_inline]] void read(int depth) {
    if (end_ - at_ >= 2 && (at_[0] & 0x87) == kLength && at_[0] >= 8 && at_[1] < 0x80) [[likely]] {
      tag_ = at_[0];
      at_ += 2;
      take(at_[-1]);
    } else {
      read_any(depth);
    }
  }

  void read_any(int depth) {
    const uint8_t* start = at_;
    uint64_t tag = read_varint(at_, end_);
    if (tag < 8 || tag > UINT32_MAX || at_ - start > 5) malformed("a field has no valid number");
    start = at_;
    switch (tag & 7) {
      case kVarint:
        read_varint(at_, end_);
        bytes_ = {start, at_};
        break;
      case kFixed64:
        take(8);
        break;
      case kLength:
        take(read_varint(at_, end_));
        break;
      case kFixed32:
        take(4);
        break;
      case kGroupStart:
        if (depth >= kMostGroupDepth) malformed("groups nest more than 100 deep");
        do read(depth + 1);
        while (type() != kGroupEnd);
        if (number() != tag >> 3) malformed("a group ends under another number");
        break;
      case kGroupEnd:
        break;
      default:
        malformed("a field has no valid type");
    }
    tag_ = tag;
  }

  void take(uint64_t size) {
    if (size > static_cast<uint64_t>(end_ - at_)) malformed("a field runs past the end of its message");
    bytes_ = {at_, size};
    at_ += size;
  }

  const uint8_t *at_, *end_;
  uint32_t tag_ = 0;
  Bytes bytes_;
};

}  // namespace feedframe::wire
