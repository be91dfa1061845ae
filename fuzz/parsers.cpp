// libFuzzer's entry to the native parsers. FUZZ_TARGET chooses one.
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "../native/crc32c.h"
#include "../native/csv_decode.h"
#include "../native/encode.h"
#include "../native/framing.h"
#include "../native/json_cursor.h"
#include "../native/json_decode.h"
#include "../native/json_survey.h"
#include "../native/lines.h"
#include "../native/parquet_pages.h"
#include "../native/survey.h"
#include "../native/tar.h"
#include "../native/tensor.h"
#include "../native/wire.h"
#include "jpeg.h"

using namespace feedframe;

namespace {

void require(bool holds, const char* law) {
  if (holds) return;
  std::fprintf(stderr, "Broken: %s\n", law);
  std::abort();
}

template <class T>
std::span<const T> view(const Buffer<T>& buffer) {
  return {buffer.data(), buffer.size()};
}

struct AllRecords {
  std::vector<int64_t> picks;
  Records records;

  AllRecords(Bytes bytes, Int64s starts, Int64s ends) : picks(starts.size()), records(bytes, starts, ends, picks) {
    std::iota(picks.rbegin(), picks.rend(), 0);
  }
};

// Reading a file in two pieces must find the records that reading it whole does.
template <class Find>
Spans find_both_ways(Bytes bytes, Find find) {
  Spans whole, pieces;
  find(bytes, 0, true, whole);
  find(bytes.first(bytes.size() / 2), 0, false, pieces);
  find(bytes, pieces.consumed, true, pieces);
  require(std::ranges::equal(view(whole.starts), view(pieces.starts)) &&
              std::ranges::equal(view(whole.ends), view(pieces.ends)),
          "records do not depend on the size of reads");
  return whole;
}

void framing(Bytes input) {
  // No mutation gets a CRC right, so the input is also put between sound records, one of them cut.
  const int64_t offsets[] = {0, static_cast<int64_t>(input.size() / 3), static_cast<int64_t>(input.size())};
  Encoded sound = encode_payloads(input, offsets);
  std::vector<uint8_t> mixed(sound.bytes.data(), sound.bytes.data() + sound.bytes.size());
  mixed.insert(mixed.begin() + (input.empty() ? 0 : input[0] % mixed.size()), input.begin(), input.end());
  for (Bytes bytes : {input, Bytes(mixed)}) {
    Spans spans = find_both_ways(bytes, find_tfrecords);
    decode_payloads(AllRecords(bytes, view(spans.starts), view(spans.ends)).records, true);
    find_header(bytes);
    require(crc32c(bytes) == crc32c_portable(bytes), "both CRC paths agree");
  }
}

// Reading varints by the block must agree with reading them one by one.
void varints(Bytes input) {
  auto values_of = [](auto read) {
    Buffer<uint8_t> values;
    try {
      read(values);
    } catch (const Fault&) {
      values.clear();
    }
    return values;
  };
  auto by_block = values_of([&](auto& values) { wire::append_varints(input, values); });
  auto one_by_one = values_of([&](auto& values) {
    for (const uint8_t *at = input.data(), *end = at + input.size(); at < end;) {
      uint64_t value = wire::read_varint(at, end);
      values.append(&value, sizeof value);
    }
  });
  require(std::ranges::equal(view(by_block), view(one_by_one)), "both ways to read varints agree");
}

// Whatever decodes must encode, and decode again to the same values.
void examples(Bytes input, bool sequence) {
  auto records_of = [](const Encoded& encoded, std::vector<uint8_t>& exact) {
    exact.assign(encoded.bytes.data(), encoded.bytes.data() + encoded.bytes.size());
    exact.shrink_to_fit();
    return AllRecords(exact, view(encoded.offsets).first(1), view(encoded.offsets).last(1));
  };
  const int64_t offsets[] = {0, static_cast<int64_t>(input.size())};
  std::vector<uint8_t> first_bytes, second_bytes;
  Encoded framed = encode_payloads(input, offsets);
  AllRecords all = records_of(framed, first_bytes);
  Survey survey = survey_examples(all.records, sequence, 64);
  for (int64_t width : {1, 2, -1}) {
    std::vector<FeatureSpec> specs{{"absent", false, Kind::kBytes, width}};
    for (auto& feature : survey.features) {
      Kind kind = feature.first_row[1] >= 0 ? Kind::kBytes : feature.first_row[2] >= 0 ? Kind::kFloat : Kind::kInt64;
      if (feature.key != "absent") specs.push_back({feature.key, feature.in_lists, kind, width});
    }
    Decoded first = decode_examples(all.records, specs, sequence, width == 1, true);
    if (!first.faults.empty()) continue;
    const int64_t twice[] = {0, 0};  // the second time, the keys are expected
    Records again_and_again(first_bytes, view(framed.offsets).first(1), view(framed.offsets).last(1), twice);
    Decoded both = decode_examples(again_and_again, specs, sequence, width == 1, true);
    for (size_t i = 0; i < specs.size(); ++i) {
      Bytes values = view(both.columns[i].values);
      require(both.faults.empty() && std::ranges::equal(values.last(values.size() / 2), view(first.columns[i].values)),
              "expected keys decode as others do");
    }
    std::vector<FeatureColumn> columns;
    for (size_t i = 0; i < specs.size(); ++i) {
      Column& c = first.columns[i];
      columns.push_back(
          {specs[i], view(c.values), view(c.text_offsets), view(c.step_offsets), view(c.row_offsets), view(c.valid)});
    }
    Encoded again = encode_examples(columns, 1);
    Decoded second = decode_examples(records_of(again, second_bytes).records, specs, sequence, true, true);
    require(second.faults.empty(), "what we encode decodes");
    for (size_t i = 0; i < specs.size(); ++i) {
      require(std::ranges::equal(view(first.columns[i].values), view(second.columns[i].values)), "values survive");
    }
  }
}

void tensor(Bytes input) {
  const int64_t offsets[] = {0, static_cast<int64_t>(input.size())};
  for (TensorType type :
       {TensorType{1, 4, 5, 4}, {2, 8, 6, 8}, {4, 1, 7, 0}, {7, 0, 8, 0}, {8, 8, 9, 4}, {9, 8, 10, 0}}) {
    Decoded out = decode_tensors(input, offsets, {}, type, 1 << 16);
    const Column& values = out.columns[0];
    require(!out.faults.empty() || !type.item_bytes || values.values.size() == values.row_offsets[1] * type.item_bytes,
            "a tensor has the values that its shape says");
  }
}

void csv(Bytes input) {
  if (input.size() < 3) return;
  uint8_t options = input[0], types = input[1], marks = input[2];
  Bytes text = input.subspan(3);
  Dialect dialect{static_cast<uint8_t>(",;\t "[options & 3]),
                  options & 4 ? -1 : '"',
                  options & 8 ? '#' : -1,
                  bool(options & 16),
                  bool(options & 32),
                  types > 127,
                  marks & 1    ? '\\'
                  : marks & 16 ? Dialect::kNone
                               : Dialect::kUnknown,
                  marks & 2   ? 2
                  : marks & 4 ? Dialect::kBlanks
                              : 1,
                  bool(marks & 8)};
  if (dialect.repeat == Dialect::kBlanks) dialect.delimiter = ' ';
  Spelling spelling{static_cast<uint8_t>(options & 64 ? ',' : '.'), options & 128 ? '\'' : -1, {"?"}, {"NA"}};
  Spans spans = find_both_ways(text, [&](Bytes bytes, size_t start, bool final, Spans& out) {
    find_csv_rows(bytes, start, final, dialect, out);
  });
  std::vector<FieldType> columns{FieldType(types % 8), FieldType(types / 8 % 8), FieldType::kText};
  Layout layout{dialect, {0, Layout::kUnwanted, 1, Layout::kSpare}, "a,b"};
  decode_csv(AllRecords(text, view(spans.starts), view(spans.ends)).records, {layout}, {}, columns, spelling, true);
  classify_fields(text, view(spans.starts), spelling);
  if (std::ranges::count(text, '\\')) return;
  auto fields_with = [&](int escape) {
    Dialect other = dialect;
    other.escape = escape;
    try {
      return csv_fields(text, other);
    } catch (const Fault&) {
      return std::vector<std::string>{};
    }
  };
  require(fields_with(Dialect::kUnknown) == fields_with('\\'), "an escape that is never used changes nothing");
}

// A route to each place that has nothing in it, whose type and depth come from `choice`, and so may not fit.
void json_columns(const Records& records, uint8_t choice) {
  json::Survey survey = json::survey(records, {6, 8, 64});
  std::vector<json::Route> routes;
  std::vector<json::Wanted> wanted;
  for (size_t i = survey.places.size(); --i;) {
    json::Route route{{}, static_cast<int>(wanted.size())};
    size_t depth = choice > 250;
    for (int at = i; at > 0; at = survey.places[at].parent) {
      auto& key = survey.places[at].key;
      key ? void(route.keys.insert(route.keys.begin(), *key)) : void(++depth);
    }
    auto overlaps = [&](const json::Route& other) {
      auto [mine, theirs] = std::ranges::mismatch(route.keys, other.keys);
      return mine == route.keys.end() || theirs == other.keys.end();
    };
    if (std::ranges::any_of(routes, overlaps)) continue;
    wanted.push_back({json::Type(choice & 1 ? 1 : (choice / 4 + i) % 6), depth, bool(choice & 2)});
    routes.push_back(route);
  }
  json::Decoded out = json::decode(records, wanted, routes, true);
  auto broken = [](std::vector<Fault> faults) {
    std::erase_if(faults, [](const Fault& fault) { return fault.column >= 0 || fault.code == "utf8"; });
    return faults;
  };
  require(std::ranges::equal(broken(out.faults), broken(survey.faults), {}, &Fault::row, &Fault::row),
          "the survey and the decoder find the same rows broken");
  if (!out.faults.empty()) return;
  for (size_t i = 0; i < wanted.size(); ++i) {
    size_t count = records.size();
    bool is_text = wanted[i].type <= json::Type::kBytes;
    for (size_t level = 0; level <= wanted[i].depth; ++level) {
      auto& [offsets, valid] = out.columns[i].levels[level];
      require(valid.size() == count, "each level has the entries that the one above says");
      if (level == wanted[i].depth && !is_text) break;
      require(offsets.size() == count + 1 && std::ranges::is_sorted(view(offsets)), "offsets rise");
      count = offsets[count];
    }
    size_t width = is_text || wanted[i].type == json::Type::kBool ? 1 : 8;
    require(out.columns[i].values.size() == count * width, "each entry has its value");
  }
}

void json_rows(Bytes input) {
  if (input.size() < 2) return;
  Bytes text = input.subspan(2);
  auto is_mark = [](uint8_t c) { return c == '"' || c == '\\' || c < 32; };
  require(json::plain_end(text.data(), text.data() + text.size()) ==
              text.data() + (std::ranges::find_if(text, is_mark) - text.begin()),
          "both ways to find the end of plain text agree");
  auto find = [kind = input[0] % 4](Bytes bytes, size_t start, bool final, Spans& out) {
    kind < 2 ? find_lines(bytes, start, final, kind, out) : find_json_values(bytes, start, final, kind == 3, out);
  };
  Spans spans = find_both_ways(text, find), again;
  if (size_t count = spans.starts.size()) {
    size_t first = input[1] % count, last = first + input[0] / 4 % (count - first);
    find(text.first(last + 1 < count ? spans.starts[last + 1] : spans.ends[last]), spans.starts[first], true, again);
    require(spans.first_damaged >= 0 ||
                std::ranges::equal(view(again.starts), view(spans.starts).subspan(first, last + 1 - first)),
            "a block, read alone, has the records that the scan found in it");
  }
  AllRecords all(text, view(spans.starts), view(spans.ends));
  decode_lines(all.records, true, true);
  json_columns(all.records, input[1]);
}

void archive(Bytes bytes, size_t choice) {
  Spans spans = find_both_ways(bytes, tar::find_samples), again;
  size_t count = spans.starts.size(), first = count ? choice % count : 0;
  tar::pending_size(bytes);
  if (!count) return;
  tar::find_samples(bytes.first(spans.ends[first]), spans.starts[first], true, again);
  require(again.starts.size() == 1 && again.ends[0] == spans.ends[first], "a sample, read alone, is that sample");
  AllRecords all(bytes, view(spans.starts), view(spans.ends));
  std::vector<tar::Wanted> wanted;
  for (auto& name : tar::survey(all.records, {}, 4).extensions) wanted.push_back({name, tar::Use(choice++ % 3)});
  Decoded out = tar::decode(all.records, wanted, choice & 4, true);
  bool is_damaged = std::ranges::any_of(out.faults, [](auto& f) { return f.code == "header" || f.code == "cut"; });
  require(spans.first_damaged < 0 ? !is_damaged : !out.faults.empty(), "the scan and the decoder agree on damage");
  require(!out.faults.empty() || out.columns[0].text_offsets.size() == count + 1, "each sample has a key");
}

void archives(Bytes input) {
  if (input.empty()) return;
  // Few mutations keep a checksum right, so those of the blocks that look like headers are also mended.
  std::vector<uint8_t> mended(input.begin(), input.end());
  for (size_t at = 0; at + 512 <= mended.size(); at += 512) {
    uint8_t* header = &mended[at];
    if (header[257] != 'u') continue;
    std::memset(header + 148, ' ', 8);
    std::snprintf(reinterpret_cast<char*>(header + 148), 7, "%06o",
                  std::accumulate(header, header + 512, 0u) & 0777777);
  }
  archive(input, input.back());
  archive(mended, input.back());
}

// The first two bytes are the options and the number of rows.
void parquet_pages(Bytes input) {
  if (input.size() < 2) return;
  const size_t value_bytes = input[0] & 1 ? 8 : 4, rows = input[1];
  const parquet::Chunk chunk{2, static_cast<int64_t>(input.size()), rows, (input[0] & 2) != 0};
  const size_t size = parquet::decode_numbers(input, {chunk}, value_bytes, input[0] & 4).size();
  require(size == 0 || size == rows * value_bytes, "a column has all its rows or none");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::string target = std::getenv("FUZZ_TARGET") ? std::getenv("FUZZ_TARGET") : "";
  Bytes input{data, size};
  if (target == "framing") {
    framing(input);
  } else if (target == "example" || target == "sequence") {
    varints(input);
    examples(input, target == "sequence");
  } else if (target == "jpeg") {
    require(jpeg_box_agrees(input), "a box has the pixels of the whole image");
  } else if (target == "tensor") {
    tensor(input);
  } else if (target == "tar") {
    archives(input);
  } else if (target == "parquet") {
    parquet_pages(input);
  } else if (target == "json") {
    json_rows(input);
  } else {
    require(target == "csv", "FUZZ_TARGET names a parser");
    csv(input);
  }
  return 0;
}
