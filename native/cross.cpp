#include "cross.h"

#include "fingerprint.h"

namespace feedframe {
namespace {

constexpr uint64_t kStart = 0xdecafcaffe, kFactor = 0xc6a4a7935bd1e995;

uint64_t stir(uint64_t x) {
  x *= kFactor;
  return x ^ (x >> 47);
}

uint64_t absorb(uint64_t hash, uint64_t key) { return stir(stir(hash ^ kFactor ^ (stir(key) * kFactor))); }

}  // namespace

Buffer<int64_t> cross(const std::vector<CrossedColumn>& columns, size_t count, uint64_t buckets) {
  if (buckets == 0) throw std::invalid_argument("no buckets");
  for (auto& column : columns)
    if (column.numbers.size() != count + column.is_text) throw std::invalid_argument("the columns differ in length");
  Buffer<int64_t> out;
  for (size_t row = 0; row < count; ++row) {
    uint64_t hash = kStart;
    for (auto& [is_text, text, numbers] : columns)
      hash = absorb(hash, is_text ? fingerprint64(slice(text, numbers[row], numbers[row + 1])) : numbers[row]);
    out.push(hash % buckets);
  }
  return out;
}

}  // namespace feedframe
