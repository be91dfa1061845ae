#include "parquet_pages.h"

#include <array>
#include <optional>

#include "crc32c.h"
#include "snappy.h"
#include "wire.h"

namespace feedframe::parquet {
namespace {

enum PageType { kData = 0, kDictionary = 2, kDataV2 = 3 };
enum Encoding { kPlain = 0, kPlainDictionary = 2, kRuns = 3, kRunsDictionary = 8 };

[[noreturn, gnu::cold, gnu::noinline]] void give_up() { throw Fault{"unusual"}; }

void require(bool usual) {
  if (!usual) give_up();
}

Bytes take(Bytes& bytes, uint64_t size) {
  require(size <= bytes.size());
  return std::exchange(bytes, bytes.subspan(size)).first(size);
}

uint64_t take_varint(Bytes& bytes) {
  const uint8_t* at = bytes.data();
  const uint64_t value = wire::read_varint(at, at + bytes.size());
  take(bytes, at - bytes.data());
  return value;
}

// The integers and bools of a Thrift struct, by their numbers.
struct Fields : std::array<std::optional<int64_t>, 16> {
  size_t count(size_t number) const {
    require(at(number).value_or(-1) >= 0 && *at(number) <= INT32_MAX);
    return *at(number);
  }
};

// In the compact protocol. The struct that is its field number `inner_number`, its only one, goes to `inner`.
Fields take_struct(Bytes& bytes, int depth, Fields& inner, size_t& inner_number) {
  enum { kTrue = 1, kFalse = 2, kInt32 = 5, kInt64 = 6, kBinary = 8, kStruct = 12 };
  Fields fields;
  for (size_t number = 0; const uint8_t head = take(bytes, 1)[0];) {
    require(head >> 4 && (number += head >> 4) < fields.size());
    if (const int type = head & 15; type == kTrue || type == kFalse) {
      fields[number] = type == kTrue;
    } else if (type == kInt32 || type == kInt64) {
      const uint64_t zigzag = take_varint(bytes);
      fields[number] = zigzag >> 1 ^ -(zigzag & 1);
    } else if (type == kBinary) {
      take(bytes, take_varint(bytes));
    } else {
      require(type == kStruct && depth < 2 && !inner_number);
      Fields statistics;
      size_t statistics_number = 0;
      inner = take_struct(bytes, depth + 1, statistics, statistics_number), inner_number = number;
    }
  }
  return fields;
}

// Reads `count` numbers of `width` bits, in runs that are repeated or packed. Whole words are loaded past `bytes`.
template <class Repeat, class Put>
void read_runs(Bytes bytes, size_t width, size_t count, Repeat repeat, Put put) {
  require(width <= 32);
  const uint64_t mask = (uint64_t{1} << width) - 1;
  for (size_t done = 0; done < count;) {
    const uint64_t head = take_varint(bytes), length = head >> 1;
    require(length > 0 && head <= INT32_MAX);
    const size_t used = std::min<size_t>(head & 1 ? 8 * length : length, count - done);
    if (head & 1) {
      const uint8_t* packed = take(bytes, length * width).data();
#pragma GCC unroll 4
      for (size_t i = 0, bit = 0; i < used; ++i, bit += width)
        put(done + i, load<uint64_t>(packed + bit / 8) >> bit % 8 & mask);
    } else {
      const Bytes stored = take(bytes, (width + 7) / 8);
      repeat(done, used, load<uint64_t>(stored.data()) & ((uint64_t{1} << 8 * stored.size()) - 1));
    }
    done += used;
  }
}

// Into `room`, which gets slack at its end.
Bytes inflate(Bytes stored, size_t size, bool snappy, Buffer<uint8_t>& room) {
  room.clear();
  uint8_t* out = room.grow(size + kSnappySlack);
  if (snappy) {
    unsnap(stored, {out, size});
  } else {
    require(stored.size() == size);
    std::ranges::copy(stored, out);
  }
  return {out, size};
}

template <class T>
void look_up(Bytes indexes, Bytes dictionary, size_t count, T* out) {
  auto value = [dictionary](uint64_t index) {
    require(index < dictionary.size() / sizeof(T));
    return load<T>(dictionary.data() + index * sizeof(T));
  };
  const size_t width = take(indexes, 1)[0];
  read_runs(
      indexes, width, count,
      [=](size_t at, size_t times, uint64_t index) { std::fill_n(out + at, times, value(index)); },
      [=](size_t at, uint64_t index) { out[at] = value(index); });
}

template <class T>
void decode_chunk(Bytes pages, const Chunk& chunk, bool optional, T* out) {
  Buffer<uint8_t> dictionary_room, room;
  Bytes dictionary;
  auto require_present = [&](Bytes levels, size_t count) {
    read_runs(
        levels, 1, count, [](size_t, size_t, uint64_t level) { require(level == 1); },
        [](size_t, uint64_t level) { require(level == 1); });
  };
  for (size_t done = 0; done < chunk.rows;) {
    Fields own;
    size_t own_number = 0;
    const Fields page = take_struct(pages, 0, own, own_number);
    const size_t type = page.count(1), count = own.count(1);
    size_t size = page.count(2);
    Bytes stored = take(pages, page.count(3));
    require(!page[4] || static_cast<uint32_t>(*page[4]) == crc32(stored));
    require(count <= chunk.rows - done && size <= 2 * sizeof(T) * count + 1024);
    if (type == kDictionary) {
      require(own_number == 7 && !done && !dictionary.data() && size == count * sizeof(T));
      require(own[2] == kPlain || own[2] == kPlainDictionary);
      dictionary = inflate(stored, size, chunk.snappy, dictionary_room);
      continue;
    }
    Bytes values;
    if (type == kData) {
      require(own_number == 5 && own[3] && own[4] && (!optional || own[3] == kRuns));
      values = inflate(stored, size, chunk.snappy, room);
      if (optional) require_present(take(values, load<uint32_t>(take(values, 4).data())), count);
    } else {
      require(type == kDataV2 && own_number == 8 && own[2] == 0 && own.count(3) == count);
      require(own[6] == 0 && own.count(5) <= size);
      const Bytes levels = take(stored, own.count(5));
      if (optional) require_present(inflate(levels, levels.size(), false, room), count);
      values = inflate(stored, size - levels.size(), chunk.snappy && own[7] != 0, room);
    }
    if (const size_t encoding = own.count(type == kData ? 2 : 4); encoding == kPlain) {
      std::ranges::copy(take(values, count * sizeof(T)), reinterpret_cast<uint8_t*>(out + done));
    } else {
      require(encoding == kPlainDictionary || encoding == kRunsDictionary);
      look_up(values, dictionary, count, out + done);
    }
    done += count;
  }
}

}  // namespace

Buffer<uint8_t> decode_numbers(Bytes bytes, const std::vector<Chunk>& chunks, size_t value_bytes, bool optional) {
  if (value_bytes != 4 && value_bytes != 8) throw std::invalid_argument("a number has 4 or 8 bytes");
  size_t rows = 0;
  for (const Chunk& chunk : chunks) {
    if (chunk.rows > INT32_MAX) return {};
    rows += chunk.rows;
  }
  Buffer<uint8_t> out;
  out.reserve(rows * value_bytes);
  try {
    for (const Chunk& chunk : chunks) {
      const Bytes pages = slice(bytes, chunk.start, chunk.end);
      uint8_t* values = out.grow(chunk.rows * value_bytes);
      value_bytes == 4 ? decode_chunk(pages, chunk, optional, reinterpret_cast<uint32_t*>(values))
                       : decode_chunk(pages, chunk, optional, reinterpret_cast<uint64_t*>(values));
    }
  } catch (const Fault&) {
    return {};
  }
  return out;
}

}  // namespace feedframe::parquet
