// Boxes of plain JPEG files, with the very bytes that libjpeg gives. Its bindings can decode only a whole image, and
// one for each call from Python. Here rows below a box are not read, and blocks above and beside it are passed over.
#pragma once

#include "resize.h"

namespace feedframe::jpeg {

struct Request {
  Bytes file;
  Box box;
  Target target;  // of 1, 3 or 4 channels
};

// Which requests it met. It leaves to a library whatever is not plain or not sound, and everything without AVX2.
Buffer<uint8_t> decode(std::span<const Request> requests);

}  // namespace feedframe::jpeg
