// Whole local files, named by a column of paths: path i is root + text[offsets[i]:offsets[i + 1]].
#pragma once

#include "bytes.h"

namespace feedframe {

// The size of each, or minus an errno. What is neither a file nor a folder gives ENODEV.
Buffer<int64_t> file_sizes(const std::string& root, Bytes text, Int64s offsets);

// Reads them end to end into `out`. Gives 0 for each, or minus an errno: ESTALE if it no longer has that size.
Buffer<int64_t> read_whole_files(const std::string& root, Bytes text, Int64s offsets, Int64s sizes,
                                 std::span<uint8_t> out);

}  // namespace feedframe
