#include "gather.h"

namespace feedframe {
namespace {

// For pieces that are laid end to end in memory that is not in the cache. memcpy would wait for each line of it.
// With a `step` of 0, one line is copied again and again.
uint8_t* copy_on(uint8_t* out, const uint8_t* from, size_t size, size_t step = 64) {
  for (; size >= 64; size -= 64, out += 64, from += step) {
    __builtin_prefetch(out + 2048, 1);
    std::memcpy(out, from, 64);
  }
  __builtin_prefetch(out + 2048, 1);
  if (size) std::memcpy(out, from, size);
  return out + size;
}

// A constant size turns memcpy into one move; 0 stands for any size.
template <size_t kSize>
void copy_rows(const Matrix& matrix, Int64s picks, uint8_t* out) {
  const uint8_t* data = matrix.data;
  const int64_t stride = matrix.stride;
  const size_t size = kSize ? kSize : matrix.row_bytes, ahead = kSize ? 32 : 4, reach = std::min<size_t>(size, 1024);
  for (size_t i = 0; i < picks.size(); ++i) {
    if (i + ahead < picks.size()) {
      for (size_t line = 0; line < reach; line += 64) __builtin_prefetch(data + picks[i + ahead] * stride + line);
    }
    if (kSize) {
      std::memcpy(out + i * size, data + picks[i] * stride, size);
    } else {
      copy_on(out + i * size, data + picks[i] * stride, size);
    }
  }
}

template <size_t kSize>
void place_rows(const Matrix& matrix, Int64s places, size_t rows, uint8_t* out) {
  const uint8_t* data = matrix.data;
  const int64_t stride = matrix.stride;
  const size_t size = kSize ? kSize : matrix.row_bytes;
  for (int64_t place : places) {
    if (static_cast<size_t>(place) >= rows) throw std::out_of_range("no such place");
    std::memcpy(out + place * size, data, size);
    data += stride;
  }
}

// Memory is read far faster in order than at random. If the picks will touch much of a column that fits the cache,
// it is fetched in order first.
void warm_if_dense(Bytes column, size_t picks) {
  if (column.size() > 8 << 20 || 3 * picks < column.size() / 64) return;
  uint8_t seen = 0;
  for (size_t line = 0; line < column.size(); line += 64) seen |= column[line];
  [[maybe_unused]] volatile uint8_t kept = seen;
}

// Calls work(size) with a constant for the sizes of numbers, and with 0 for any other.
template <class Work>
void with_size(size_t size, Work work) {
  if (size == 8) return work(std::integral_constant<size_t, 8>());
  if (size == 4) return work(std::integral_constant<size_t, 4>());
  if (size == 2) return work(std::integral_constant<size_t, 2>());
  if (size == 1) return work(std::integral_constant<size_t, 1>());
  work(std::integral_constant<size_t, 0>());
}

constexpr size_t kTileRows = 64, kMostTileWidth = 256;  // so that two tiles stay in the first cache

void gather_one(const Matrix& matrix, Int64s picks, uint8_t* out) {
  const size_t size = matrix.row_bytes;
  if (size == 0) return;
  if (size <= 8 && matrix.stride == static_cast<int64_t>(size))
    warm_if_dense({matrix.data, matrix.rows * size}, picks.size());
  with_size(size, [&](auto fixed) { copy_rows<fixed()>(matrix, picks, out); });
}

// Of columns that lie side by side in `width` bytes. While a tile of rows is copied, the next is fetched.
void gather_together(std::span<const Matrix> columns, size_t width, Int64s picks, Buffer<uint8_t>* outs) {
  const uint8_t* table = columns[0].data;
  const int64_t stride = columns[0].stride;
  const size_t share = (kTileRows + columns.size() - 1) / columns.size();
  int64_t offsets[kTileRows];
  for (size_t first = 0; first < picks.size(); first += kTileRows) {
    const size_t count = std::min(kTileRows, picks.size() - first);
    for (size_t i = 0; i < count; ++i) offsets[i] = picks[first + i] * stride;
    size_t ahead = first + count;
    for (size_t c = 0; c < columns.size(); ++c) {
      for (size_t end = std::min(ahead + share, picks.size()); ahead < end; ++ahead) {
        const uint8_t* row = table + picks[ahead] * stride;
        for (size_t line = 0; line < width; line += 64) __builtin_prefetch(row + line, 0, 2);
        __builtin_prefetch(row + width - 1, 0, 2);
      }
      with_size(columns[c].row_bytes, [&](auto fixed) {
        const size_t size = fixed() ? fixed() : columns[c].row_bytes;
        const uint8_t* data = columns[c].data;
        uint8_t* out = outs[c].data() + first * size;
        for (size_t line = 0; line < size; ++line) __builtin_prefetch(out + (size + line) * kTileRows, 1);
#pragma GCC unroll 4
        for (size_t i = 0; i < count; ++i) std::memcpy(out + i * size, data + offsets[i], size);
      });
    }
  }
}

}  // namespace

std::vector<Buffer<uint8_t>> gather(const std::vector<Matrix>& matrices, Int64s picks) {
  size_t greatest = 0;
  for (int64_t pick : picks) greatest = std::max<size_t>(greatest, pick);
  std::vector<Buffer<uint8_t>> outs;
  for (const Matrix& matrix : matrices) {
    if (!picks.empty() && greatest >= matrix.rows) throw std::out_of_range("no such row");
    outs.emplace_back(picks.size() * matrix.row_bytes);
  }
  for (size_t first = 0, last; first < matrices.size(); first = last) {
    const Matrix& head = matrices[first];
    size_t width = head.row_bytes;
    for (last = first + 1; width && last < matrices.size(); width += matrices[last++].row_bytes) {
      const Matrix& next = matrices[last];
      if (next.data != head.data + width || next.stride != head.stride || width + next.row_bytes > kMostTileWidth)
        break;
    }
    if (last == first + 1) {
      gather_one(head, picks, outs[first].data());
    } else {
      gather_together(std::span(matrices).subspan(first, last - first), width, picks, &outs[first]);
    }
  }
  return outs;
}

void interleave(const std::vector<Matrix>& columns, std::span<uint8_t> out) {
  size_t width = 0, rows = columns.at(0).rows;
  for (const Matrix& column : columns) {
    if (column.rows != rows) throw std::invalid_argument("columns of unlike length");
    width += column.row_bytes;
  }
  if (out.size() != rows * width) throw std::invalid_argument("a table of the wrong size");
  for (size_t first = 0; first < rows; first += kTileRows) {
    const size_t count = std::min(kTileRows, rows - first);
    uint8_t* tile = out.data() + first * width;
    const uint8_t* ahead = tile + count * width;
    for (const Matrix& column : columns) {
      for (size_t line = 0; line < column.row_bytes; ++line, ahead += kTileRows) __builtin_prefetch(ahead, 1);
      with_size(column.row_bytes, [&column, tile, first, count, width](auto fixed) {
        const size_t size = fixed() ? fixed() : column.row_bytes, step = width;
        const int64_t stride = column.stride;
        const uint8_t* from = column.data + static_cast<int64_t>(first) * stride;
        uint8_t* to = tile;
#pragma GCC unroll 4
        for (size_t left = count; left; --left, to += step, from += stride) std::memcpy(to, from, size);
      });
      tile += column.row_bytes;
    }
  }
}

Buffer<uint8_t> scatter(const std::vector<Matrix>& pieces, const std::vector<Int64s>& places) {
  if (pieces.empty() || pieces.size() != places.size()) throw std::invalid_argument("places for each piece");
  size_t rows = 0, size = pieces[0].row_bytes;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].row_bytes != size || pieces[i].rows != places[i].size()) throw std::invalid_argument("unlike pieces");
    rows += pieces[i].rows;
  }
  Buffer<uint8_t> out(rows * size);
  auto place = size == 8 ? place_rows<8> : size == 4 ? place_rows<4> : size == 1 ? place_rows<1> : place_rows<0>;
  for (size_t i = 0; size && i < pieces.size(); ++i) place(pieces[i], places[i], rows, out.data());
  return out;
}

std::pair<Buffer<uint8_t>, Buffer<int64_t>> gather_lists(Bytes items, size_t item_bytes, Int64s offsets, Int64s picks) {
  const size_t count = item_bytes ? items.size() / item_bytes : 0, ahead = 8;
  Buffer<int64_t> starts(picks.size()), bounds(picks.size() + 1);
  bounds[0] = 0;
  for (size_t i = 0; i < picks.size(); ++i) {
    if (picks[i] < 0 || static_cast<size_t>(picks[i]) + 1 >= offsets.size()) throw std::out_of_range("no such row");
    const size_t start = offsets[picks[i]], end = offsets[picks[i] + 1];
    if (start > end || end > count) throw std::out_of_range("a list lies outside its buffer");
    starts[i] = start;
    bounds[i + 1] = bounds[i] + (end - start);
  }
  Buffer<uint8_t> out;
  out.reserve(bounds[picks.size()] * item_bytes);
  for (size_t i = 0; i < picks.size(); ++i) {
    if (i + ahead < picks.size()) __builtin_prefetch(items.data() + starts[i + ahead] * item_bytes);
    const size_t size = (bounds[i + 1] - bounds[i]) * item_bytes;
    copy_on(out.grow(size), items.data() + starts[i] * item_bytes, size);
  }
  return {std::move(out), std::move(bounds)};
}

Buffer<uint8_t> gather_ranges(const std::vector<Bytes>& pieces, size_t item_bytes, Int64s starts, Int64s lengths) {
  if (starts.size() != lengths.size()) throw std::invalid_argument("one length per range");
  if (item_bytes == 0) return {};
  std::vector<size_t> bounds{0};
  for (Bytes piece : pieces) bounds.push_back(bounds.back() + piece.size() / item_bytes);
  std::vector<Bytes> found;
  size_t total = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t start = starts[i], length = lengths[i];
    if (length == 0) continue;
    const size_t next = std::upper_bound(bounds.begin(), bounds.end(), start) - bounds.begin();
    if (next == bounds.size() || length > bounds[next] - start) throw std::out_of_range("a range leaves its piece");
    found.push_back(pieces[next - 1].subspan((start - bounds[next - 1]) * item_bytes, length * item_bytes));
    total += length * item_bytes;
  }
  Buffer<uint8_t> out;
  out.reserve(total);
  for (size_t i = 0; i < found.size(); ++i) {
    if (i + 4 < found.size()) __builtin_prefetch(found[i + 4].data());
    copy_on(out.grow(found[i].size()), found[i].data(), found[i].size());
  }
  return out;
}

Buffer<uint8_t> pad_lists(Bytes items, Int64s offsets, Int64s widths, Bytes fill) {
  if (offsets.size() != widths.size() + 1) throw std::invalid_argument("one width per list");
  const size_t item = fill.size();
  size_t total = 0, widest = 0;
  for (int64_t width : widths) {
    if (width < 0 || width > INT32_MAX) throw std::out_of_range("a width is out of range");
    total += width;
    widest = std::max<size_t>(widest, width);
  }
  static constexpr uint8_t kZeros[64] = {};
  Buffer<uint8_t> filler, out;
  const bool zeros = std::ranges::all_of(fill, [](uint8_t byte) { return byte == 0; });
  for (size_t i = 0; !zeros && i < widest; ++i) filler.append(fill.data(), item);
  out.reserve(total * item);
  for (size_t i = 0; i < widths.size(); ++i) {
    Bytes list = slice(items, offsets[i] * item, offsets[i + 1] * item);
    size_t wanted = widths[i] * item, kept = std::min(wanted, list.size());
    copy_on(copy_on(out.grow(wanted), list.data(), kept), zeros ? kZeros : filler.data(), wanted - kept,
            zeros ? 0 : 64);
  }
  return out;
}

bool lists_are_sorted(Int64s indices, Int64s offsets, int64_t size) {
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    int64_t start = offsets[i], end = offsets[i + 1];
    if (start < 0 || static_cast<size_t>(end) > indices.size())
      throw std::out_of_range("a list lies outside its buffer");
    if (start >= end) continue;
    // The top bit is set by a negative index or by a step that does not rise. Unlike comparisons, this vectorizes.
    uint64_t signs = indices[start];
    for (int64_t k = start + 1; k < end; ++k)
      signs |= indices[k] | (static_cast<uint64_t>(indices[k]) - indices[k - 1] - 1);
    if (signs >> 63 || indices[end - 1] >= size) return false;
  }
  return true;
}

}  // namespace feedframe
