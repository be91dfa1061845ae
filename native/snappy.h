// Snappy's raw format, as Parquet's pages have it.
#pragma once

#include "bytes.h"

namespace feedframe {

constexpr size_t kSnappySlack = 16;

// Fills `out`, and may write `kSnappySlack` bytes past it. Throws Fault unless `input` makes exactly that much.
void unsnap(Bytes input, std::span<uint8_t> out);

}  // namespace feedframe
