// Columns, side by side.
#pragma once

#include "bytes.h"

namespace feedframe {

// Row 0 of each column, then row 1 of each, and so on. The columns are equally large.
Buffer<uint8_t> interleave(const std::vector<Bytes>& columns, size_t rows);

}  // namespace feedframe
