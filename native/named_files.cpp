#include "named_files.h"

#include <sys/stat.h>

#include <cerrno>

#include "file_system.h"

namespace feedframe {
namespace {

template <class Visit>
Buffer<int64_t> for_each_path(const std::string& root, Bytes text, Int64s offsets, Visit visit) {
  Buffer<int64_t> results;
  std::string path;
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    path.assign(root).append(as_text(slice(text, offsets[i], offsets[i + 1])));
    results.push(path.find('\0') == std::string::npos ? visit(i, path) : -ENOENT);
  }
  return results;
}

}  // namespace

Buffer<int64_t> file_sizes(const std::string& root, Bytes text, Int64s offsets) {
  return for_each_path(root, text, offsets, [](size_t, const std::string& path) -> int64_t {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return -errno;
    return S_ISREG(status.st_mode) ? status.st_size : S_ISDIR(status.st_mode) ? -EISDIR : -ENODEV;
  });
}

Buffer<int64_t> read_whole_files(const std::string& root, Bytes text, Int64s offsets, Int64s sizes,
                                 std::span<uint8_t> out) {
  if (sizes.size() + 1 != offsets.size()) throw std::invalid_argument("one size per path");
  return for_each_path(root, text, offsets, [&](size_t i, const std::string& path) -> int64_t {
    const int64_t start[] = {0};
    FileRead read = read_ranges(path, start, sizes.subspan(i, 1), out);  // which checks that the size fits
    out = out.subspan(sizes[i]);
    if (read.error) return -read.error;
    return read.size == sizes[i] && read.bytes_read == static_cast<size_t>(sizes[i]) ? 0 : -ESTALE;
  });
}

}  // namespace feedframe
