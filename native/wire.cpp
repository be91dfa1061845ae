#include "wire.h"

namespace feedframe::wire {
namespace {

constexpr size_t kBlock = 64;
static_assert(kVarintSlack == 8 * kBlock);

// Bit i says whether byte i of the block ends a varint.
uint64_t last_bytes(const uint8_t* block) {
  uint64_t bits = 0;
  for (size_t i = 0; i < kBlock; i += 8) {
    bits |= (~load<uint64_t>(block + i) & 0x8080808080808080) * 0x0002040810204081 >> 56 << i;
  }
  return bits;
}

// Decodes the varints that `ends` marks, none of more than four bytes. Finding them and unpacking them are separate
// loops, so that the second vectorizes.
size_t unpack_short(const uint8_t* block, uint64_t ends, uint64_t* out) {
  uint32_t words[kBlock + 4];
  size_t count = 0;
  for (size_t start = 0; ends; ends &= ends - 1) {
    words[count++] = load<uint32_t>(block + start);
    start = std::countr_zero(ends) + 1;
  }
  std::fill_n(words + count, 4, 0);
  for (size_t i = 0; i < (count + 3) / 4 * 4; ++i) {
    uint32_t stops = ~words[i] & 0x80808080, bits = words[i] & (stops ^ (stops - 1));
    bits = (bits & 0x007f007f) | (bits & 0x7f007f00) >> 1;
    out[i] = (bits & 0x3fff) | (bits >> 16) << 14;
  }
  return count;
}

size_t unpack_any(const uint8_t* block, uint64_t ends, uint64_t* out) {
  size_t count = 0;
  for (const uint8_t* at = block; ends; ends &= ends - 1) {
    const uint8_t* end = block + std::countr_zero(ends) + 1;
    out[count++] = end - at <= 8 ? varint_in_word(load<uint64_t>(at)).first : read_varint(at, end);
    at = end;
  }
  return count;
}

}  // namespace

// Where a varint starts depends on the one before it, so the ends of a whole block of them are found at once.
size_t append_varints(Bytes run, Buffer<uint8_t>& values) {
  const size_t size_before = values.size();
  while (!run.empty()) {
    const size_t size = std::min(run.size(), kBlock);
    const uint8_t* block = run.data();
    uint8_t padded[kBlock + 8];  // whole words are loaded, and must not reach past the run
    if (run.size() < sizeof padded) {
      std::memset(padded, 0, sizeof padded);
      block = static_cast<uint8_t*>(std::memcpy(padded, block, size));
    }
    const uint64_t all_ends = last_bytes(block), ends = all_ends & UINT64_MAX >> (kBlock - size);
    if (!ends) malformed("a number does not end");
    const uint64_t pairs = ~all_ends & ~all_ends >> 1;  // of bytes that both go on
    auto* out = reinterpret_cast<uint64_t*>(values.reserve(kVarintSlack));
    values.grow(8 * (pairs & pairs >> 2 ? unpack_any(block, ends, out) : unpack_short(block, ends, out)));
    run = run.subspan(std::bit_width(ends));
  }
  return (values.size() - size_before) / 8;
}

}  // namespace feedframe::wire
