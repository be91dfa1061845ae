#pragma once

#include "bytes.h"

namespace feedframe {

// CRC-32C (Castagnoli), with the CPU's instruction where it has one.
uint32_t crc32c(Bytes bytes);
uint32_t crc32c_portable(Bytes bytes);

// zlib's, which Parquet's pages have.
uint32_t crc32(Bytes bytes);

}  // namespace feedframe
