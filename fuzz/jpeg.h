// The JPEG decoder's target. The last five bytes choose the channels and a box.
#pragma once

#include "../native/jpeg_decode.h"
#include "../native/jpeg_header.h"

// Whether a box, decoded alone, has the pixels that it has in the whole image.
inline bool jpeg_box_agrees(feedframe::Bytes input) {
  using namespace feedframe;
  if (input.size() < 5) return true;
  const Bytes choice = input.last(5);
  const std::vector<uint8_t> file(input.begin(), input.end() - 5);
  const Size size = jpeg::read_header(file).size;
  if (!size.height) return true;
  const size_t channels = std::array{1, 3, 4}[choice[0] % 3];
  const size_t top = choice[1] % size.height, height = 1 + choice[2] % (size.height - top);
  const size_t left = choice[3] % size.width, width = 1 + choice[4] % (size.width - left);
  const Size kept = size.height * size.width > 1 << 16 ? Size{1, 1} : size;
  std::vector<uint8_t> whole(kept.height * kept.width * channels), box(height * width * channels), small(35 * channels);
  const jpeg::Request requests[] = {{file, {0, 0, size.height, size.width}, {whole, kept, channels, false, false}},
                                    {file, {top, left, height, width}, {box, {height, width}, channels, false, false}},
                                    {file, {top, left, height, width}, {small, {5, 7}, channels, true, true}}};
  if (const auto met = jpeg::decode(requests); !met[0] || kept.width != size.width) {
    return true;
  } else if (!met[1]) {
    return false;
  }
  for (size_t y = 0, row = width * channels; y < height; ++y) {
    if (std::memcmp(&box[y * row], &whole[((top + y) * size.width + left) * channels], row)) return false;
  }
  return true;
}
