#include "jpeg_scan.h"

namespace feedframe::jpeg {
namespace {

constexpr size_t kPadding = 6 * 64 * 4;  // six blocks, whose symbols have at most 27 bits

Symbol symbol_of(size_t length, uint8_t stored, bool is_dc) {
  const size_t size = stored & 15, zeros = stored >> 4;
  if (size > (is_dc ? 11 : 10)) return {1, kBadCode, 0};
  const size_t advance = is_dc ? 0 : size || zeros == 15 ? zeros + 1 : kEndOfBlock;
  return {uint8_t(length + size), uint8_t(advance), uint16_t((1 << size) - 1)};
}

}  // namespace

bool Codes::use(Bytes table, bool is_dc) {
  if (std::ranges::equal(table, table_)) return true;
  table_.clear();
  short_.fill({});
  uint32_t code = 0, count = 0;
  for (size_t length = 1; length <= 16; ++length) {
    for (size_t i = 0; i < table[length - 1]; ++i, ++count) {
      const uint32_t step = 1 << (16 - length);
      if (code + step >= 1 << 16 || (is_dc && table[16 + count] > 15)) return false;
      symbols_[count] = symbol_of(length, table[16 + count], is_dc);
      if (length <= kBits) std::fill_n(&short_[code >> (16 - kBits)], step >> (16 - kBits), symbols_[count]);
      code += step;
    }
    ends_[length] = code, counts_[length] = count;
  }
  for (size_t bits = 0; !is_dc && bits < short_.size(); ++bits) {
    Symbol all = short_[bits].advance == kBadCode ? Symbol{} : short_[bits];
    while (all.bits && all.bits < kBits && all.advance < 32) {
      const Symbol next = short_[(bits << all.bits) % short_.size()];
      if (!next.bits || next.advance == kBadCode || size_t(all.bits + next.bits - std::popcount(next.mask)) > kBits)
        break;
      all.bits += next.bits, all.advance += next.advance;
    }
    several_[bits] = all;
  }
  table_.assign(table.begin(), table.end());
  return true;
}

Symbol Codes::first_long(uint32_t bits) const {
  for (size_t length = kBits + 1; length <= 16; ++length) {
    if (bits < ends_[length]) return symbols_[counts_[length] - 1 - ((ends_[length] - 1 - bits) >> (16 - length))];
  }
  return {1, kBadCode, 0};
}

bool Scan::use(Bytes stored) {
  bytes.clear();
  bytes.reserve(stored.size() + kPadding);
  ends.clear();
  for (size_t at; (at = as_text(stored).find('\xff')) < stored.size() && at + 1 < stored.size();) {
    const uint8_t marker = stored[at + 1];
    bytes.append(stored.data(), at + !marker);
    stored = stored.subspan(at + 2);
    if (!marker) continue;
    if (marker != 0xD9 && marker != 0xD0 + ends.size() % 8) break;
    ends.push_back(bytes.size());
    if (marker == 0xD9) {
      std::fill_n(bytes.grow(kPadding), kPadding, 0);
      return true;
    }
  }
  return false;
}

}  // namespace feedframe::jpeg
