// TensorProto, as tf.io.serialize_tensor and tf.make_tensor_proto write it.
#pragma once

#include "bytes.h"

namespace feedframe {

struct TensorType {
  int code;           // TensorFlow's number for the dtype
  size_t item_bytes;  // 0 for strings
  int typed_field;    // where the values are, if not in tensor_content
  size_t word_bytes;  // of one number in that field; 0 for varints
};

// Two columns of lists: the values of each tensor, and its sizes as int64.
// Both are empty where `valid`, if it is given, is 0.
Decoded decode_tensors(Bytes text, Int64s offsets, Bytes valid, const TensorType& type, size_t most_bytes);

}  // namespace feedframe
