#include "narrowing.h"

namespace feedframe {

namespace {

template <class Unsigned>
bool narrow_to(Int64s values, uint8_t* __restrict out, bool is_signed) {
  const int bits = 8 * sizeof(Unsigned);
  const uint64_t shift = is_signed ? uint64_t{1} << (bits - 1) : 0;  // moves the range to start at 0
  uint64_t seen = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const Unsigned low = values[i];
    std::memcpy(out + i * sizeof low, &low, sizeof low);
    seen |= values[i] + shift;
  }
  return seen >> bits == 0;
}

}  // namespace

bool narrow(Int64s values, std::span<uint8_t> out, bool is_signed) {
  if (out.size() == values.size()) return narrow_to<uint8_t>(values, out.data(), is_signed);
  if (out.size() == 2 * values.size()) return narrow_to<uint16_t>(values, out.data(), is_signed);
  if (out.size() == 4 * values.size()) return narrow_to<uint32_t>(values, out.data(), is_signed);
  throw std::invalid_argument("1, 2 or 4 bytes for each value");
}

}  // namespace feedframe
