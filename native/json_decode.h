// Decoding JSON rows into columns. Of a repeated key, the last value counts.
#pragma once

#include "bytes.h"

namespace feedframe::json {

enum class Type { kStr, kBytes, kInt64, kUint64, kFloat64, kBool };

struct Wanted {
  Type type;
  size_t depth;  // of the lists around its values, at whichever of its keys they are
  bool lenient;  // text takes any value, as it is written; numbers may be in quotes, and integers may round
};

// The keys that lead to a column. A column may have several routes, and none leads on from the end of another.
struct Route {
  std::vector<std::string> keys;
  int column;  // -1 for one that is known but not wanted
};

struct Level {
  Buffer<int64_t> offsets;  // into the next level or, for the last, into the text
  Buffer<uint8_t> valid;    // a byte for each
};

struct Column {
  std::vector<Level> levels;  // one for each depth of lists, and then one for the values
  Buffer<uint8_t> values;
};

// `columns` mean nothing unless `faults` is empty.
struct Decoded {
  std::vector<Column> columns;
  std::vector<Fault> faults;
  std::vector<Fault> notes;  // the first few rows with a "new_key", and each column's first with a lone "surrogate"
};

Decoded decode(const Records& records, const std::vector<Wanted>& wanted, const std::vector<Route>& routes,
               bool all_faults);

}  // namespace feedframe::json
