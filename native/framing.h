// TFRecord framing: length, its CRC, payload, its CRC.
#pragma once

#include "bytes.h"

namespace feedframe {

constexpr size_t kHeaderBytes = 12, kFramingBytes = 16;

// The offset of the first sound header in `bytes`, or its size.
size_t find_header(Bytes bytes);

// Adds the whole records of bytes[start:]. Damage becomes a record too, up to the next sound header, so that it
// has a place in the order and fails when it is decoded. `final` says that no more bytes follow.
void find_tfrecords(Bytes bytes, size_t start, bool final, Spans& spans);

// Checks both CRCs; throws Fault.
Bytes payload_of(Bytes record);

// The payloads, as one column of strings.
Decoded decode_payloads(const Records& records, bool all_faults);

// Fills in the header and the last CRC around a payload that is already in place.
void frame_payload(uint8_t* record, uint64_t payload_bytes);

}  // namespace feedframe
