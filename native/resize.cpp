#include "resize.h"

#include <cmath>

namespace feedframe {
namespace {

using Pixel = float __attribute__((vector_size(16)));

// So that no vector straddles two cache lines.
class AlignedRow {
 public:
  explicit AlignedRow(size_t size) : floats_(size + 4 + 16) {}  // a Pixel may reach past the last channel
  float* data() { return floats_.data() + -reinterpret_cast<uintptr_t>(floats_.data()) % 64 / sizeof(float); }

 private:
  std::vector<float> floats_;
};

// Along one axis, output i is the sum over k < taps of weights[i * taps + k] * input[firsts[i] + k].
struct Filter {
  size_t taps;
  std::vector<size_t> firsts;
  std::vector<float> weights;

  Filter(size_t from, double spare, size_t to, bool backwards) : firsts(to) {
    const double scale = (from - spare) / to, reach = std::max(scale, 1.0);
    taps = std::min<size_t>(from, std::ceil(2 * reach));
    weights.resize(to * taps);
    for (size_t i = 0; i < to; ++i) {
      double centre = ((backwards ? to - 1 - i : i) + 0.5) * scale, sum = 0;
      size_t first = firsts[i] = std::clamp<double>(std::floor(centre - reach + 0.5), 0, from - taps);
      auto weight = [&](size_t k) { return std::max(0.0, 1 - std::abs(first + k + 0.5 - centre) / reach); };
      for (size_t k = 0; k < taps; ++k) sum += weight(k);
      for (size_t k = 0; k < taps; ++k) weights[i * taps + k] = weight(k) / sum;
    }
  }
};

// A constant number of taps unrolls the inner loop; 0 stands for any number.
template <size_t kTaps>
void blend_pixels(const Filter& across, const float* __restrict row, size_t channels, float* __restrict out) {
  const size_t taps = kTaps ? kTaps : across.taps;
  const float* weights = across.weights.data();
  for (size_t first : across.firsts) {
    Pixel sum = {}, pixel;
    for (size_t k = 0; k < taps; ++k) {
      std::memcpy(&pixel, row + (first + k) * channels, sizeof pixel);
      sum += weights[k] * pixel;
    }
    std::memcpy(out, &sum, sizeof sum);
    out += channels, weights += taps;
  }
}

// Few taps are the rule.
constexpr decltype(&blend_pixels<0>) kBlenders[] = {blend_pixels<0>, blend_pixels<1>, blend_pixels<2>, blend_pixels<3>,
                                                    blend_pixels<4>, blend_pixels<5>, blend_pixels<6>};

template <size_t kChannels>
[[gnu::always_inline]] inline void split_channels(const uint8_t* __restrict row, Size size, uint8_t* __restrict out) {
  for (size_t channel = 0; channel < kChannels; ++channel, out += size.height * size.width) {
    for (size_t x = 0; x < size.width; ++x) out[x] = row[x * kChannels + channel];
  }
}

[[gnu::always_inline]] inline void put_row(const uint8_t* row, size_t y, const Target& target) {
  const size_t width = target.size.width, channels = target.channels;
  if (!target.channels_first || channels == 1) {
    std::copy_n(row, width * channels, &target.pixels[y * width * channels]);
  } else if (channels == 3) {
    split_channels<3>(row, target.size, &target.pixels[y * width]);
  } else {
    split_channels<4>(row, target.size, &target.pixels[y * width]);
  }
}

// Rows are blended first, since that pass is over adjacent bytes and vectorizes.
[[gnu::always_inline]] inline void resize_rows(const uint8_t* pixels, Size from, Box box, const Target& target) {
  const Size to = target.size;
  const size_t channels = target.channels, stride = from.width * channels;
  pixels += box.top * stride + box.left * channels;
  if (box.height == to.height && box.width == to.width && !target.flip && box.spare_height + box.spare_width == 0) {
    for (size_t y = 0; y < to.height; ++y) put_row(pixels + y * stride, y, target);
    return;
  }
  const Filter down(box.height, box.spare_height, to.height, false);
  const Filter across(box.width, box.spare_width, to.width, target.flip);
  const auto blend_across = kBlenders[across.taps < std::size(kBlenders) ? across.taps : 0];
  const size_t row_size = box.width * channels, out_size = to.width * channels;
  AlignedRow blended_row(row_size), resized_row(out_size);
  std::vector<uint8_t> rounded_row(out_size);
  float* __restrict blended = blended_row.data(), * __restrict resized = resized_row.data();
  uint8_t* __restrict rounded = rounded_row.data();
  for (size_t y = 0; y < to.height; ++y) {
    for (size_t k = 0; k < down.taps; ++k) {
      const uint8_t* __restrict row = pixels + (down.firsts[y] + k) * stride;
      const float weight = down.weights[y * down.taps + k];
      if (k == 0) {
        for (size_t i = 0; i < row_size; ++i) blended[i] = weight * row[i];
      } else if (weight != 0) {
        for (size_t i = 0; i < row_size; ++i) blended[i] += weight * row[i];
      }
    }
    blend_across(across, blended, channels, resized);
    for (size_t i = 0; i < out_size; ++i) rounded[i] = std::min(static_cast<int>(resized[i] + 0.5f), 255);
    put_row(rounded, y, target);
  }
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] void resize_avx2(const uint8_t* pixels, Size from, Box box, const Target& target) {
  resize_rows(pixels, from, box, target);
}
#endif

}  // namespace

void resize_image(Bytes pixels, Size from, Box box, const Target& target, [[maybe_unused]] bool portable) {
  const size_t channels = target.channels;
  if ((channels != 1 && channels != 3 && channels != 4) || pixels.size() != from.height * from.width * channels ||
      target.pixels.empty() || target.pixels.size() != target.size.height * target.size.width * channels) {
    throw std::invalid_argument("an image does not have its stated size");
  }
  if (!box.is_within(from)) throw std::invalid_argument("a box lies outside its image");
#if defined(__x86_64__)
  if (!portable && __builtin_cpu_supports("avx2")) return resize_avx2(pixels.data(), from, box, target);
#endif
  resize_rows(pixels.data(), from, box, target);
}

}  // namespace feedframe
