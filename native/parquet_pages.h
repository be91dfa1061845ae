// Parquet's commonest columns: numbers without nulls, plain or in a dictionary, and uncompressed or in Snappy.
#pragma once

#include "bytes.h"

namespace feedframe::parquet {

// A column of a row group: its pages are bytes[start:end].
struct Chunk {
  int64_t start, end;
  size_t rows;
  bool snappy;
};

// The values of the chunks, end to end, of 4 or 8 bytes each. If the column is `optional`, its pages have levels.
// Empty if anything is missing, unusual or damaged.
Buffer<uint8_t> decode_numbers(Bytes bytes, const std::vector<Chunk>& chunks, size_t value_bytes, bool optional);

}  // namespace feedframe::parquet
