#pragma once

#include "bytes.h"

namespace feedframe {

struct FileRead {
  int error;                  // errno, or 0
  int64_t size, modified_ns;  // the file's, after the reads
  size_t bytes_read;
};

// Opens the file, reads its ranges end to end into `out` and closes it. It is native so that a window's thousand
// reads cost one release of the GIL.
FileRead read_ranges(const std::string& path, Int64s offsets, Int64s sizes, std::span<uint8_t> out);

// Swaps two paths in one step; false where the system or the file system cannot.
bool exchange_paths(const std::string& first, const std::string& second);

}  // namespace feedframe
