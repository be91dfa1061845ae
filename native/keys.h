// Finding rows by their keys, in a hash table that holds only their numbers.
#pragma once

#include "bytes.h"

namespace feedframe {

// Values of `width` bytes each; or, if that is 0, text with offsets.
struct KeyColumn {
  Bytes values;
  Int64s offsets;
  size_t width;
};

// A row's key is its bytes in each column. One that is not `usable` matches nothing; if that is empty, all are.
struct Keys {
  std::vector<KeyColumn> columns;
  Bytes usable;
  size_t rows;
};

// The table's slots, and the first row whose key an earlier one has, or -1. Only the earlier one can be found.
std::pair<Buffer<uint32_t>, int64_t> index_keys(const Keys& keys);

// For each of `wanted`, its row in `held`, whose `slots` these are; or -1.
Buffer<int64_t> find_keys(std::span<const uint32_t> slots, const Keys& held, const Keys& wanted);

}  // namespace feedframe
