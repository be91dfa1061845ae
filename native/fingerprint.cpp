#include "fingerprint.h"

#include <array>

namespace feedframe {
namespace {

using std::rotr;

constexpr uint64_t k0 = 0xc3a5c85c97cb3127, k1 = 0xb492b66fbe98f273, k2 = 0x9ae16a3b2f90404f;

uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }
uint64_t fold(uint64_t x) { return x ^ (x >> 47); }
uint64_t combine(uint64_t u, uint64_t v, uint64_t factor) {
  return fold((v ^ fold((u ^ v) * factor)) * factor) * factor;
}

[[gnu::always_inline]] inline uint64_t up_to_16(const uint8_t* s, size_t n) {
  uint64_t factor = k2 + 2 * n;
  if (n >= 8) {
    uint64_t head = word(s) + k2, tail = word(s + n - 8);
    return combine(rotr(tail, 37) * factor + head, (rotr(head, 25) + tail) * factor, factor);
  }
  if (n >= 4) return combine(n + (uint64_t{load<uint32_t>(s)} << 3), load<uint32_t>(s + n - 4), factor);
  if (n == 0) return k2;
  uint64_t low = s[0] + (s[n / 2] << 8), high = n + (s[n - 1] << 2);
  return fold(low * k2 ^ high * k0) * k2;
}

uint64_t up_to_64(const uint8_t* s, size_t n) {
  uint64_t factor = k2 + 2 * n;
  uint64_t a = word(s) * (n <= 32 ? k1 : k2), b = word(s + 8), c = word(s + n - 8) * factor;
  uint64_t y = rotr(a + b, 43) + rotr(c, 30) + word(s + n - 16) * k2;
  uint64_t z = combine(y, a + rotr(b + k2, 18) + c, factor);
  if (n <= 32) return z;
  uint64_t e = word(s + 16) * factor, f = word(s + 24);
  uint64_t g = (y + word(s + n - 32)) * factor, h = (z + word(s + n - 24)) * factor;
  return combine(rotr(e + f, 43) + rotr(g, 30) + h, e + rotr(f + a, 18) + g, factor);
}

struct Pair {
  uint64_t low = 0, high = 0;
};

Pair absorb_32(const uint8_t* s, uint64_t a, uint64_t b) {
  uint64_t first = a + word(s), sum = first + word(s + 8) + word(s + 16), last = word(s + 24);
  return {sum + last, rotr(b + first + last, 21) + rotr(sum, 44) + first};
}

uint64_t over_64(const uint8_t* s, size_t n) {
  constexpr uint64_t seed = 81;
  uint64_t x = seed * k2 + word(s), y = seed * k1 + 113, z = fold(y * k2 + 113) * k2;
  Pair v, w;
  auto absorb_64 = [&](const uint8_t* at, uint64_t factor, uint64_t weight) {
    x = (rotr(x + y + v.low + word(at + 8), 37) * factor) ^ (w.high * weight);
    y = rotr(y + v.high + word(at + 48), 42) * factor + v.low * weight + word(at + 40);
    z = rotr(z + w.low, 33) * factor;
    v = absorb_32(at, v.high * factor, x + w.low);
    w = absorb_32(at + 32, z + w.high, y + word(at + 16));
    std::swap(x, z);
  };
  for (size_t at = 0; at + 64 < n; at += 64) absorb_64(s + at, k1, 1);
  uint64_t factor = k1 + ((z & 0xff) << 1);
  w.low += (n - 1) & 63;
  v.low += w.low;
  w.low += v.low;
  absorb_64(s + n - 64, factor, 9);
  return combine(combine(v.low, w.low, factor) + fold(y) * k0 + z, combine(v.high, w.high, factor) + x, factor);
}

[[gnu::always_inline]] inline uint64_t any_length(const uint8_t* s, size_t n) {
  return n <= 16 ? up_to_16(s, n) : n <= 64 ? up_to_64(s, n) : over_64(s, n);
}

// Remainders by one number, which multiplying finds sooner than dividing does.
class Modulus {
 public:
  explicit Modulus(uint64_t divisor) : divisor_(divisor) {
    if (divisor == 0) throw std::invalid_argument("no buckets");
    inverse_ = UINT64_MAX / divisor;
  }
  uint64_t of(uint64_t x) const {
    if ((divisor_ & (divisor_ - 1)) == 0) return x & (divisor_ - 1);
    const uint64_t quotient = static_cast<unsigned __int128>(x) * inverse_ >> 64;  // exact, or one too low
    const uint64_t rest = x - quotient * divisor_;
    return std::min(rest, rest - divisor_);
  }

 private:
  uint64_t divisor_, inverse_;
};

constexpr size_t kDecimalRoom = 24;  // whole words, for a sign and 20 digits

// The four digits of each number below 10,000, a byte for each, the first lowest.
constexpr auto kDigits = [] {
  std::array<uint32_t, 10'000> digits{};
  for (uint32_t n = 0; n < digits.size(); ++n) {
    digits[n] = n / 1000 | n / 100 % 10 << 8 | n / 10 % 10 << 16 | n % 10 << 24;
  }
  return digits;
}();

// Writes the number's digits so that they stop at `end`, eight at a time, and returns where they start.
uint8_t* write_decimal(uint64_t number, uint8_t* end) {
  auto write_eight = [&](uint32_t n) {
    const uint64_t digits = kDigits[n / 10'000] | uint64_t{kDigits[n % 10'000]} << 32;
    const uint64_t text = digits | 0x3030303030303030;
    std::memcpy(end -= 8, &text, 8);
    return digits;
  };
  for (; number >= 100'000'000; number /= 100'000'000) write_eight(number % 100'000'000);
  const uint64_t first = write_eight(number);
  return end + std::countr_zero(first | uint64_t{1} << 56) / 8;  // past the leading zeros, of which 0 keeps one
}

}  // namespace

uint64_t fingerprint64(Bytes bytes) { return any_length(bytes.data(), bytes.size()); }

Buffer<int64_t> hash_integers(Int64s values, bool is_signed, Bytes prefix, uint64_t buckets) {
  const Modulus modulus(buckets);
  Buffer<int64_t> out(values.size());
  // Each value's steps wait for one another. In a loop for each step, the CPU works on many values at once.
  constexpr size_t kTile = 64;
  const size_t room = prefix.size() + kDecimalRoom;
  std::vector<uint8_t> texts(room * std::min(kTile, values.size()));
  uint8_t* starts[kTile];
  for (size_t first = 0; first < values.size(); first += kTile) {
    const size_t count = std::min(kTile, values.size() - first);
    int64_t* const hashes = out.data() + first;
    uint8_t* const end = texts.data() + room;
    for (size_t i = 0; i < count; ++i) {
      const uint64_t value = values[first + i];
      const bool negative = is_signed && value >> 63;
      uint8_t* start = write_decimal(negative ? -value : value, end + i * room);
      if (negative) *--start = '-';
      starts[i] = start - prefix.size();
    }
    for (size_t i = 0; !prefix.empty() && i < count; ++i) std::ranges::copy(prefix, starts[i]);
    for (size_t i = 0; i < count; ++i) hashes[i] = any_length(starts[i], end + i * room - starts[i]);
    for (size_t i = 0; i < count; ++i) hashes[i] = modulus.of(hashes[i]);
  }
  return out;
}

Buffer<int64_t> hash_buckets(Bytes text, Int64s offsets, Bytes prefix, uint64_t buckets) {
  const Modulus modulus(buckets);
  Buffer<int64_t> out;
  out.reserve(offsets.size());
  std::vector<uint8_t> salted(prefix.begin(), prefix.end());
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    Bytes key = slice(text, offsets[i], offsets[i + 1]);
    if (!prefix.empty()) {
      salted.resize(prefix.size());
      salted.insert(salted.end(), key.begin(), key.end());
      key = salted;
    }
    out.push(modulus.of(any_length(key.data(), key.size())));
  }
  return out;
}

}  // namespace feedframe
