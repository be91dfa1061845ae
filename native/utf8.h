// Checking UTF-8 while it is still in the cache, quickly where it is ASCII.
#pragma once

#include "bytes.h"

namespace feedframe {

// Where the first byte is that starts no valid character, or the size.
inline size_t valid_utf8_size(Bytes text) {
  const uint8_t *at = text.data(), *const end = at + text.size();
  while (at < end) {
    uint64_t bits = 0;
    if (end - at >= 64) {
      for (int i = 0; i < 64; i += 8) bits |= load<uint64_t>(at + i);
      if (!(bits & 0x8080808080808080) && (at += 64)) continue;
    }
    for (const uint8_t* stop = at + std::min<ptrdiff_t>(64, end - at); at < stop; ++at) {
      if (uint8_t lead = *at; lead >= 0x80) {
        // The second byte's range rules out long forms, surrogates and what lies past U+10FFFF.
        int more = 1 + (lead >= 0xE0) + (lead >= 0xF0);
        uint8_t least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
        uint8_t most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
        if (lead < 0xC2 || lead > 0xF4 || end - at <= more || at[1] < least || at[1] > most ||
            at[(more + 2) / 2] >> 6 != 2 || at[more] >> 6 != 2) {
          return at - text.data();
        }
        at += more;
      }
    }
  }
  return text.size();
}

// Throws a Fault "utf8", with the bytes around the first bad one.
inline void check_utf8(Bytes text, int column) {
  size_t valid = valid_utf8_size(text), start = valid - std::min<size_t>(valid, 20);
  if (valid < text.size()) throw Fault{"utf8", std::string(as_text(text).substr(start, 40)), column};
}

}  // namespace feedframe
