#include "snappy.h"

#include "wire.h"

namespace feedframe {

void unsnap(Bytes input, std::span<uint8_t> out) {
  const uint8_t *at = input.data(), *const end = at + input.size();
  uint8_t *to = out.data(), *const full = to + out.size();
  if (wire::read_varint(at, end) != out.size()) throw Fault{"snappy"};
  while (at < end) {
    const size_t tag = *at++, kind = tag & 3, left = end - at, room = full - to;
    size_t size = (tag >> 2) + 1;
    // Short pieces are copied as 16 bytes, since a branch on their size would be mispredicted.
    if (kind == 0 && size <= kSnappySlack && left >= kSnappySlack && size <= room) {
      std::memcpy(to, at, kSnappySlack);
      at += size, to += size;
      continue;
    }
    const size_t extra = kind ? kind + (kind == 3) : size > 60 ? size - 60 : 0;  // the bytes of a number after the tag
    if (extra > left) throw Fault{"snappy"};
    uint64_t number = 0;
    if (left >= 8) [[likely]] {
      number = load<uint64_t>(at) & ((uint64_t{1} << 8 * extra) - 1);
    } else {
      for (size_t i = 0; i < extra; ++i) number |= uint64_t{at[i]} << 8 * i;
    }
    at += extra;
    if (kind == 0) {
      if (extra) size = number + 1;
      if (size > left - extra || size > room) throw Fault{"snappy"};
      std::memcpy(to, at, size);
      at += size, to += size;
      continue;
    }
    const size_t is_near = -size_t{kind == 1}, back = number | (tag >> 5 << 8 & is_near);
    size = (size & ~is_near) | ((4 + (tag >> 2 & 7)) & is_near);
    if (back - 1 >= static_cast<size_t>(to - out.data()) || size > room) throw Fault{"snappy"};
    if (size <= std::min<size_t>(back, 8)) [[likely]] {
      std::memmove(to, to - back, 8);
    } else if (back >= 8) {
      for (size_t i = 0; i < size; i += 8) std::memcpy(to + i, to + i - back, 8);
    } else {
      for (size_t i = 0; i < size; ++i) to[i] = (to - back)[i];
    }
    to += size;
  }
  if (to != full) throw Fault{"snappy"};
}

}  // namespace feedframe
