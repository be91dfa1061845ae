// Writing columns as framed Examples or SequenceExamples.
#pragma once

#include "example.h"

namespace feedframe {

// A column as the decoder returns one, by view. Offsets that it does not need are empty.
struct FeatureColumn {
  FeatureSpec spec;
  Bytes values;
  Int64s text_offsets, step_offsets, row_offsets;
  Bytes valid;  // a null row leaves its key out
};

struct Encoded {
  Buffer<uint8_t> bytes;
  Buffer<int64_t> offsets;  // (rows + 1)
};

Encoded encode_examples(const std::vector<FeatureColumn>& columns, size_t rows);

// Each string as the payload of a record.
Encoded encode_payloads(Bytes text, Int64s offsets);

}  // namespace feedframe
