#include "jpeg_decode.h"

#if defined(__x86_64__)
#include <memory>

#include "jpeg_header.h"
#include "jpeg_pixels.h"

namespace feedframe::jpeg {
namespace {

size_t divide_up(size_t number, size_t divisor) { return (number + divisor - 1) / divisor; }

// Along one axis, the units that some pixels need. Halved chroma reaches one pixel further.
struct Units {
  size_t first, end, total;

  Units(size_t start, size_t length, size_t side, size_t blocks) {
    const size_t reach = blocks - 1;
    total = divide_up(side, 8 * blocks);
    first = (std::max(start, reach) - reach) / (8 * blocks);
    end = std::min(total, divide_up(start + length + reach, 8 * blocks));
  }
  size_t size() const { return end - first; }
};

// One component's samples in those units.
struct Plane {
  Codes dc, ac;
  Block steps;
  std::vector<Block> blocks;  // of one row of units
  Buffer<uint8_t> samples;
  size_t stride;

  bool use(const Component& component, Units rows, Units columns) {
    for (size_t i = 0; i < 64; ++i) steps.values[BlockReader::kZigzag[i]] = component.steps[i];
    blocks.assign(columns.size() * component.across * component.down, {});
    stride = 8 * component.across * columns.size();
    samples.clear();
    samples.grow(8 * component.down * rows.size() * stride + kSlack);
    return dc.use(component.dc, true) && ac.use(component.ac, false);
  }
  uint8_t* row(size_t y) const { return samples.data() + y * stride; }
};

// Its tables and buffers last from one image to the next.
class Decoder {
 public:
  bool decode(const Request& request) {
    const auto& [file, box, target] = request;
    const size_t top = box.top, left = box.left, height = box.height, width = box.width;
    const Header header = read_header(file);
    const Size size = header.size;
    // libjpeg upsamples the narrowest images in another way, and refuses the largest.
    if (!header.is_plain || size.width <= 4 || std::max(size.height, size.width) > 65500) return false;
    if (!box.is_within(size) || !scan_.use(header.scan)) return false;
    const Component& luma = header.components[0];
    const Units rows(top, height, size.height, luma.down), columns(left, width, size.width, luma.across);
    if (rows.total * columns.total > 4 * header.scan.size()) return false;  // a block takes two bits or more
    for (size_t i = 0; i < header.count; ++i) {
      if (!planes_[i].use(header.components[i], rows, columns)) return false;
    }
    const size_t wanted = target.channels == 1 ? 1 : header.count, stride = planes_[0].stride;
    if (!read_planes(header, rows, columns, wanted)) return false;
    const size_t y = top - 8 * luma.down * rows.first, x = left - 8 * luma.across * columns.first;
    const uint8_t* pixels = target.channels == 1 ? planes_[0].row(y) : colour(header, rows, columns, y, height, target);
    resize_image({pixels, height * stride * target.channels}, {height, stride}, {0, x, height, width}, target, false);
    return true;
  }

 private:
  // Fills the first `wanted` planes.
  FEEDFRAME_AVX2 bool read_planes(const Header& header, Units rows, Units columns, size_t wanted) {
    const size_t total = rows.total * columns.total,
                 interval = header.restart_interval ? header.restart_interval : total;
    if (scan_.ends.size() != divide_up(total, interval)) return false;
    BlockReader reader(scan_.bytes.data());
    std::array<int, 3> levels{};
    size_t part = 0, units_left = interval;
    for (size_t row = 0; row < rows.end; ++row) {
      for (size_t column = 0; column < columns.total; ++column, --units_left) {
        if (!units_left) reader = BlockReader(&scan_.bytes[scan_.ends[part++]]), levels = {}, units_left = interval;
        const bool inside = row >= rows.first && column >= columns.first && column < columns.end;
        for (size_t i = 0; i < header.count; ++i) {
          Plane& plane = planes_[i];
          const size_t count = header.components[i].down * header.components[i].across;
          for (size_t k = 0; k < count; ++k) {
            Block* block = inside && i < wanted ? &plane.blocks[(column - columns.first) * count + k] : nullptr;
            if (!reader.read(plane.dc, plane.ac, levels[i], block)) return false;
          }
        }
        if (reader.is_past(&scan_.bytes[scan_.ends[part]])) return false;
      }
      for (size_t i = 0; row >= rows.first && i < wanted; ++i) {
        if (!transform(planes_[i], header.components[i], row - rows.first)) return false;
      }
    }
    return true;
  }

  FEEDFRAME_AVX2 [[gnu::noinline]] static bool transform(Plane& plane, const Component& component, size_t row) {
    Block* block = plane.blocks.data();
    bool sound = true;
    for (size_t left = 0; left < plane.stride; left += 8 * component.across) {
      for (size_t y = 0; y < component.down; ++y) {
        uint8_t* out = plane.row(8 * (row * component.down + y)) + left;
        for (size_t x = 0; x < component.across; ++x) {
          sound &= inverse_transform(*block++, plane.steps, out + 8 * x, plane.stride);
        }
      }
    }
    return sound;
  }

  // `height` rows of the planes, from `top`, as pixels.
  FEEDFRAME_AVX2 const uint8_t* colour(const Header& header, Units rows, Units columns, size_t top, size_t height,
                                       const Target& target) {
    const Component& luma = header.components[0];
    const size_t width = planes_[0].stride, row_size = width * target.channels;
    // Chroma that is halved ends with the image, not with its last block.
    const size_t last_row = std::min(divide_up(header.size.height, luma.down), 8 * rows.end) - 8 * rows.first - 1;
    const size_t count = std::min(divide_up(header.size.width, luma.across), 8 * columns.end) - 8 * columns.first;
    pixels_.clear();
    pixels_.grow(height * row_size + kSlack);
    sums_.resize(width + kSlack);
    for (auto& row : chroma_) row.assign(width + kSlack, 128);  // which is grey
    for (size_t y = top; y < top + height; ++y) {
      const uint8_t* chroma[] = {chroma_[0].data(), chroma_[1].data()};
      const size_t near = y / luma.down, far = y % 2 ? std::min(near + 1, last_row) : std::max<size_t>(near, 1) - 1;
      for (size_t i = 1; i < header.count; ++i) {
        if (luma.across == 1) {
          chroma[i - 1] = planes_[i].row(y);
        } else {
          upsample(planes_[i].row(near), luma.down == 2 ? planes_[i].row(far) : nullptr, count, sums_.data(),
                   chroma_[i - 1].data());
        }
      }
      to_colours(planes_[0].row(y), chroma[0], chroma[1], width, target.channels, &pixels_[(y - top) * row_size]);
    }
    return pixels_.data();
  }

  Scan scan_;
  std::array<Plane, 3> planes_;
  std::array<std::vector<uint8_t>, 2> chroma_;
  std::vector<int16_t> sums_;
  Buffer<uint8_t> pixels_;
};

}  // namespace
}  // namespace feedframe::jpeg
#endif

feedframe::Buffer<uint8_t> feedframe::jpeg::decode(std::span<const Request> requests) {
  Buffer<uint8_t> met(requests.size());
  std::fill_n(met.data(), met.size(), 0);
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    const auto decoder = std::make_unique<Decoder>();
    for (size_t i = 0; i < requests.size(); ++i) met[i] = decoder->decode(requests[i]);
  }
#endif
  return met;
}
