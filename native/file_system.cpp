#include "file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

namespace feedframe {

FileRead read_ranges(const std::string& path, Int64s offsets, Int64s sizes, std::span<uint8_t> out) {
  size_t room = out.size();
  for (int64_t size : sizes) {
    if (static_cast<size_t>(size) > room) throw std::out_of_range("the ranges do not fit their buffer");
    room -= size;
  }
  if (offsets.size() != sizes.size()) throw std::invalid_argument("one size per offset");

  FileRead result{};
  int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {errno, 0, 0, 0};
  for (size_t i = 0; i < sizes.size() && !result.error; ++i) {
    for (int64_t done = 0; done < sizes[i];) {
      ssize_t got =
          pread(file, &out[result.bytes_read], std::min<int64_t>(sizes[i] - done, 1 << 30), offsets[i] + done);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) result.error = errno;
      if (got <= 0) break;
      done += got;
      result.bytes_read += got;
    }
  }
  struct stat status{};
  if (fstat(file, &status) != 0) result.error = errno;
  close(file);
#ifdef __APPLE__
  const timespec& modified = status.st_mtimespec;
#else
  const timespec& modified = status.st_mtim;
#endif
  result.size = status.st_size;
  result.modified_ns = modified.tv_sec * int64_t{1000000000} + modified.tv_nsec;
  return result;
}

bool exchange_paths(const std::string& first, const std::string& second) {
#if defined(__APPLE__)
  return renamex_np(first.c_str(), second.c_str(), RENAME_SWAP) == 0;
#elif defined(RENAME_EXCHANGE)
  return renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) == 0;
#else
  return false;
#endif
}

}  // namespace feedframe
