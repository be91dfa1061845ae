// Arrays in and out of native code, by NumPy's own interface: the general protocols take microseconds under the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include "gather.h"

namespace nb = nanobind;

namespace feedframe {

inline nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

inline PyArrayObject* as_array(nb::handle object) {
  if (!PyArray_Check(object.ptr())) throw nb::type_error("expected a NumPy array");
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

template <class T>
constexpr int type_number() {
  constexpr int kSigned[] = {NPY_INT8, NPY_INT16, NPY_INT32, NPY_INT64};
  constexpr int kUnsigned[] = {NPY_UINT8, NPY_UINT16, NPY_UINT32, NPY_UINT64};
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? NPY_FLOAT32 : NPY_FLOAT64;
  return (std::is_signed_v<T> ? kSigned : kUnsigned)[std::countr_zero(sizeof(T))];
}

// Contiguous and writable, over memory that `owner` keeps alive.
inline nb::object array_over(void* data, PyArray_Descr* dtype, std::span<const npy_intp> shape, nb::handle owner) {
  Py_INCREF(dtype);
  nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, dtype, shape.size(), shape.data(), nullptr, data,
                                                  NPY_ARRAY_WRITEABLE, nullptr));
  if (PyArray_SetBaseObject(as_array(array), owner.inc_ref().ptr())) throw nb::python_error();
  return array;
}

template <class T>
nb::object to_numpy(Buffer<T>&& buffer, PyArray_Descr* dtype, std::span<const npy_intp> shape) {
  T* data = buffer.release();
  auto free = [](PyObject* capsule) { deallocate(PyCapsule_GetPointer(capsule, nullptr)); };
  return array_over(data, dtype, shape, checked(PyCapsule_New(data, nullptr, free)));
}

template <class T>
nb::object to_numpy(Buffer<T>&& buffer) {
  static PyArray_Descr* const dtype = PyArray_DescrFromType(type_number<T>());
  const npy_intp size = buffer.size();
  return to_numpy(std::move(buffer), dtype, {&size, 1});
}

// The shape of an array that has these leading axes in place of the first of `like`.
class Shape {
 public:
  Shape(std::initializer_list<npy_intp> leading, PyArrayObject* like) {
    if (PyArray_NDIM(like) == 0) throw std::invalid_argument("a column has at least one axis");
    end_ = std::copy_n(PyArray_DIMS(like) + 1, PyArray_NDIM(like) - 1, std::ranges::copy(leading, sizes_).out);
  }
  Shape(const Shape&) = delete;
  operator std::span<const npy_intp>() const { return {sizes_, end_}; }

 private:
  npy_intp sizes_[NPY_MAXDIMS + 1], *end_;
};

inline size_t row_bytes(PyArrayObject* array) {
  size_t bytes = PyArray_ITEMSIZE(array);
  for (int axis = 1; axis < PyArray_NDIM(array); ++axis) bytes *= PyArray_DIM(array, axis);
  return bytes;
}

// An argument that is a contiguous array of one axis. If it is only read, anything is taken that can be made one.
template <class T>
struct Vector : std::span<T> {
  nb::object owner;

  T& operator()(size_t i) const { return this->data()[i]; }
};

// An argument that is read as rows of bytes: any array without objects. It is copied if a row is not in one piece.
struct ByteMatrix {
  Matrix rows;
  nb::object owner;

  // Rows that were copied from this, as an array of its kind.
  nb::object with_rows(Buffer<uint8_t>&& bytes, npy_intp count) const {
    return to_numpy(std::move(bytes), PyArray_DESCR(as_array(owner)), Shape({count}, as_array(owner)));
  }
};

inline bool has_whole_rows(PyArrayObject* array) {
  npy_intp step = PyArray_ITEMSIZE(array);
  for (int axis = PyArray_NDIM(array) - 1; axis > 0; step *= PyArray_DIM(array, axis--)) {
    if (PyArray_DIM(array, axis) > 1 && PyArray_STRIDE(array, axis) != step) return false;
  }
  return true;
}

}  // namespace feedframe

template <>
struct nb::detail::type_caster<feedframe::ByteMatrix> {
  NB_TYPE_CASTER(feedframe::ByteMatrix, const_name("numpy.ndarray"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    auto* array = reinterpret_cast<PyArrayObject*>(source.ptr());
    if (!PyArray_Check(source.ptr()) || !PyArray_NDIM(array) || PyDataType_REFCHK(PyArray_DESCR(array))) return false;
    value.owner = feedframe::has_whole_rows(array) ? borrow(source) : steal(PyArray_NewCopy(array, NPY_CORDER));
    if (!value.owner) return PyErr_Clear(), false;
    array = reinterpret_cast<PyArrayObject*>(value.owner.ptr());
    value.rows = {static_cast<const uint8_t*>(PyArray_DATA(array)), size_t(PyArray_DIM(array, 0)),
                  feedframe::row_bytes(array), PyArray_STRIDE(array, 0)};
    return true;
  }
};

template <class T>
struct nb::detail::type_caster<feedframe::Vector<T>> {
  NB_TYPE_CASTER(feedframe::Vector<T>, const_name("numpy.ndarray"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    constexpr int kType = feedframe::type_number<T>();
    auto* array = reinterpret_cast<PyArrayObject*>(source.ptr());
    if (PyArray_Check(source.ptr()) && PyArray_TYPE(array) == kType && PyArray_NDIM(array) == 1 &&
        PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISNOTSWAPPED(array) &&
        (std::is_const_v<T> || PyArray_ISWRITEABLE(array))) {
      value.owner = borrow(source);
    } else if constexpr (std::is_const_v<T>) {
      object items = PyBytes_Check(source.ptr()) ? steal(PyMemoryView_FromObject(source.ptr())) : borrow(source);
      constexpr int kFlags = NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST;
      value.owner = steal(items ? PyArray_FROMANY(items.ptr(), kType, 1, 1, kFlags) : nullptr);
      if (!value.owner) return PyErr_Clear(), false;
      array = reinterpret_cast<PyArrayObject*>(value.owner.ptr());
    } else {
      return false;
    }
    static_cast<std::span<T>&>(value) = {static_cast<T*>(PyArray_DATA(array)), size_t(PyArray_DIM(array, 0))};
    return true;
  }
};
