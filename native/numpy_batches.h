// Joining a chunk's arrays, and cutting them into batches: what Python would do for each column, under the GIL.
#pragma once

#include "numpy_arrays.h"

namespace feedframe {

// Row i of pieces[p] goes to places[p][i], in each column that is an array of one dtype in all the pieces.
inline nb::dict scatter_columns(std::vector<nb::dict> pieces, std::vector<Vector<const int64_t>> places) {
  struct Joined {
    nb::handle name;
    std::vector<ByteMatrix> parts;
    Buffer<uint8_t> bytes = {};
  };
  std::vector<Joined> columns;
  for (auto [name, first] : pieces.at(0)) {
    std::vector<ByteMatrix> parts;
    for (nb::dict& piece : pieces) {
      nb::object part = piece[name];
      if (!PyArray_Check(part.ptr()) || !PyArray_EquivArrTypes(as_array(part), as_array(first))) break;
      parts.push_back(nb::cast<ByteMatrix>(part));
    }
    if (parts.size() == pieces.size()) columns.push_back({name, std::move(parts)});
  }
  size_t rows = 0;
  {
    nb::gil_scoped_release release;
    const std::vector<Int64s> spans(places.begin(), places.end());
    for (Int64s span : spans) rows += span.size();
    for (Joined& column : columns) {
      std::vector<Matrix> matrices;
      for (ByteMatrix& part : column.parts) matrices.push_back(part.rows);
      column.bytes = scatter(matrices, spans);
    }
  }
  nb::dict joined;
  for (auto& [name, parts, bytes] : columns) joined[name] = parts[0].with_rows(std::move(bytes), rows);
  return joined;
}

// The array, if it is writable, contiguous and does not start where one in `taken` does; otherwise a copy.
inline nb::object claim(nb::dict taken, nb::object object) {
  PyArrayObject* array = as_array(object);
  if (PyArray_ISWRITEABLE(array) && PyArray_IS_C_CONTIGUOUS(array)) {
    const size_t before = taken.size();
    nb::object address = checked(PyLong_FromVoidPtr(PyArray_DATA(array)));
    if (!PyDict_SetDefault(taken.ptr(), address.ptr(), object.ptr())) throw nb::python_error();
    if (taken.size() > before) return object;
  }
  return checked(PyArray_NewCopy(array, NPY_CORDER));
}

// array[start:end]
inline nb::object rows_of(nb::handle object, int64_t start, int64_t end) {
  PyArrayObject* array = as_array(object);
  if (!PyArray_CheckExact(object.ptr()) || !PyArray_ISCARRAY(array) || PyArray_NDIM(array) == 0)
    return checked(PySequence_GetSlice(object.ptr(), start, end));
  if (start < 0 || end < start || end > PyArray_DIM(array, 0))
    throw std::out_of_range("a batch lies outside its chunk");
  return array_over(PyArray_BYTES(array) + start * row_bytes(array), PyArray_DESCR(array), Shape({end - start}, array),
                    object);
}

// A dict for each batch. A column is an array, which is cut at the bounds, or a list that has each batch's value.
inline nb::list cut_batches(nb::dict columns, Vector<const int64_t> bounds) {
  nb::list batches;
  for (size_t i = 0; i + 1 < bounds.size(); ++i) {
    nb::object batch = checked(PyDict_Copy(columns.ptr()));  // quicker than growing one
    for (auto [name, column] : columns) {
      nb::object value = PyList_Check(column.ptr()) ? column[i] : rows_of(column, bounds(i), bounds(i + 1));
      if (PyDict_SetItem(batch.ptr(), name.ptr(), value.ptr())) throw nb::python_error();
    }
    batches.append(batch);
  }
  return batches;
}

// For each batch, its lists filled to its longest, rounded up to a multiple; and the lengths of all the lists.
// `items` is contiguous and holds no objects, and `fill` is one item.
inline nb::tuple pad_batches(nb::handle items, Vector<const int64_t> offsets, Vector<const int64_t> bounds,
                             Vector<const uint8_t> fill, int64_t multiple, bool on_left) {
  PyArrayObject* array = as_array(items);
  if (!PyArray_IS_C_CONTIGUOUS(array) || PyDataType_REFCHK(PyArray_DESCR(array)) || fill.size() != row_bytes(array) ||
      multiple < 1 || bounds.empty() || bounds.front() != 0 || !std::ranges::is_sorted(bounds) ||
      bounds.back() + 1 != std::ssize(offsets))
    throw std::invalid_argument("these lists cannot be padded");
  const Bytes bytes(static_cast<const uint8_t*>(PyArray_DATA(array)), PyArray_NBYTES(array));
  Buffer<int64_t> lengths;
  std::vector<int64_t> batch_widths;
  Buffer<uint8_t> padded = [&] {
    nb::gil_scoped_release release;
    std::vector<int64_t> starts(offsets.begin(), offsets.end()), widths;
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      int64_t longest = 0;
      for (int64_t row = bounds(i); row < bounds(i + 1); ++row) {
        lengths.push(offsets(row + 1) - offsets(row));
        longest = std::max(longest, lengths[row]);
      }
      batch_widths.push_back(longest + (multiple - longest % multiple) % multiple);
      widths.resize(bounds(i + 1), batch_widths.back());
    }
    if (on_left) {  // each list's padding then follows the list before it, and the first's an empty one
      starts.insert(starts.begin(), offsets(0)), widths.push_back(0);
      for (size_t row = 0; row < lengths.size(); ++row) widths[row] -= lengths[row], widths[row + 1] += lengths[row];
    }
    return pad_lists(bytes, starts, widths, fill);
  }();
  uint8_t* next = padded.reserve(0) - padded.size();
  nb::object owner = to_numpy(std::move(padded));
  nb::list batches;
  for (size_t i = 0; i < batch_widths.size(); ++i) {
    const npy_intp rows = bounds(i + 1) - bounds(i);
    batches.append(array_over(next, PyArray_DESCR(array), Shape({rows, batch_widths[i]}, array), owner));
    next += rows * batch_widths[i] * fill.size();
  }
  return nb::make_tuple(batches, to_numpy(std::move(lengths)));
}

}  // namespace feedframe
