// The markers of a JPEG file, up to its first scan.
#pragma once

#include <array>

#include "resize.h"

namespace feedframe::jpeg {

struct Component {
  size_t down = 1, across = 1;  // its blocks in each unit (MCU)
  Bytes steps, dc, ac;          // its quantization table and its Huffman tables, as stored
};

struct Header {
  Size size{};                // zero if the bytes are no JPEG, or odd in any way
  bool has_metadata = false;  // an APP1 segment, whose EXIF or XMP may turn the image
  // One sequential Huffman scan, of grey or of YCbCr in 4:4:4, 4:2:2 or 4:2:0. Only then is the rest set.
  bool is_plain = false;
  size_t count = 0;
  std::array<Component, 3> components;
  size_t restart_interval = 0;
  Bytes scan;  // to the end of the file
};

Header read_header(Bytes file);

}  // namespace feedframe::jpeg
