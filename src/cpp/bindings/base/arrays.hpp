// Converts between NumPy arrays and the engine's views, and calls the engine without the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "engine/base/executor.hpp"

namespace ivnet::bindings {

namespace py = pybind11;
using namespace py::literals;

// A contiguous, aligned array. pybind11 converts arguments of any other layout or type.
template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast |
                                 int{py::detail::npy_api::NPY_ARRAY_ALIGNED_}>;

inline bool fits_float32(const py::array& array) {
  return array.itemsize() <= 2 || py::isinstance<py::array_t<float>>(array);
}

template <class T>
Matrix<const T> as_matrix(const Array<T>& array) {
  require(array.ndim() == 2, "expected a 2-D array");
  return {array.data(), array.shape(0), array.shape(1)};
}

// Views a 2-D array, or a 3-D array with its last two axes merged.
inline Matrix<const float> as_rows(const Array<float>& array) {
  if (array.ndim() != 3) return as_matrix(array);
  return {array.data(), array.shape(0), array.shape(1) * array.shape(2)};
}

template <class T>
std::span<const T> as_span(const Array<T>& array) {
  require(array.ndim() == 1, "expected a 1-D array");
  return {array.data(), static_cast<std::size_t>(array.size())};
}

// Validates the start offsets of consecutive segments of `total` items, followed by `total`.
inline std::span<const Index> as_offsets(const Array<Index>& array, Index total) {
  const auto offsets = as_span(array);
  require(!offsets.empty() && offsets[0] == 0 && offsets.back() == total &&
              std::ranges::is_sorted(offsets),
          "offsets must ascend from 0 to the length of their array");
  return offsets;
}

// A new array, and the engine's view of it with all axes after the first merged.
template <class T>
struct Output {
  explicit Output(const std::vector<py::ssize_t>& shape) : array(shape) {
    view = {array.mutable_data(), shape[0], shape[0] ? array.size() / shape[0] : 0};
  }
  Array<T> array;
  Matrix<T> view;
};

template <class Values>
auto to_array(const Values& values) {
  return Array<typename Values::value_type>(std::ssize(values), values.data());
}

inline Array<float> to_array(Matrix<const float> matrix) {
  return Array<float>({matrix.rows, matrix.columns}, matrix.data);
}

template <class T>
std::vector<T> to_vector(const Array<T>& array) {
  const auto values = as_span(array);
  return {values.begin(), values.end()};
}

// Wraps an object that changes while the GIL is released. Only one call may borrow it at a time.
template <class T>
class Exclusive {
 public:
  explicit Exclusive(T value) : value_(std::move(value)) {}

  // The GIL guards `busy_`: borrow and return the object while holding it.
  auto borrow() {
    require(!busy_, "this object is in use by another thread");
    busy_ = true;
    const auto release = [this](T*) { busy_ = false; };
    return std::unique_ptr<T, decltype(release)>(&value_, release);
  }

 private:
  T value_;
  bool busy_ = false;
};

inline void check_signals() {
  py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

// Reserves a call's threads, so that concurrent calls share the cores. The GIL guards the count.
class ThreadReservation {
 public:
  explicit ThreadReservation(int requested) {
    static const int cores = omp_get_num_procs();
    size_ = reserved_ == 0 ? requested : std::min(requested, cores - reserved_);
    size_ = std::clamp(size_, 1, Executor::kMaxThreads);
    reserved_ += size_;
  }
  ThreadReservation(const ThreadReservation&) = delete;
  ~ThreadReservation() { reserved_ -= size_; }

  int size() const { return size_; }

 private:
  static inline int reserved_ = 0;
  int size_;
};

// Returns work(executor). Ctrl-C interrupts it.
template <class Work>
auto run_nogil(int threads, Work work) {
  const ThreadReservation reservation(threads);
  py::gil_scoped_release no_gil;
  Executor executor(reservation.size(), check_signals);
  return work(executor);
}

// Returns a new array, which write(executor, its view) fills without the GIL.
template <class Write>
Array<float> compute_array(const std::vector<py::ssize_t>& shape, int threads, Write write) {
  Output<float> out(shape);
  run_nogil(threads, [&](Executor& executor) { write(executor, out.view); });
  return out.array;
}

}  // namespace ivnet::bindings
