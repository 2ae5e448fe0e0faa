#include "engine/base/matmul.hpp"

#include "bindings/base/arrays.hpp"
#include "engine/base/dispatch.hpp"
#include "engine/base/standardize.hpp"

namespace ivnet::bindings {
namespace {

template <class T>
Array<float> standardize_array(const Array<T>& values, const Array<double>& center,
                               const Array<double>& scale, bool unit_norm, int threads) {
  const auto rows = as_matrix(values);
  return compute_array({rows.rows, rows.columns}, threads, [&](Executor& executor, auto out) {
    standardize_rows(executor, rows, as_span(center), as_span(scale), unit_norm, out);
  });
}

// Any 2-D float32 array, whatever its strides.
using Strided =
    py::array_t<float, py::array::forcecast | int{py::detail::npy_api::NPY_ARRAY_ALIGNED_}>;

StridedMatrix as_strided(const Strided& array) {
  require(array.ndim() == 2, "expected a 2-D array");
  constexpr Index kSize = sizeof(float);
  return {array.data(), array.shape(0), array.shape(1), array.strides(0) / kSize,
          array.strides(1) / kSize};
}

PackedMatrix pack_matrix(const Strided& right, int threads, bool quantized, bool signed_inputs) {
  const Precision int8 = signed_inputs ? Precision::kInt8Signed : Precision::kInt8;
  return run_nogil(threads, [&](Executor& executor) {
    return PackedMatrix::from_rows(executor, as_strided(right),
                                   quantized ? int8 : Precision::kFloat);
  });
}

Array<float> multiply_arrays(const PackedMatrix& right, const Strided& left, int threads) {
  const StridedMatrix rows = as_strided(left);
  return compute_array({rows.rows, right.columns()}, threads,
                       [&](Executor& executor, auto out) { multiply(executor, rows, right, out); });
}

void copy_rows(const Strided& source, py::array_t<float, py::array::c_style> destination,
               int threads) {
  const StridedMatrix rows = as_strided(source);
  require(destination.ndim() == 2 && destination.shape(0) == rows.rows &&
              destination.shape(1) == rows.columns,
          "the shapes of `rows` and `out` differ");
  float* const out = destination.mutable_data();
  run_nogil(threads, [&](Executor& executor) {
    executor.for_each_range(rows.rows, 64, [&](Index first, Index end) {
      rows.copy_block(first, end, 0, rows.columns, out + first * rows.columns, rows.columns);
    });
  });
}

// Returns the rows scaled to norm 1, and map_norm(row, its norm) for each.
template <class MapNorm>
py::tuple normalize_rows(Matrix<const float> rows, MapNorm map_norm) {
  Output<float> normalized({rows.rows, rows.columns}), values({rows.rows, 1});
  for (Index row = 0; row < rows.rows; ++row) {
    const float norm = compute_l2_norm(rows[row], rows.columns), scale = safe_reciprocal(norm);
    *values.view[row] = map_norm(rows[row], norm);
    std::transform(rows[row], rows[row + 1], normalized.view[row],
                   [=](float value) { return value * scale; });
  }
  return py::make_tuple(normalized.array, values.array);
}

py::tuple split_norms(const Array<float>& vectors) {
  return normalize_rows(as_matrix(vectors), [](const float*, float norm) { return norm; });
}

// The second result is (norm from column `first` on / mean_norm)², with the ratio clipped.
py::tuple normalize_embeddings(const Array<float>& embeddings, Index first, float mean_norm,
                               float min_ratio, float max_ratio, float blank_ratio) {
  const auto rows = as_matrix(embeddings);
  require(first >= 0 && first <= rows.columns,
          "`first` must be between 0 and the embeddings' length");
  return normalize_rows(rows, [&](const float* embedding, float norm) {
    if (first) norm = compute_l2_norm(embedding + first, rows.columns - first);
    const float ratio =
        norm == 0 ? blank_ratio : std::min(std::max(norm / mean_norm, min_ratio), max_ratio);
    return ratio * ratio;
  });
}

}  // namespace

void bind_matmul(py::module_& module) {
  py::class_<PackedMatrix>(module, "PackedMatrix")
      .def(py::init(&pack_matrix), "right"_a, "threads"_a, "rounded"_a = false,
           "signed_inputs"_a = true)
      .def("multiply", multiply_arrays, "left"_a, "threads"_a);
  module.def("compute_directions", normalize_embeddings, "embeddings"_a, "first"_a, "mean_norm"_a,
             "min_ratio"_a, "max_ratio"_a, "blank_ratio"_a);
  module.def("copy_rows", copy_rows, "rows"_a, "out"_a.noconvert(), "threads"_a);
  module.def("split_lengths", split_norms, "vectors"_a);
  module.def(
      "standardize_rows",
      [](const py::array& values, const Array<double>& center, const Array<double>& scale,
         bool unit_norm, int threads) {
        return fits_float32(values)
                   ? standardize_array<float>(values, center, scale, unit_norm, threads)
                   : standardize_array<double>(values, center, scale, unit_norm, threads);
      },
      "values"_a, "center"_a, "scale"_a, "unit_norm"_a, "threads"_a);
}

}  // namespace ivnet::bindings
