// What JSON rows hold, for inferring their columns.
#pragma once

#include <array>
#include <optional>

#include "bytes.h"

namespace feedframe::json {

// Python has these by name, in the same order. A wide integer is one that a float may round.
enum Seen {
  kBool,
  kInteger,
  kNegative,
  kWide,
  kUnsigned,  // only uint64 holds it
  kHuge,      // no 64 bits hold it
  kFloat,
  kNotFinite,  // in quotes
  kText,
  kList,
  kObject,
  kTooDeep,
  kTooManyKeys,
  kSeenCount
};

// A place in the rows: a member of the objects at `parent`, or with no key the items of the lists there.
struct Place {
  int parent;
  std::optional<std::string> key;
  std::array<int64_t, kSeenCount> first_rows;  // -1 for none
};

struct SurveyLimits {
  size_t depth, keys, places;  // `keys` is for each place but the first, which is the row itself
};

struct Survey {
  std::vector<Place> places;  // parents first, in the order met
  std::vector<Fault> faults;  // of rows that are left out
};

Survey survey(const Records& records, SurveyLimits limits);

}  // namespace feedframe::json
