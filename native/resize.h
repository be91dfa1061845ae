#pragma once

#include "bytes.h"

namespace feedframe {

struct Size {
  size_t height, width;
};

// Its edges may lie within pixels, as when an image was decoded at a smaller scale.
struct Box {
  double top, left, height, width;
};

struct Target {
  std::span<uint8_t> pixels;
  Size size;
  size_t channels;
  bool flip, channels_first;
};

// Resizes a box of an 8-bit image of up to four interleaved channels with a triangle filter that widens when it
// shrinks: bilinear interpolation with antialiasing, as Pillow defines it. No pixel outside the box has a say.
// `portable` gives the same bytes without AVX2.
void resize_image(Bytes pixels, Size from, Box box, const Target& target, bool portable);

}  // namespace feedframe
