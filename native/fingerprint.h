#pragma once

#include "bytes.h"

namespace feedframe {

// FarmHash's Fingerprint64, the hash behind TensorFlow's to_hash_bucket_fast.
uint64_t fingerprint64(Bytes bytes);

// Fingerprint64(prefix + string) % buckets, for each string.
Buffer<int64_t> hash_buckets(Bytes text, Int64s offsets, Bytes prefix, uint64_t buckets);

// The same for each integer's decimal text. Unless `is_signed`, the words are read as unsigned.
Buffer<int64_t> hash_integers(Int64s values, bool is_signed, Bytes prefix, uint64_t buckets);

}  // namespace feedframe
