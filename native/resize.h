#pragma once

#include "bytes.h"

namespace feedframe {

struct Size {
  size_t height, width;
};

struct Box {
  size_t top, left, height, width;
  double spare_height = 0, spare_width = 0;  // the part of its last row and column that is not of the picture

  bool is_within(Size size) const {  // and not empty
    return spare_height >= 0 && spare_height < 1 && spare_width >= 0 && spare_width < 1 && top < size.height &&
           height - 1 < size.height - top && left < size.width && width - 1 < size.width - left;
  }
};

struct Target {
  std::span<uint8_t> pixels;
  Size size;
  size_t channels;
  bool flip, channels_first;
};

// Resizes a box of an 8-bit image of 1, 3 or 4 interleaved channels with a triangle filter that widens when it
// shrinks: bilinear interpolation with antialiasing, as Pillow defines it. No pixel outside the box has a say.
// `portable` gives the same bytes without AVX2.
void resize_image(Bytes pixels, Size from, Box box, const Target& target, bool portable);

}  // namespace feedframe
