// Checking UTF-8, quickly where it is ASCII.
#pragma once

#include <array>

#include "bytes.h"

namespace feedframe {
namespace utf8 {

// What the next byte must be. Each state is the place of its six bits in a word of `kSteps`.
enum State { kBad = 0, kLead = 6, kLast = 12, kTwo = 18, kThree = 24, kE0 = 30, kED = 36, kF0 = 42, kF4 = 48 };

// By byte. The states named for a byte rule out long forms, surrogates and what lies past U+10FFFF.
inline constexpr auto kSteps = [] {
  std::array<uint64_t, 256> steps{};
  constexpr int rules[][4] = {
      // from, least, most, to
      {kLead, 0, 0x7F, kLead},  {kLead, 0xC2, 0xDF, kLast}, {kLead, 0xE0, 0xE0, kE0},  {kLead, 0xE1, 0xEC, kTwo},
      {kLead, 0xED, 0xED, kED}, {kLead, 0xEE, 0xEF, kTwo},  {kLead, 0xF0, 0xF0, kF0},  {kLead, 0xF1, 0xF3, kThree},
      {kLead, 0xF4, 0xF4, kF4}, {kLast, 0x80, 0xBF, kLead}, {kTwo, 0x80, 0xBF, kLast}, {kThree, 0x80, 0xBF, kTwo},
      {kE0, 0xA0, 0xBF, kLast}, {kED, 0x80, 0x9F, kLast},   {kF0, 0x90, 0xBF, kTwo},   {kF4, 0x80, 0x8F, kTwo}};
  for (auto& [from, least, most, to] : rules) {
    for (int byte = least; byte <= most; ++byte) steps[byte] |= static_cast<uint64_t>(to) << from;
  }
  return steps;
}();

}  // namespace utf8

inline bool is_ascii(Bytes text) {
  uint64_t bits = 0;
  size_t at = 0;
  for (; at + 8 <= text.size(); at += 8) bits |= load<uint64_t>(&text[at]);
  for (; at < text.size(); ++at) bits |= text[at];
  return !(bits & 0x8080808080808080);
}

// Throws a Fault "utf8", with some bytes that hold the first bad one.
inline void check_utf8(Bytes text, int column) {
  if (is_ascii(text)) return;
  uint64_t state = utf8::kLead;
  for (size_t at = 0; at < text.size(); at += 64) {
    Bytes block = text.subspan(at, std::min<size_t>(64, text.size() - at));
    if ((state & 63) == utf8::kLead && is_ascii(block)) continue;
    for (uint8_t byte : block) state = utf8::kSteps[byte] >> (state & 63);
    if ((state & 63) == utf8::kBad || (at + 64 >= text.size() && (state & 63) != utf8::kLead)) {
      throw Fault{"utf8", std::string(as_text(text).substr(at - std::min<size_t>(at, 3), 67)), column};
    }
  }
}

}  // namespace feedframe
