// Decoding tf.train.Example and SequenceExample into columns.
#pragma once

#include "bytes.h"

namespace feedframe {

// The field numbers of a Feature's three lists.
enum class Kind { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

struct FeatureSpec {
  std::string key;
  bool in_lists;  // one of a SequenceExample's feature lists
  Kind kind;      // kNone: a known key that is not wanted
  int64_t width;  // values per row (per step, in a list); -1 for any number
};

// One column per spec. With `strict`, a key that no spec names is a fault; without, only one that the specs place in
// the other half of a SequenceExample.
Decoded decode_examples(const Records& records, const std::vector<FeatureSpec>& specs, bool sequence, bool strict,
                        bool all_faults);

}  // namespace feedframe
