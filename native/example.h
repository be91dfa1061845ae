// tf.train.Example and SequenceExample, read by protobuf's rules.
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

struct FeatureSummary {
  std::string key;
  bool in_lists = false;
  int64_t first_row[4] = {-1, -1, -1, -1};  // by Kind
  int64_t min_width = INT64_MAX, max_width = 0;
};

struct Survey {
  std::vector<FeatureSummary> features;
  std::vector<Fault> faults;
  int64_t foreign_records = 0;  // those with fields, none of them an Example's
};

// What the records hold, for schema inference. Stops after `most_keys`.
Survey survey_examples(const Records& records, bool sequence, size_t most_keys);

}  // namespace feedframe
