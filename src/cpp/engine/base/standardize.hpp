// Standardizes input vectors in double precision, then rounds them to float32.
#pragma once

#include <cmath>

#include "engine/base/executor.hpp"

namespace ivnet {

// Writes (value - center) / scale, with rows of norm 1 if `unit_norm`. Throws on NaN and infinity.
template <class T>
void standardize_rows(Executor& executor, Matrix<const T> values, std::span<const double> center,
                      std::span<const double> scale, bool unit_norm, Matrix<float> out) {
  // Larger norms are clipped to this, so that float32 sums of squares cannot overflow.
  constexpr double kMaxNorm = 1e12;
  constexpr Index kValuesPerTask = 1 << 16;
  const Index dim = values.columns;
  require(dim > 0 && std::ssize(center) == dim && std::ssize(scale) == dim,
          "`center` and `scale` must have one value for each column");
  std::vector<double> inverse(dim);
  std::ranges::transform(scale, inverse.begin(), [](double value) { return 1 / value; });
  const auto convert_row = [&](Index row) {
    const T* source = values[row];
    double squares = 0, zero_if_finite = 0;
#pragma omp simd reduction(+ : squares, zero_if_finite)
    for (Index i = 0; i < dim; ++i) {
      const double value = (source[i] - center[i]) * inverse[i];
      squares += value * value;
      zero_if_finite += source[i] * 0.;
      out[row][i] = static_cast<float>(value);
    }
    require(zero_if_finite == 0, "Input X contains NaN or infinity.");
    require(std::isfinite(squares), "Input X contains a value too large for the fitted scale.");
    if (squares == 0 || (!unit_norm && squares < kMaxNorm * kMaxNorm)) return;
    const double factor = (unit_norm ? 1 : kMaxNorm) / std::sqrt(squares);
    for (Index i = 0; i < dim; ++i) {
      out[row][i] = static_cast<float>((source[i] - center[i]) * inverse[i] * factor);
    }
  };
  const Index step = ceil_div(kValuesPerTask, dim);
  executor.for_each(ceil_div(values.rows, step), [&](Index task) {
    for (Index row = task * step; row < std::min(values.rows, (task + 1) * step); ++row)
      convert_row(row);
  });
}

}  // namespace ivnet
