// Making 64-bit integers narrower, and finding out in the same pass whether they fit.
#pragma once

#include "bytes.h"

namespace feedframe {

// Writes the low bytes of each value to `out`, which has 1, 2 or 4 for each. Whether every value is unchanged.
bool narrow(Int64s values, std::span<uint8_t> out, bool is_signed);

}  // namespace feedframe
