// Tar archives (v7, ustar, GNU and pax) whose consecutive members of one key make a sample, as in WebDataset.
#pragma once

#include "bytes.h"

namespace feedframe::tar {

// Whether the bytes start with a header whose checksum holds.
bool is_header(Bytes bytes);

// Adds the whole samples of bytes[start:], each with the folders and padding before it. `final` says that no more bytes
// follow. Damage makes one record with the samples on either side of it, since both may have lost a member to it.
void find_samples(Bytes bytes, size_t start, bool final, Spans& spans);

// The least size of the unfinished sample that the bytes start.
size_t pending_size(Bytes bytes);

struct Survey {
  std::vector<std::string> extensions;  // as they were met, up to the most that are wanted
  Buffer<uint64_t> keys;                // a hash for each record
  Buffer<uint64_t> members;             // for each record, a bit for each extension's number, modulo 64. 0 if damaged
};

// Goes on from the extensions that are `known`.
Survey survey(const Records& records, std::vector<std::string> known, size_t most_extensions);

enum class Use { kIgnored, kBytes, kTrimmed };

struct Wanted {
  std::string extension;
  Use use;
};

// The keys, and a column of strings for each of `wanted`. If `strict`, any other extension is a fault.
Decoded decode(const Records& records, const std::vector<Wanted>& wanted, bool strict, bool all_faults);

}  // namespace feedframe::tar
