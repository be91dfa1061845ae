#include "interleave.h"

namespace feedframe {
namespace {

// A constant size turns memcpy into one move; 0 stands for any size.
template <size_t kSize>
void copy_tiles(const std::vector<Bytes>& columns, size_t rows, size_t any_size, uint8_t* out) {
  const size_t size = kSize ? kSize : any_size, stride = size * columns.size();
  const size_t tile = std::max<size_t>(1, 64 / size);  // a cache line of each column in turn
  for (size_t first = 0; first < rows; first += tile) {
    const size_t count = std::min(tile, rows - first);
    uint8_t* to = out + first * stride;
    for (Bytes column : columns) {
      const uint8_t* from = column.data() + first * size;
      __builtin_prefetch(from + 128);
      for (size_t i = 0; i < count; ++i) std::memcpy(to + i * stride, from + i * size, size);
      to += size;
    }
  }
}

}  // namespace

Buffer<uint8_t> interleave(const std::vector<Bytes>& columns, size_t rows) {
  const size_t size = rows && !columns.empty() ? columns[0].size() / rows : 0;
  for (Bytes column : columns) {
    if (column.size() != rows * size) throw std::invalid_argument("unlike columns");
  }
  Buffer<uint8_t> out(rows * size * columns.size());
  auto copy = size == 8 ? copy_tiles<8> : size == 4 ? copy_tiles<4> : size == 1 ? copy_tiles<1> : copy_tiles<0>;
  if (size) copy(columns, rows, size, out.data());
  return out;
}

}  // namespace feedframe
