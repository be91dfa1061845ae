// Seeded orders. Saved loader states depend on every value here, so none may ever change.
#pragma once

#include "bytes.h"

namespace feedframe {

// A uniform random order of 0 to count - 1. Each number in `key` is mixed in, so (1, 2) and (2, 1) are unrelated.
Buffer<int64_t> permutation(size_t count, const std::vector<uint64_t>& key);

// 0 to count - 1, dealt into `hands` hands that are then laid end to end. Each run of `hands` consecutive numbers
// gives one, at random, to every hand, so that each hand covers the whole range evenly.
Buffer<int64_t> deal(size_t count, size_t hands, const std::vector<uint64_t>& key);

}  // namespace feedframe
