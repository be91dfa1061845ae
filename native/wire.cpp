#include "wire.h"

#include <array>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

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

#if defined(__x86_64__)
const bool kHasAvx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2"));

// kWordsAt[bits]: a shuffle that gives the four bytes from each set bit on.
alignas(32) constexpr auto kWordsAt = [] {
  std::array<std::array<uint32_t, 8>, 256> shuffles{};
  for (unsigned bits = 0; bits < 256; ++bits) {
    for (unsigned left = bits, i = 0; left; left &= left - 1)
      shuffles[bits][i++] = std::countr_zero(left) * 0x01010101 + 0x03020100;
  }
  return shuffles;
}();

// The same as unpack_short, for the varints that start in each eight bytes at once.
[[gnu::target("avx2,popcnt")]] size_t unpack_short_avx2(const uint8_t* block, uint64_t ends, uint64_t* out) {
  const __m256i tops = _mm256_set1_epi8(-128);
  uint64_t starts = (ends << 1 | 1) & UINT64_MAX >> std::countl_zero(ends);
  size_t count = 0;
  for (size_t at = 0; at < kBlock; at += 8, starts >>= 8) {
    const __m256i bytes = _mm256_broadcastsi128_si256(load<__m128i>(block + at));
    const __m256i shuffle = _mm256_load_si256(reinterpret_cast<const __m256i*>(&kWordsAt[starts & 0xff]));
    const __m256i words = _mm256_shuffle_epi8(bytes, shuffle), stops = ~words & tops;
    const __m256i sevens = words & ~tops & (stops ^ _mm256_sub_epi32(stops, _mm256_set1_epi32(1)));
    const __m256i halves = _mm256_maddubs_epi16(_mm256_set1_epi16(static_cast<int16_t>(128 << 8 | 1)), sevens);
    const __m256i values = _mm256_madd_epi16(halves, _mm256_set1_epi32(1 << 30 | 1));
    auto* to = reinterpret_cast<__m256i*>(out + count);
    __builtin_prefetch(to + 32, 1);
    _mm256_storeu_si256(to, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(values)));
    _mm256_storeu_si256(to + 1, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(values, 1)));
    count += std::popcount(starts & 0xff);
  }
  return count;
}
#else
constexpr bool kHasAvx2 = false;
constexpr auto unpack_short_avx2 = unpack_short;
#endif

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
    auto unpack = pairs & pairs >> 2 ? unpack_any : kHasAvx2 && size > 16 ? unpack_short_avx2 : unpack_short;
    values.grow(8 * unpack(block, ends, out));
    run = run.subspan(std::bit_width(ends));
  }
  return (values.size() - size_before) / 8;
}

}  // namespace feedframe::wire
