#include "permutation.h"

#include <numeric>

namespace feedframe {
namespace {

// SplitMix64.
class Random {
 public:
  explicit Random(const std::vector<uint64_t>& key) {
    for (uint64_t part : key) state_ = next() ^ part;
    state_ = next();
  }

  // Fisher-Yates. Scaling 64 random bits is biased by at most size / 2^64.
  void shuffle(std::span<int64_t> items) {
    constexpr size_t kAhead = 32;
    Random scout = *this;  // makes the same draws earlier, since a large window's order does not fit the cache
    scout.state_ += kAhead * kStep;
    for (size_t left = items.size(); left > 1; --left) {
      if (left > 1 << 17) __builtin_prefetch(&items[scout.below(left - kAhead)], 1);
      std::swap(items[left - 1], items[below(left)]);
    }
  }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  size_t below(size_t count) { return (static_cast<unsigned __int128>(next()) * count) >> 64; }

  uint64_t next() {
    uint64_t x = state_ += kStep;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t state_ = 0;
};

}  // namespace

Buffer<int64_t> permutation(size_t count, const std::vector<uint64_t>& key) {
  Buffer<int64_t> order(count);
  std::iota(order.data(), order.data() + count, 0);
  Random(key).shuffle({order.data(), count});
  return order;
}

Buffer<int64_t> deal(size_t count, size_t hands, const std::vector<uint64_t>& key) {
  if (hands == 0) throw std::invalid_argument("no hands");
  Random random(key);
  std::vector<int64_t> takers(hands);
  std::iota(takers.begin(), takers.end(), 0);

  // The last, short run is dealt first: it decides which hands are one longer.
  size_t runs = count / hands, extra = count % hands;
  random.shuffle(takers);
  std::vector<size_t> starts(hands + 1, runs);
  for (size_t i = 0; i < extra; ++i) ++starts[takers[i]];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), size_t{0});

  Buffer<int64_t> order(count);
  for (size_t i = 0; i < extra; ++i) order[starts[takers[i]] + runs] = runs * hands + i;
  for (size_t run = 0; run < runs; ++run) {
    random.shuffle(takers);
    for (size_t i = 0; i < hands; ++i) order[starts[takers[i]] + run] = run * hands + i;
  }
  return order;
}

}  // namespace feedframe
