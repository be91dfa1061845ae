#include "crc32c.h"

#include <array>

#if defined(__x86_64__)
#include <nmmintrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace feedframe {
namespace {

// [k][b]: the remainder of byte b followed by k zero bytes.
template <uint32_t kPolynomial>
constexpr auto kTablesOf = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? kPolynomial : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

constexpr uint32_t kCastagnoli = 0x82f63b78, kZlib = 0xedb88320;

template <uint32_t kPolynomial = kCastagnoli>
constexpr uint32_t add_byte(uint32_t crc, uint8_t byte) {
  return (crc >> 8) ^ kTablesOf<kPolynomial>[0][(crc ^ byte) & 0xff];
}

#if defined(__x86_64__)
#define FEEDFRAME_CRC_TARGET [[gnu::target("sse4.2")]]
FEEDFRAME_CRC_TARGET inline uint64_t add_word(uint64_t crc, uint64_t word) { return _mm_crc32_u64(crc, word); }
FEEDFRAME_CRC_TARGET inline uint32_t add_last_byte(uint32_t crc, uint8_t byte) { return _mm_crc32_u8(crc, byte); }
const bool kHasInstruction = (__builtin_cpu_init(), __builtin_cpu_supports("sse4.2"));
#elif defined(__aarch64__)
#define FEEDFRAME_CRC_TARGET
inline uint64_t add_word(uint64_t crc, uint64_t word) {
  asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}
constexpr auto add_last_byte = add_byte<>;
#ifdef __linux__
const bool kHasInstruction = getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
constexpr bool kHasInstruction = true;  // as on all of Apple's
#endif
#endif

#ifdef FEEDFRAME_CRC_TARGET
constexpr size_t kStripeBytes = 64;

// kPastStripe[k][b]: what a remainder whose byte k is b becomes after a stripe of zeros.
constexpr auto kPastStripe = [] {
  std::array<std::array<uint32_t, 256>, 4> tables{};
  for (int k = 0; k < 4; ++k) {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t& crc = tables[k][byte] = byte;
      for (size_t zeros = k; zeros < kStripeBytes; ++zeros) crc = add_byte(crc, 0);
    }
  }
  return tables;
}();

// Each instruction waits for the one before it. Stripes start from zero, so the CPU works on several at once.
FEEDFRAME_CRC_TARGET uint32_t crc32c_hardware(Bytes bytes) {
  const uint8_t *at = bytes.data(), *end = at + bytes.size();
  uint64_t crc = 0xffffffff;
  for (; static_cast<size_t>(end - at) >= kStripeBytes; at += kStripeBytes) {
    uint64_t stripe = 0, moved = 0;
    for (size_t i = 0; i < kStripeBytes; i += 8) stripe = add_word(stripe, load<uint64_t>(at + i));
    for (int k = 0; k < 4; ++k) moved ^= kPastStripe[k][(crc >> 8 * k) & 0xff];
    crc = moved ^ stripe;
  }
  for (; end - at >= 8; at += 8) crc = add_word(crc, load<uint64_t>(at));
  for (; at < end; ++at) crc = add_last_byte(crc, *at);
  return ~static_cast<uint32_t>(crc);
}
#else
constexpr auto crc32c_hardware = crc32c_portable;
constexpr bool kHasInstruction = false;
#endif

template <uint32_t kPolynomial>
uint32_t by_tables(Bytes bytes) {
  uint32_t crc = 0xffffffff;
  size_t i = 0;
  for (; i + 8 <= bytes.size(); i += 8) {
    uint64_t word = load<uint64_t>(&bytes[i]) ^ crc;
    crc = 0;
    for (int k = 0; k < 8; ++k) crc ^= kTablesOf<kPolynomial>[7 - k][(word >> (8 * k)) & 0xff];
  }
  for (; i < bytes.size(); ++i) crc = add_byte<kPolynomial>(crc, bytes[i]);
  return ~crc;
}

}  // namespace

uint32_t crc32(Bytes bytes) { return by_tables<kZlib>(bytes); }

uint32_t crc32c_portable(Bytes bytes) { return by_tables<kCastagnoli>(bytes); }

uint32_t crc32c(Bytes bytes) { return kHasInstruction ? crc32c_hardware(bytes) : crc32c_portable(bytes); }

}  // namespace feedframe
