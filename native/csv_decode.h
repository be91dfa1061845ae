// Cutting CSV records into fields, and fields into typed columns.
#pragma once

#include "csv_scan.h"

namespace feedframe {

// How the records of one file are written.
struct Layout {
  static constexpr int kUnwanted = -1;
  static constexpr int kSpare = -2;  // after a trailing delimiter: empty or absent

  Dialect dialect;
  std::vector<int> columns;  // per field, the column it goes to
  std::string header = "";   // a record that repeats it is a fault
};

struct Spelling {
  uint8_t decimal;
  int thousands;                          // -1 for none
  std::vector<std::string> nulls;         // missing, in any column
  std::vector<std::string> number_nulls;  // missing, outside text columns
};

// The plain types are for columns whose type was inferred. They refuse what marks an id: leading zeros, or an integer
// that a float would round.
enum class FieldType { kText, kInt64, kPlainInt64, kUint64, kFloat32, kFloat64, kPlainFloat64, kBool };

// `layout_of` gives each record's layout, and may be empty if there is one.
Decoded decode_csv(const Records& records, const std::vector<Layout>& layouts, Int64s layout_of,
                   const std::vector<FieldType>& types, const Spelling& spelling, bool all_faults);

enum FieldClass { kNull, kNullWord, kInteger, kHugeInteger, kZeroPadded, kReal, kTruth, kWord };

// The FieldClass of each string, for type inference.
Buffer<uint8_t> classify_fields(Bytes text, Int64s offsets, const Spelling& spelling);

// The fields of one record; throws Fault.
std::vector<std::string> csv_fields(Bytes record, const Dialect& dialect);

}  // namespace feedframe
