#pragma once

#include "bytes.h"

namespace feedframe {

struct Size {
  size_t height, width;
};

// Resizes an 8-bit image of up to four interleaved channels with a triangle filter that widens when it shrinks:
// bilinear interpolation with antialiasing, as Pillow defines it. `portable` gives the same bytes without AVX2.
void resize_image(Bytes pixels, Size from, std::span<uint8_t> out, Size to, size_t channels, bool portable);

}  // namespace feedframe
