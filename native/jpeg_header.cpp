#include "jpeg_header.h"

#include <numeric>

namespace feedframe::jpeg {
namespace {

size_t big_endian(Bytes bytes, size_t at) { return bytes[at] << 8 | bytes[at + 1]; }

struct Segments {
  Bytes frame;
  std::array<Bytes, 4> steps, dc, ac;
  bool plain = true;

  void add_steps(Bytes body) {
    for (; body.size() >= 65 && body[0] < 4; body = body.subspan(65)) steps[body[0]] = body.subspan(1, 64);
    plain &= body.empty();
  }

  void add_codes(Bytes body) {
    while (body.size() >= 17 && !(body[0] & ~0x13)) {
      size_t size = std::accumulate(&body[1], &body[16] + 1, size_t{17});
      if (size > std::min<size_t>(body.size(), 17 + 256)) break;
      (body[0] & 0x10 ? ac : dc)[body[0] & 3] = body.subspan(1, size - 1);
      body = body.subspan(size);
    }
    plain &= body.empty();
  }

  // From the scan's header. False unless the image is plain.
  bool describe(Bytes scan, Header& header) const {
    const size_t count = header.count = frame[5];
    if (!plain || (count != 1 && count != 3) || scan.size() != 4 + 2 * count || scan[0] != count) return false;
    if (as_text(scan.last(3)) != std::string_view("\0\x3f\0", 3)) return false;  // all coefficients, all their bits
    for (size_t i = 0; i < count; ++i) {
      const uint8_t id = frame[6 + 3 * i], sampling = frame[7 + 3 * i], table = frame[8 + 3 * i];
      const uint8_t codes = scan[2 + 2 * i];
      if (id != frame[6] + i || id != scan[1 + 2 * i] || table > 3 || codes & ~0x33) return false;  // RGB has other ids
      if (sampling != 0x11 && (i || (sampling != 0x21 && sampling != 0x22))) return false;
      Component& component = header.components[i] = {1, 1, steps[table], dc[codes >> 4], ac[codes & 3]};
      if (count > 1) component.down = sampling & 15, component.across = sampling >> 4;
      if (component.steps.empty() || component.dc.empty() || component.ac.empty()) return false;
    }
    return true;
  }
};

}  // namespace

Header read_header(Bytes file) {
  if (!as_text(file).starts_with("\xff\xd8")) return {};
  Header header;
  Segments seen;
  for (Bytes rest = file.subspan(2); rest.size() >= 4 && rest[0] == 0xFF;) {
    const size_t marker = rest[1], length = big_endian(rest, 2);
    if (length < 2 || length + 2 > rest.size()) break;
    const Bytes body = rest.subspan(4, length - 2);
    rest = rest.subspan(length + 2);
    if (marker >= 0xC0 && marker <= 0xC2) {
      if (!seen.frame.empty() || body.size() < 9 || body[0] != 8 || body.size() != 6 + 3u * body[5]) break;
      seen.frame = body;
      seen.plain &= marker != 0xC2;  // progressive
    } else if (marker == 0xC4) {
      seen.add_codes(body);
    } else if (marker == 0xDB) {
      seen.add_steps(body);
    } else if (marker == 0xDD && body.size() == 2) {
      header.restart_interval = big_endian(body, 0);
    } else if (marker == 0xE1) {
      header.has_metadata = true;
    } else if (marker == 0xEE) {
      seen.plain &= body.size() >= 12 && body[11] == 1;  // Adobe's word that the colours are YCbCr
    } else if (marker == 0xDA) {
      if (seen.frame.empty() || !big_endian(seen.frame, 1) || !big_endian(seen.frame, 3)) break;
      header.size = {big_endian(seen.frame, 1), big_endian(seen.frame, 3)};
      header.is_plain = seen.describe(body, header);
      header.scan = rest;
      return header;
    } else if ((marker & 0xF0) != 0xE0 && marker != 0xFE) {
      break;
    }
  }
  return {};
}

}  // namespace feedframe::jpeg
