// Hashed crosses, equal to TensorFlow's. Models are trained on these ids, so they never change.
#pragma once

#include "bytes.h"

namespace feedframe {

struct CrossedColumn {
  bool is_text;
  Bytes text;
  Int64s numbers;  // the values, or the offsets into `text`
};

// For each of `count` rows, a hash of its values in the columns' order, modulo `buckets`.
Buffer<int64_t> cross(const std::vector<CrossedColumn>& columns, size_t count, uint64_t buckets);

}  // namespace feedframe
