#include "crc32c.h"

#include <array>

#if defined(__x86_64__)
#include <nmmintrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace feedframe {
namespace {

// kTables[k][b]: the remainder of byte b followed by k zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

#if defined(__x86_64__)
[[gnu::target("sse4.2")]] uint32_t crc32c_hardware(Bytes bytes) {
  uint64_t crc = 0xffffffff;
  size_t i = 0;
  for (; i + 8 <= bytes.size(); i += 8) crc = _mm_crc32_u64(crc, load<uint64_t>(&bytes[i]));
  for (; i < bytes.size(); ++i) crc = _mm_crc32_u8(crc, bytes[i]);
  return ~static_cast<uint32_t>(crc);
}
const bool kHasInstruction = (__builtin_cpu_init(), __builtin_cpu_supports("sse4.2"));
#elif defined(__aarch64__) && defined(__linux__)
uint32_t crc32c_hardware(Bytes bytes) {
  uint32_t crc = 0xffffffff;
  size_t i = 0;
  for (; i + 8 <= bytes.size(); i += 8) {
    asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(load<uint64_t>(&bytes[i])));
  }
  for (; i < bytes.size(); ++i) crc = (crc >> 8) ^ kTables[0][(crc ^ bytes[i]) & 0xff];
  return ~crc;
}
const bool kHasInstruction = getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
constexpr auto crc32c_hardware = crc32c_portable;
constexpr bool kHasInstruction = false;
#endif

}  // namespace

uint32_t crc32c_portable(Bytes bytes) {
  uint32_t crc = 0xffffffff;
  size_t i = 0;
  for (; i + 8 <= bytes.size(); i += 8) {
    uint64_t word = load<uint64_t>(&bytes[i]) ^ crc;
    crc = 0;
    for (int k = 0; k < 8; ++k) crc ^= kTables[7 - k][(word >> (8 * k)) & 0xff];
  }
  for (; i < bytes.size(); ++i) crc = (crc >> 8) ^ kTables[0][(crc ^ bytes[i]) & 0xff];
  return ~crc;
}

uint32_t crc32c(Bytes bytes) { return kHasInstruction ? crc32c_hardware(bytes) : crc32c_portable(bytes); }

}  // namespace feedframe
