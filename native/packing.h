// Fitting whole documents into rows. Packed frames and their saved states depend on every value here.
#pragma once

#include "bytes.h"

namespace feedframe {

// The row that each length enters: the fullest of its stretch that it fits, the earliest on ties, or else a new one.
// Stretch i is lengths[bounds[i]:bounds[i + 1]]. Rows are numbered as they are opened, through all the stretches.
Buffer<int64_t> best_fit(Int64s lengths, Int64s bounds, int64_t capacity);

// Each value, as many times as its length says.
Buffer<int32_t> repeat(Int64s values, Int64s lengths);

}  // namespace feedframe
