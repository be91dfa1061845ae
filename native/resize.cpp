#include "resize.h"

#include <cmath>

namespace feedframe {
namespace {

using Pixel = float __attribute__((vector_size(16)));

// Along one axis, output i is the sum over k < taps of weights[i * taps + k] * input[firsts[i] + k].
struct Filter {
  size_t taps = 0;
  std::vector<size_t> firsts;
  std::vector<float> weights;

  Filter(size_t from, size_t to) {
    const double scale = static_cast<double>(from) / to, reach = std::max(scale, 1.0);
    taps = std::min<size_t>(from, std::ceil(2 * reach));
    for (size_t i = 0; i < to; ++i) {
      double centre = (i + 0.5) * scale, sum = 0;
      size_t first = std::clamp<double>(std::floor(centre - reach + 0.5), 0, from - taps);
      auto weight = [&](size_t k) { return std::max(0.0, 1 - std::abs(first + k + 0.5 - centre) / reach); };
      for (size_t k = 0; k < taps; ++k) sum += weight(k);
      for (size_t k = 0; k < taps; ++k) weights.push_back(weight(k) / sum);
      firsts.push_back(first);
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

// A large JPEG is decoded at a smaller scale, so few taps are the rule.
constexpr decltype(&blend_pixels<0>) kBlenders[] = {blend_pixels<0>, blend_pixels<1>, blend_pixels<2>, blend_pixels<3>,
                                                    blend_pixels<4>, blend_pixels<5>, blend_pixels<6>};

// Rows are blended first, since that pass is over adjacent bytes and vectorizes.
[[gnu::always_inline]] inline void resize_rows(const uint8_t* pixels, Size from, uint8_t* __restrict out, Size to,
                                               size_t channels) {
  const Filter down(from.height, to.height), across(from.width, to.width);
  const auto blend_across = kBlenders[across.taps < std::size(kBlenders) ? across.taps : 0];
  const size_t row_size = from.width * channels, out_size = to.width * channels;
  std::vector<float> blended_row(row_size + 4), resized_row(out_size + 4);  // a Pixel may reach past the last channel
  float* __restrict blended = blended_row.data(), * __restrict resized = resized_row.data();
  for (size_t y = 0; y < to.height; ++y, out += out_size) {
    for (size_t k = 0; k < down.taps; ++k) {
      const uint8_t* __restrict row = pixels + (down.firsts[y] + k) * row_size;
      const float weight = down.weights[y * down.taps + k];
      if (k == 0) {
        for (size_t i = 0; i < row_size; ++i) blended[i] = weight * row[i];
      } else if (weight != 0) {
        for (size_t i = 0; i < row_size; ++i) blended[i] += weight * row[i];
      }
    }
    blend_across(across, blended, channels, resized);
    for (size_t i = 0; i < out_size; ++i) out[i] = std::min(static_cast<int>(resized[i] + 0.5f), 255);
  }
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] void resize_avx2(const uint8_t* pixels, Size from, uint8_t* out, Size to, size_t channels) {
  resize_rows(pixels, from, out, to, channels);
}
#endif

}  // namespace

void resize_image(Bytes pixels, Size from, std::span<uint8_t> out, Size to, size_t channels,
                  [[maybe_unused]] bool portable) {
  if (channels < 1 || channels > 4 || pixels.empty() || out.empty() ||
      pixels.size() != from.height * from.width * channels || out.size() != to.height * to.width * channels) {
    throw std::invalid_argument("an image does not have its stated size");
  }
#if defined(__x86_64__)
  if (!portable && __builtin_cpu_supports("avx2")) return resize_avx2(pixels.data(), from, out.data(), to, channels);
#endif
  resize_rows(pixels.data(), from, out.data(), to, channels);
}

}  // namespace feedframe
