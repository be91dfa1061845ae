#include "tensor.h"

#include "wire.h"

namespace feedframe {
namespace {

using wire::Fields;
using wire::kLength;

constexpr size_t kMostAxes = 32;

struct Tensor {
  uint64_t dtype = 0;
  std::vector<int64_t> sizes;
  Bytes content;
  std::vector<Bytes> strings;
  Buffer<uint8_t> typed;  // numbers from the typed field, at their item size

  void read_shape(Bytes message) {
    for (Fields axis(message); axis.next();) {
      if (axis.is(3, wire::kVarint) && axis.varint()) wire::malformed("its rank is unknown");
      if (!axis.is(2, kLength)) continue;
      if (sizes.size() == kMostAxes) wire::malformed("it has more than 32 axes");
      int64_t& size = sizes.emplace_back(0);
      for (Fields field(axis.bytes()); field.next();) {
        if (field.is(1, wire::kVarint)) size = field.varint();
      }
    }
  }

  void read_typed(const Fields& field, const TensorType& type) {
    Bytes run = field.bytes();
    bool packed = field.type() == kLength;
    if (type.item_bytes == 0) {
      if (packed) strings.push_back(run);
    } else if (type.word_bytes) {
      if (!packed && field.type() != (type.word_bytes == 4 ? wire::kFixed32 : wire::kFixed64)) return;
      if (run.size() % type.word_bytes) wire::malformed("a run of numbers has stray bytes");
      typed.append(run.data(), run.size());
    } else if (packed || field.type() == wire::kVarint) {
      for (const uint8_t *at = run.data(), *end = at + run.size(); at < end;) {
        uint64_t value = wire::read_varint(at, end);
        typed.append(&value, std::min(type.item_bytes, sizeof value));
      }
    }
  }

  Tensor(Bytes message, const TensorType& type) {
    for (Fields field(message); field.next();) {
      if (field.is(1, wire::kVarint)) dtype = field.varint();
      if (field.is(2, kLength)) read_shape(field.bytes());
      if (field.is(4, kLength)) content = field.bytes();
      if (field.number() == static_cast<uint32_t>(type.typed_field)) read_typed(field, type);
    }
    if (dtype != static_cast<uint64_t>(type.code)) throw Fault{"dtype", std::to_string(dtype)};
  }

  // Empty axes count as 1 toward the limit: a shape such as (2^40, 0) would still need an offset for each list.
  size_t count(size_t most) const {
    size_t product = 1, bound = 1;
    for (int64_t size : sizes) {
      if (size < 0) wire::malformed("a size is negative");
      if (__builtin_mul_overflow(bound, std::max<size_t>(size, 1), &bound) || bound > most) throw Fault{"size"};
      product *= size;
    }
    return product;
  }
};

// Too few typed values repeat the last, none means zeros, and extras are dropped.
size_t append_values(const Tensor& tensor, const TensorType& type, size_t most_bytes, Column& column) {
  const size_t item = type.item_bytes;
  if (item == 0) {
    if (!tensor.content.empty()) wire::malformed("its strings are packed as raw content");
    size_t count = tensor.count(most_bytes / (8 + (tensor.strings.empty() ? 0 : tensor.strings.back().size())));
    for (size_t i = 0; i < count; ++i) {
      column.add_text(tensor.strings.empty() ? Bytes{} : tensor.strings[std::min(i, tensor.strings.size() - 1)]);
    }
    return count;
  }
  size_t count = tensor.count(most_bytes / item);
  if (!tensor.content.empty()) {
    if (tensor.content.size() != count * item) wire::malformed("its content does not fit its shape");
    column.values.append(tensor.content.data(), count * item);
    return count;
  }
  size_t given = std::min(count, tensor.typed.size() / item);
  column.values.append(tensor.typed.data(), given * item);
  if (given == 0) std::memset(column.values.grow(count * item), 0, count * item);
  for (size_t i = given; given && i < count; ++i) column.values.append(&tensor.typed[(given - 1) * item], item);
  return count;
}

}  // namespace

Decoded decode_tensors(Bytes text, Int64s offsets, Bytes valid, const TensorType& type, size_t most_bytes) {
  Decoded out;
  out.columns.resize(2);
  Column &values = out.columns[0], &shapes = out.columns[1];
  if (type.item_bytes == 0) values.text_offsets.push(0);
  values.row_offsets.push(0), shapes.row_offsets.push(0);
  size_t total = 0;
  for (size_t row = 0; row + 1 < offsets.size(); ++row) {
    try {
      if (row >= valid.size() || valid[row]) {
        Tensor tensor(slice(text, offsets[row], offsets[row + 1]), type);
        total += append_values(tensor, type, most_bytes, values);
        shapes.values.append(tensor.sizes.data(), 8 * tensor.sizes.size());
      }
    } catch (Fault& fault) {
      fault.row = row;
      out.faults.push_back(std::move(fault));
    }
    values.row_offsets.push(total), shapes.row_offsets.push(shapes.values.size() / 8);
  }
  return out;
}

}  // namespace feedframe
