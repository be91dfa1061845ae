#include "packing.h"

namespace feedframe {

Buffer<int64_t> best_fit(Int64s lengths, Int64s bounds, int64_t capacity) {
  if (bounds.empty() || bounds.front() != 0 || static_cast<size_t>(bounds.back()) != lengths.size() ||
      !std::is_sorted(bounds.begin(), bounds.end()))
    throw std::invalid_argument("the stretches must cover the lengths");
  Buffer<int64_t> rows(lengths.size());
  std::vector<int64_t> room;  // in each row of the stretch, of which there are too few to need a tree
  int64_t opened = 0;
  for (size_t stretch = 0; stretch + 1 < bounds.size(); ++stretch) {
    for (int64_t i = bounds[stretch]; i < bounds[stretch + 1]; ++i) {
      size_t best = room.size();
      int64_t least = INT64_MAX;
      for (size_t row = 0; row < room.size(); ++row)
        if (room[row] >= lengths[i] && room[row] < least) best = row, least = room[row];
      if (best == room.size()) room.push_back(capacity);
      room[best] -= lengths[i];
      rows[i] = opened + best;
    }
    opened += room.size();
    room.clear();
  }
  return rows;
}

Buffer<int32_t> repeat(Int64s values, Int64s lengths) {
  if (values.size() != lengths.size()) throw std::invalid_argument("one length per value");
  size_t total = 0;
  for (int64_t length : lengths) {
    if (length < 0 || length > INT32_MAX) throw std::out_of_range("a length is out of range");
    total += length;
  }
  Buffer<int32_t> out(total);
  int32_t* next = out.data();
  for (size_t i = 0; i < values.size(); ++i) next = std::fill_n(next, lengths[i], static_cast<int32_t>(values[i]));
  return out;
}

}  // namespace feedframe
