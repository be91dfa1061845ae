#include "gather.h"

namespace feedframe {
namespace {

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
    std::memcpy(out + i * size, data + picks[i] * stride, size);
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

}  // namespace

Buffer<uint8_t> gather(const Matrix& matrix, Int64s picks) {
  bool outside = false;
  for (int64_t pick : picks) outside |= static_cast<size_t>(pick) >= matrix.rows;
  if (outside) throw std::out_of_range("no such row");
  Buffer<uint8_t> out(picks.size() * matrix.row_bytes);
  size_t size = matrix.row_bytes;
  if (size == 0) return out;
  auto copy = size == 8   ? copy_rows<8>
              : size == 4 ? copy_rows<4>
              : size == 2 ? copy_rows<2>
              : size == 1 ? copy_rows<1>
                          : copy_rows<0>;
  if (size <= 8 && matrix.stride == static_cast<int64_t>(size))
    warm_if_dense({matrix.data, matrix.rows * size}, picks.size());
  copy(matrix, picks, out.data());
  return out;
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
    out.append(items.data() + starts[i] * item_bytes, (bounds[i + 1] - bounds[i]) * item_bytes);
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
    out.append(found[i].data(), found[i].size());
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
  Buffer<uint8_t> filler, out;
  const bool zeros = std::ranges::all_of(fill, [](uint8_t byte) { return byte == 0; });
  for (size_t i = 0; !zeros && i < widest; ++i) filler.append(fill.data(), item);
  out.reserve(total * item);
  for (size_t i = 0; i < widths.size(); ++i) {
    Bytes list = slice(items, offsets[i] * item, offsets[i + 1] * item);
    size_t wanted = widths[i] * item, kept = std::min(wanted, list.size());
    out.append(list.data(), kept);
    if (zeros) {
      std::memset(out.grow(wanted - kept), 0, wanted - kept);
    } else {
      out.append(filler.data(), wanted - kept);
    }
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
