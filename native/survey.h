// Finding the keys, kinds and widths in a sample of Examples.
#pragma once

#include "bytes.h"

namespace feedframe {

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
