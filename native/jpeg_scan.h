// The Huffman-coded blocks of a sequential JPEG scan. Whatever is damaged gives false.
#pragma once

#include <array>

#include "bytes.h"

namespace feedframe::jpeg {

// 64 coefficients, row by row, and a place for what lies past them.
struct alignas(16) Block {
  int16_t values[72];
};

// What one code and the number after it take of the bits, and how far they move along the block.
struct Symbol {
  uint8_t bits, advance;
  uint16_t mask;  // of the number
};

inline constexpr size_t kLast = 63, kBadCode = 64, kEndOfBlock = 128;  // so that a place of 64 to 127 means damage

class Codes {
 public:
  // `table` is 16 counts and their symbols. Most files have the same, so it is built only if it has changed.
  bool use(Bytes table, bool is_dc);

  Symbol first(uint64_t bits) const {
    Symbol symbol = short_[bits >> (64 - kBits)];
    return __builtin_expect(symbol.bits, 1) ? symbol : first_long(bits >> 48);
  }
  // As many symbols of one block as the next bits hold, as one. It has no bits if the first code is long.
  Symbol several(uint64_t bits) const { return several_[bits >> (64 - kBits)]; }

 private:
  static constexpr size_t kBits = 11;
  Symbol first_long(uint32_t bits) const;

  std::vector<uint8_t> table_;
  std::array<Symbol, 1 << kBits> short_, several_;
  std::array<Symbol, 256> symbols_;
  std::array<uint32_t, 17> ends_, counts_;  // of the codes up to each length: where they end, in 16 bits, and how many
};

// A scan without its stuffing and restart markers.
struct Scan {
  Buffer<uint8_t> bytes;     // with zeros after them, for a whole unit that starts at their end
  std::vector<size_t> ends;  // of each restart interval

  bool use(Bytes stored);  // false unless the image ends there too
};

class BlockReader {
 public:
  explicit BlockReader(const uint8_t* start) : next_(start) {}

  bool is_past(const uint8_t* end) const { return next_ - count_ / 8 > end; }

  // `level` is the component's last DC value. Without a block, the coefficients are only passed over.
  [[gnu::always_inline]] bool read(const Codes& dc, const Codes& ac, int& level, Block* block) {
    refill();
    const Symbol symbol = dc.first(bits_);
    level += take(symbol);
    if (symbol.advance || level < -2048 || level > 2047) return false;
    size_t place = 0;
    if (block) {
      block->values[0] = level;
      for (size_t turn = 0; place < kLast; turn ^= 1) {
        if (turn) refill();  // which is enough for two symbols
        const Symbol next = ac.first(bits_);
        block->values[kZigzag[place += next.advance]] = take(next);
      }
    } else {
      for (size_t turn = 0; place < kLast; turn ^= 1) {
        if (turn) refill();
        Symbol next = ac.several(bits_);
        // A full block has no mark at its end, so some of these symbols could be the next one's.
        if (!next.bits || place + next.advance % kEndOfBlock >= kLast) [[unlikely]]
          next = ac.first(bits_);
        place += next.advance;
        take(next);
      }
    }
    return place == kLast || place >= kEndOfBlock;
  }

  static constexpr auto kZigzag = [] {
    std::array<uint8_t, kLast + kEndOfBlock> places;
    places.fill(64);
    for (int sum = 0, next = 0; sum < 15; ++sum) {
      for (int i = std::max(0, sum - 7); i <= std::min(sum, 7); ++i) {
        places[next++] = sum % 2 ? 8 * i + sum - i : 8 * (sum - i) + i;
      }
    }
    return places;
  }();

 private:
  void refill() {
    bits_ |= __builtin_bswap64(load<uint64_t>(next_)) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }

  int take(Symbol symbol) {
    const int number = bits_ >> (64 - symbol.bits) & symbol.mask;
    bits_ <<= symbol.bits;
    count_ -= symbol.bits;
    return number - (symbol.mask & (2 * number - symbol.mask) >> 31);  // negative if its first bit is 0
  }

  const uint8_t* next_;
  uint64_t bits_ = 0;  // from the top
  size_t count_ = 0;
};

}  // namespace feedframe::jpeg
