// Copying rows: in a given order, or into padded batches.
#pragma once

#include "bytes.h"

namespace feedframe {

// Rows of `row_bytes` each, `stride` bytes apart.
struct Matrix {
  const uint8_t* data;
  size_t rows, row_bytes;
  int64_t stride;
};

// The picked rows of each. Neighbours that are columns of one table are copied together.
std::vector<Buffer<uint8_t>> gather(const std::vector<Matrix>& matrices, Int64s picks);

// Fills `out` with a table that has these columns side by side.
void interleave(const std::vector<Matrix>& columns, std::span<uint8_t> out);

// Row i of pieces[p] goes to places[p][i]. Together the places must be each row of the result, once.
Buffer<uint8_t> scatter(const std::vector<Matrix>& pieces, const std::vector<Int64s>& places);

// The picked lists' items end to end, and their offsets. `offsets` count items of `item_bytes` each.
std::pair<Buffer<uint8_t>, Buffer<int64_t>> gather_lists(Bytes items, size_t item_bytes, Int64s offsets, Int64s picks);

// Ranges of the items of `pieces`, which are numbered as if they lay end to end. No range crosses two pieces.
Buffer<uint8_t> gather_ranges(const std::vector<Bytes>& pieces, size_t item_bytes, Int64s starts, Int64s lengths);

// List i is items[offsets[i]:offsets[i + 1]], each item as long as `fill`. It is cut or filled to widths[i] items,
// and the results are laid end to end.
Buffer<uint8_t> pad_lists(Bytes items, Int64s offsets, Int64s widths, Bytes fill);

// Whether, in every list, the indices rise strictly and lie in [0, size).
bool lists_are_sorted(Int64s indices, Int64s offsets, int64_t size);

}  // namespace feedframe
