// With numpy_*.h, all that knows Python. Loops run without the GIL, and every array returned owns its memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "crc32c.h"
#include "cross.h"
#include "csv_decode.h"
#include "encode.h"
#include "example.h"
#include "file_system.h"
#include "fingerprint.h"
#include "framing.h"
#include "gather.h"
#include "jpeg_decode.h"
#include "jpeg_header.h"
#include "json_decode.h"
#include "json_survey.h"
#include "keys.h"
#include "lines.h"
#include "named_files.h"
#include "narrowing.h"
#include "numpy_batches.h"
#include "packing.h"
#include "parquet_pages.h"
#include "permutation.h"
#include "resize.h"
#include "survey.h"
#include "tar.h"
#include "tensor.h"
#include "utf8.h"

using namespace feedframe;

namespace {

using ByteArray = Vector<const uint8_t>;
using Int64Array = Vector<const int64_t>;
template <class T>
using Image = nb::ndarray<T, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using SpecTuple = std::tuple<std::string, bool, int, int64_t>;
using RecordArrays = std::tuple<ByteArray, Int64Array, Int64Array, Int64Array>;
using DialectTuple = std::tuple<uint8_t, int, int, bool, bool, bool, int, int, bool>;
using SpellingTuple = std::tuple<uint8_t, int, std::vector<std::string>, std::vector<std::string>>;

Matrix as_matrix(const ByteMatrix& matrix) { return matrix.rows; }

template <class T>
std::span<T> view(const Vector<T>& array) {
  return {array.data(), array.size()};
}

Records view(const RecordArrays& arrays) {
  auto& [bytes, starts, ends, picks] = arrays;
  return {view(bytes), view(starts), view(ends), view(picks)};
}

template <class Struct, class Tuple>
Struct as(const Tuple& tuple) {
  return std::apply([](const auto&... members) { return Struct{members...}; }, tuple);
}

FeatureSpec as_spec(const SpecTuple& tuple) {
  auto& [key, in_lists, kind, width] = tuple;
  return {key, in_lists, static_cast<Kind>(kind), width};
}

template <class Work>
auto without_gil(Work work) {
  nb::gil_scoped_release release;
  return work();
}

template <class T>
nb::object to_numpy_or_none(Buffer<T>&& buffer) {
  return buffer.size() ? to_numpy(std::move(buffer)) : nb::none();
}

nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::list to_python(const std::vector<Fault>& faults) {
  nb::list out;
  for (auto& fault : faults) out.append(nb::make_tuple(fault.row, fault.column, fault.code, to_bytes(fault.detail)));
  return out;
}

// A column that has the dtype of a row in `plain`, and no nulls, becomes just that array.
nb::tuple to_python(Decoded&& decoded, nb::tuple plain = {}) {
  nb::list columns;
  if (!decoded.faults.empty()) decoded.columns.clear();
  for (Column& column : decoded.columns) {
    if (size_t i = columns.size(); i < plain.size() && PyArray_DescrCheck(plain[i].ptr()) && !column.valid.size()) {
      auto* dtype = reinterpret_cast<PyArray_Descr*>(plain[i].ptr());
      const npy_intp rows = column.values.size() / std::max<npy_intp>(1, PyDataType_ELSIZE(dtype));
      columns.append(to_numpy(std::move(column.values), dtype, {&rows, 1}));
      continue;
    }
    columns.append(nb::make_tuple(to_numpy(std::move(column.values)), to_numpy_or_none(std::move(column.text_offsets)),
                                  to_numpy_or_none(std::move(column.step_offsets)),
                                  to_numpy_or_none(std::move(column.row_offsets)),
                                  to_numpy_or_none(std::move(column.valid))));
  }
  return nb::make_tuple(columns, to_python(decoded.faults));
}

// Splits each of bytes[bounds[i]:bounds[i + 1]] by itself.
template <class Find>
nb::tuple find_in_blocks(ByteArray bytes, Int64Array bounds, Find find) {
  Spans spans = without_gil([&] {
    Spans found;
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      Bytes block = slice(view(bytes), bounds(i), bounds(i + 1));
      find(view(bytes).first(bounds(i) + block.size()), bounds(i), found);
    }
    return found;
  });
  return nb::make_tuple(to_numpy(std::move(spans.starts)), to_numpy(std::move(spans.ends)), spans.consumed,
                        spans.first_damaged);
}

void bind_tfrecord(nb::module_& m) {
  m.def("crc32c", [](ByteArray bytes, bool portable) { return (portable ? crc32c_portable : crc32c)(view(bytes)); });
  m.def("find_header", [](ByteArray bytes) { return without_gil([&] { return find_header(view(bytes)); }); });
  m.def("find_tfrecords", [](ByteArray bytes, Int64Array bounds, bool final) {
    return find_in_blocks(bytes, bounds,
                          [&](Bytes head, size_t start, Spans& spans) { find_tfrecords(head, start, final, spans); });
  });
  m.def("decode_payloads", [](RecordArrays records, bool all_faults) {
    return to_python(without_gil([&] { return decode_payloads(view(records), all_faults); }));
  });
  m.def("decode_examples", [](RecordArrays records, std::vector<SpecTuple> features, bool sequence, bool strict,
                              bool all_faults, nb::tuple plain) {
    std::vector<FeatureSpec> specs;
    for (auto& feature : features) specs.push_back(as_spec(feature));
    return to_python(without_gil([&] { return decode_examples(view(records), specs, sequence, strict, all_faults); }),
                     plain);
  });
  m.def("survey_examples", [](RecordArrays records, bool sequence, size_t most_keys) {
    Survey survey = without_gil([&] { return survey_examples(view(records), sequence, most_keys); });
    nb::list features;
    for (auto& f : survey.features) {
      std::vector<int64_t> first_rows(f.first_row, f.first_row + 4);
      features.append(nb::make_tuple(to_bytes(f.key), f.in_lists, first_rows, f.min_width, f.max_width));
    }
    return nb::make_tuple(features, to_python(survey.faults), survey.foreign_records);
  });
}

nb::tuple to_python(Encoded&& encoded) {
  return nb::make_tuple(to_numpy(std::move(encoded.bytes)), to_numpy(std::move(encoded.offsets)));
}

void bind_encoders(nb::module_& m) {
  using ColumnTuple = std::tuple<SpecTuple, ByteArray, Int64Array, Int64Array, Int64Array, ByteArray>;
  m.def("encode_examples", [](std::vector<ColumnTuple> features, size_t rows) {
    std::vector<FeatureColumn> columns;
    for (auto& [spec, values, texts, steps, lists, valid] : features) {
      columns.push_back({as_spec(spec), view(values), view(texts), view(steps), view(lists), view(valid)});
    }
    return to_python(without_gil([&] { return encode_examples(columns, rows); }));
  });
  m.def("encode_payloads", [](ByteArray text, Int64Array offsets) {
    return to_python(without_gil([&] { return encode_payloads(view(text), view(offsets)); }));
  });
}

// Python's strings. Those of ASCII are filled without the GIL, which would otherwise bound a loader of long texts.
nb::list make_strings(ByteArray text, Int64Array offsets) {
  std::vector<std::tuple<Bytes, bool, uint8_t*>> strings;
  without_gil([&] {
    for (size_t i = 0; i + 1 < offsets.size(); ++i) {
      Bytes bytes = slice(view(text), offsets(i), offsets(i + 1));
      strings.emplace_back(bytes, !bytes.empty() && is_ascii(bytes), nullptr);
    }
  });
  nb::list out;
  for (auto& [bytes, ascii, room] : strings) {
    PyObject* made =
        ascii ? PyUnicode_New(bytes.size(), 127) : PyUnicode_DecodeUTF8(as_text(bytes).data(), bytes.size(), nullptr);
    if (!made) throw nb::python_error();
    if (ascii) room = PyUnicode_1BYTE_DATA(made);
    out.append(nb::steal(made));
  }
  without_gil([&] {
    for (auto& [bytes, ascii, room] : strings) {
      if (ascii) std::ranges::copy(bytes, room);
    }
  });
  return out;
}

void bind_values(nb::module_& m) {
  m.def("claim", claim);
  m.def("cut_batches", cut_batches);
  m.def("pad_batches", pad_batches);
  m.def("make_strings", make_strings);
  using ChunkTuples = std::vector<std::tuple<int64_t, int64_t, size_t, bool>>;
  m.def("decode_parquet_numbers", [](ByteArray bytes, std::vector<std::tuple<ChunkTuples, size_t, bool>> columns) {
    std::vector<Buffer<uint8_t>> decoded;
    without_gil([&] {
      for (auto& [tuples, value_bytes, optional] : columns) {
        std::vector<parquet::Chunk> chunks;
        for (auto& tuple : tuples) chunks.push_back(as<parquet::Chunk>(tuple));
        decoded.push_back(parquet::decode_numbers(view(bytes), chunks, value_bytes, optional));
      }
    });
    nb::list out;
    for (auto& values : decoded) out.append(to_numpy_or_none(std::move(values)));
    return out;
  });
  m.def("decode_tensors", [](ByteArray text, Int64Array offsets, ByteArray valid,
                             std::tuple<int, size_t, int, size_t> type, size_t most_bytes) {
    return to_python(without_gil(
        [&] { return decode_tensors(view(text), view(offsets), view(valid), as<TensorType>(type), most_bytes); }));
  });
}

// Of an array whose last three axes are an image.
template <class Array>
Target as_target(const Array& out, size_t number, bool flip, bool channels_first) {
  const size_t axis = out.ndim() - 3, a = out.shape(axis), b = out.shape(axis + 1), c = out.shape(axis + 2);
  std::span<uint8_t> pixels(out.data() + number * a * b * c, a * b * c);
  return channels_first ? Target{pixels, {b, c}, a, flip, true} : Target{pixels, {a, b}, c, flip, false};
}

void bind_images(nb::module_& m) {
  m.def("resize_image", [](Image<const uint8_t> pixels, std::tuple<size_t, size_t, size_t, size_t, double, double> box,
                           bool flip, Image<uint8_t> out, bool channels_first, bool portable) {
    nb::gil_scoped_release release;
    resize_image({pixels.data(), pixels.size()}, {pixels.shape(0), pixels.shape(1)}, as<Box>(box),
                 as_target(out, 0, flip, channels_first), portable);
  });
  m.def("jpeg_headers", [](ByteArray text, Int64Array offsets) {
    return to_numpy(without_gil([&] {
      Buffer<int64_t> found;
      for (size_t i = 0; i + 1 < offsets.size(); ++i) {
        jpeg::Header header = jpeg::read_header(slice(view(text), offsets(i), offsets(i + 1)));
        found.push(header.size.height), found.push(header.size.width), found.push(header.has_metadata);
      }
      return found;
    }));
  });
  m.def("decode_jpegs", [](ByteArray text, nb::ndarray<const int64_t, nb::shape<-1, 8>, nb::device::cpu> table,
                           nb::ndarray<uint8_t, nb::ndim<4>, nb::c_contig, nb::device::cpu> out, bool channels_first) {
    return to_numpy(without_gil([&] {
      std::vector<jpeg::Request> requests;
      for (size_t i = 0; i < table.shape(0); ++i) {
        auto at = [&](size_t column) { return static_cast<size_t>(table(i, column)); };
        if (at(7) >= out.shape(0)) throw std::out_of_range("an image has no place");
        Target target = as_target(out, at(7), at(6), channels_first);
        if (target.channels != 1 && target.channels != 3 && target.channels != 4)
          throw std::invalid_argument("an image has 1, 3 or 4 channels");
        requests.push_back({slice(view(text), at(0), at(1)), {at(2), at(3), at(4), at(5)}, target});
      }
      return jpeg::decode(requests);
    }));
  });
}

void bind_csv(nb::module_& m) {
  m.def("find_csv_rows", [](ByteArray bytes, Int64Array bounds, bool final, DialectTuple dialect) {
    return find_in_blocks(bytes, bounds, [&](Bytes head, size_t start, Spans& spans) {
      find_csv_rows(head, start, final, as<Dialect>(dialect), spans);
    });
  });
  m.def("decode_csv", [](RecordArrays records, std::vector<std::tuple<DialectTuple, std::vector<int>, nb::bytes>> files,
                         Int64Array layout_of, std::vector<int> type_codes, SpellingTuple spelling, bool all_faults,
                         nb::tuple plain) {
    std::vector<Layout> layouts;
    for (auto& [dialect, columns, header] : files) {
      layouts.push_back({as<Dialect>(dialect), columns, {header.c_str(), header.size()}});
    }
    std::vector<FieldType> types;
    for (int code : type_codes) types.push_back(static_cast<FieldType>(code));
    Decoded decoded = without_gil(
        [&] { return decode_csv(view(records), layouts, view(layout_of), types, as<Spelling>(spelling), all_faults); });
    return to_python(std::move(decoded), plain);
  });
  m.def("classify_fields", [](ByteArray text, Int64Array offsets, SpellingTuple spelling) {
    return to_numpy(without_gil([&] { return classify_fields(view(text), view(offsets), as<Spelling>(spelling)); }));
  });
  m.def("csv_fields", [](ByteArray record, DialectTuple dialect) -> nb::object {
    try {
      nb::list fields;
      for (auto& field : csv_fields(view(record), as<Dialect>(dialect))) fields.append(to_bytes(field));
      return fields;
    } catch (const Fault&) {
      return nb::none();
    }
  });
}

void bind_lines(nb::module_& m) {
  m.def("find_lines", [](ByteArray bytes, Int64Array bounds, bool final, bool keep_blank) {
    return find_in_blocks(bytes, bounds, [&](Bytes head, size_t start, Spans& spans) {
      find_lines(head, start, final, keep_blank, spans);
    });
  });
  m.def("find_json_values", [](ByteArray bytes, Int64Array bounds, bool final, bool in_array) {
    return find_in_blocks(bytes, bounds, [&](Bytes head, size_t start, Spans& spans) {
      find_json_values(head, start, final, in_array, spans);
    });
  });
  m.def("decode_lines", [](RecordArrays records, bool as_utf8, bool all_faults) {
    return to_python(without_gil([&] { return decode_lines(view(records), as_utf8, all_faults); }));
  });
}

void bind_json(nb::module_& m) {
  m.def("survey_json", [](RecordArrays records, std::tuple<size_t, size_t, size_t> limits) {
    json::Survey survey = without_gil([&] { return json::survey(view(records), as<json::SurveyLimits>(limits)); });
    nb::list places;
    for (auto& [parent, key, rows] : survey.places) {
      places.append(nb::make_tuple(parent, key ? nb::object(to_bytes(*key)) : nb::none(),
                                   std::vector<int64_t>(rows.begin(), rows.end())));
    }
    return nb::make_tuple(places, to_python(survey.faults));
  });
  m.def("decode_json", [](RecordArrays records, std::vector<std::tuple<int, size_t, bool>> columns,
                          std::vector<std::tuple<std::vector<nb::bytes>, int>> paths, bool all_faults) {
    std::vector<json::Wanted> wanted;
    for (auto [type, depth, lenient] : columns) wanted.push_back({static_cast<json::Type>(type), depth, lenient});
    std::vector<json::Route> routes;
    for (auto& [keys, column] : paths) {
      routes.push_back({{}, column});
      for (auto& key : keys) routes.back().keys.emplace_back(key.c_str(), key.size());
    }
    json::Decoded decoded = without_gil([&] { return json::decode(view(records), wanted, routes, all_faults); });
    nb::list out;
    if (!decoded.faults.empty()) decoded.columns.clear();
    for (json::Column& column : decoded.columns) {
      nb::list levels;
      for (auto& [offsets, valid] : column.levels) {
        bool has_nulls = std::find(valid.data(), valid.data() + valid.size(), 0) != valid.data() + valid.size();
        levels.append(
            nb::make_tuple(to_numpy(std::move(offsets)), has_nulls ? to_numpy(std::move(valid)) : nb::none()));
      }
      out.append(nb::make_tuple(to_numpy(std::move(column.values)), levels));
    }
    return nb::make_tuple(out, to_python(decoded.faults), to_python(decoded.notes));
  });
}

void bind_tar(nb::module_& m) {
  m.def("is_tar_header", [](ByteArray bytes) { return tar::is_header(view(bytes)); });
  m.def("pending_tar_size", [](ByteArray bytes) { return tar::pending_size(view(bytes)); });
  m.def("find_tar_samples", [](ByteArray bytes, Int64Array bounds, bool final) {
    return find_in_blocks(
        bytes, bounds, [&](Bytes head, size_t start, Spans& spans) { tar::find_samples(head, start, final, spans); });
  });
  m.def("survey_tar", [](RecordArrays records, std::vector<nb::bytes> extensions, size_t most) {
    std::vector<std::string> known;
    for (auto& extension : extensions) known.emplace_back(extension.c_str(), extension.size());
    tar::Survey survey = without_gil([&] { return tar::survey(view(records), std::move(known), most); });
    nb::list found;
    for (auto& extension : survey.extensions) found.append(to_bytes(extension));
    return nb::make_tuple(found, to_numpy(std::move(survey.keys)), to_numpy(std::move(survey.members)));
  });
  m.def("decode_tar",
        [](RecordArrays records, std::vector<std::tuple<nb::bytes, int>> columns, bool strict, bool all_faults) {
          std::vector<tar::Wanted> wanted;
          for (auto& [name, use] : columns) wanted.push_back({{name.c_str(), name.size()}, static_cast<tar::Use>(use)});
          return to_python(without_gil([&] { return tar::decode(view(records), wanted, strict, all_faults); }));
        });
}

// For each owner that there is, rising, the places that have it.
std::vector<std::pair<int64_t, Buffer<int64_t>>> group_places(Int64s owners) {
  std::vector<size_t> slots;  // by owner: first a count of places, and then the number of its group
  for (int64_t owner : owners) {
    if (owner < 0) throw std::out_of_range("no such owner");
    if (owner >= std::ssize(slots)) slots.resize(owner + 1);
    ++slots[owner];
  }
  std::vector<std::pair<int64_t, Buffer<int64_t>>> groups;
  for (size_t owner = 0; owner < slots.size(); ++owner) {
    if (size_t count = std::exchange(slots[owner], groups.size()))
      groups.emplace_back(owner, Buffer<int64_t>()).second.reserve(count);
  }
  for (size_t place = 0; place < owners.size(); ++place) groups[slots[owners[place]]].second.push(place);
  return groups;
}

void bind_rows(nb::module_& m) {
  m.def("empty", [](size_t size) {
    auto make = [&] { return Buffer<uint8_t>(size); };
    return to_numpy(size < 1 << 20 ? make() : without_gil(make));  // the pool may have to unmap others
  });
  m.def("allow_idle_bytes", allow_idle_bytes, nb::call_guard<nb::gil_scoped_release>());
  m.def("permutation", [](size_t count, std::vector<uint64_t> key) {
    return to_numpy(without_gil([&] { return permutation(count, key); }));
  });
  m.def("deal", [](size_t count, size_t hands, std::vector<uint64_t> key) {
    return to_numpy(without_gil([&] { return deal(count, hands, key); }));
  });
  m.def("hash_buckets", [](ByteArray text, Int64Array offsets, ByteArray prefix, uint64_t buckets) {
    return to_numpy(without_gil([&] { return hash_buckets(view(text), view(offsets), view(prefix), buckets); }));
  });
  m.def("hash_integers", [](Int64Array values, bool is_signed, nb::bytes prefix, uint64_t buckets) {
    Bytes salt = as_bytes({prefix.c_str(), prefix.size()});
    return to_numpy(without_gil([&] { return hash_integers(view(values), is_signed, salt, buckets); }));
  });
  m.def("interleave", [](std::vector<ByteMatrix> matrices, Vector<uint8_t> out) {
    std::vector<Matrix> columns;
    for (auto& matrix : matrices) columns.push_back(as_matrix(matrix));
    without_gil([&] { interleave(columns, view(out)); });
  });
  m.def("gather", [](std::vector<ByteMatrix> matrices, Int64Array picks) {
    auto buffers = without_gil([&] {
      std::vector<Matrix> columns;
      for (auto& matrix : matrices) columns.push_back(as_matrix(matrix));
      return gather(columns, view(picks));
    });
    nb::list out;
    for (size_t i = 0; i < buffers.size(); ++i) out.append(matrices[i].with_rows(std::move(buffers[i]), picks.size()));
    return out;
  });
  m.def("scatter", scatter_columns);
  m.def("group_places", [](Int64Array owners) {
    auto groups = without_gil([&] { return group_places(owners); });
    nb::list out;
    for (auto& [owner, places] : groups) out.append(nb::make_tuple(owner, to_numpy(std::move(places))));
    return out;
  });
  m.def("gather_lists", [](ByteArray items, size_t item_bytes, Int64Array offsets, Int64Array picks) {
    auto lists = without_gil([&] { return gather_lists(view(items), item_bytes, view(offsets), view(picks)); });
    return nb::make_tuple(to_numpy(std::move(lists.first)), to_numpy(std::move(lists.second)));
  });
  m.def("gather_ranges", [](std::vector<ByteArray> arrays, size_t item_bytes, Int64Array starts, Int64Array lengths) {
    std::vector<Bytes> pieces;
    for (auto& array : arrays) pieces.push_back(view(array));
    return to_numpy(without_gil([&] { return gather_ranges(pieces, item_bytes, view(starts), view(lengths)); }));
  });
  m.def("narrow", [](Int64Array values, Vector<uint8_t> out, bool is_signed) {
    return without_gil([&] { return narrow(view(values), view(out), is_signed); });
  });
  m.def("repeat", [](Int64Array values, Int64Array lengths) {
    return to_numpy(without_gil([&] { return repeat(view(values), view(lengths)); }));
  });
  m.def("cross", [](std::vector<std::tuple<bool, ByteArray, Int64Array>> arrays, size_t count, uint64_t buckets) {
    std::vector<CrossedColumn> columns;
    for (auto& [is_text, text, numbers] : arrays) columns.push_back({is_text, view(text), view(numbers)});
    return to_numpy(without_gil([&] { return cross(columns, count, buckets); }));
  });
  m.def("best_fit", [](Int64Array lengths, Int64Array bounds, int64_t capacity) {
    return to_numpy(without_gil([&] { return best_fit(view(lengths), view(bounds), capacity); }));
  });
  m.def("pad_lists", [](ByteArray items, Int64Array offsets, Int64Array widths, ByteArray fill) {
    return to_numpy(without_gil([&] { return pad_lists(view(items), view(offsets), view(widths), view(fill)); }));
  });
  m.def("lists_are_sorted", [](Int64Array indices, Int64Array offsets, int64_t size) {
    return without_gil([&] { return lists_are_sorted(view(indices), view(offsets), size); });
  });
}

using KeyArrays = std::tuple<std::vector<std::tuple<ByteArray, Int64Array, size_t>>, ByteArray, size_t>;

Keys as_keys(const KeyArrays& arrays) {
  auto& [columns, usable, rows] = arrays;
  Keys keys{{}, view(usable), rows};
  for (auto& [values, offsets, width] : columns) keys.columns.push_back({view(values), view(offsets), width});
  return keys;
}

void bind_keys(nb::module_& m) {
  m.def("index_keys", [](KeyArrays keys) {
    auto [slots, repeated] = without_gil([&] { return index_keys(as_keys(keys)); });
    return nb::make_tuple(to_numpy(std::move(slots)), repeated);
  });
  m.def("find_keys", [](Vector<const uint32_t> slots, KeyArrays held, KeyArrays wanted) {
    return to_numpy(without_gil([&] { return find_keys(view(slots), as_keys(held), as_keys(wanted)); }));
  });
}

void bind_file_system(nb::module_& m) {
  m.def("exchange_paths",
        [](nb::bytes first, nb::bytes second) { return exchange_paths(first.c_str(), second.c_str()); });
  m.def("file_sizes", [](nb::bytes root, ByteArray text, Int64Array offsets) {
    std::string folder(root.c_str(), root.size());
    return to_numpy(without_gil([&] { return file_sizes(folder, view(text), view(offsets)); }));
  });
  m.def("read_whole_files",
        [](nb::bytes root, ByteArray text, Int64Array offsets, Int64Array sizes, Vector<uint8_t> out) {
          std::string folder(root.c_str(), root.size());
          return to_numpy(
              without_gil([&] { return read_whole_files(folder, view(text), view(offsets), view(sizes), view(out)); }));
        });
  m.def("read_ranges", [](nb::bytes path, Int64Array offsets, Int64Array sizes, Vector<uint8_t> out) {
    std::string name(path.c_str(), path.size());
    FileRead read = without_gil([&] { return read_ranges(name, view(offsets), view(sizes), view(out)); });
    return nb::make_tuple(read.error, read.size, read.modified_ns, read.bytes_read);
  });
}

}  // namespace

NB_MODULE(_native, m) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::set_leak_warnings(false);
  bind_tfrecord(m);
  bind_csv(m);
  bind_lines(m);
  bind_json(m);
  bind_tar(m);
  bind_rows(m);
  bind_keys(m);
  bind_encoders(m);
  bind_values(m);
  bind_images(m);
  bind_file_system(m);
}
