// The variable connections of a layer's cell-planes. The top layer's are the reference vectors.
#pragma once

#include "engine/base/dispatch.hpp"
#include "engine/base/matmul.hpp"
#include "engine/network/window.hpp"

namespace ivnet {

// The excitatory connections a = c · X (eqs. 10 and 21). Column j comes from row permutation[j].
inline PackedMatrix pack_connections(Executor& executor, const Window& window,
                                     Matrix<const float> sums,
                                     std::span<const Index> permutation = {},
                                     Precision precision = Precision::kFloat) {
  require(sums.columns == window.dim(), "the learned vectors' length does not match the window");
  const auto get_row = [&](Index j) { return sums[permutation.empty() ? j : permutation[j]]; };
  return PackedMatrix::from_columns(executor, window.dim(), sums.rows, get_row, window.c(),
                                    precision);
}

class CellPlanes {
 public:
  // `sums` holds each plane's X, the sum of the inputs to its seed cells (eq. 2). Quantized planes
  // cannot be reinforced.
  CellPlanes(Executor& executor, Window window, Matrix<const float> sums,
             Precision precision = Precision::kFloat)
      : window_(std::move(window)),
        connections_(pack_connections(executor, window_, sums, {}, precision)),
        sums_(sums.data, sums[sums.rows]),
        inverse_norms_(round_up(sums.rows, kMaxLanes), 0) {
    const float* scales = connections_.view().scales;
    for (Index plane = 0; plane < size(); ++plane) {
      inverse_norms_[plane] =
          safe_reciprocal(window_.compute_norm(sums[plane])) * (scales ? scales[plane] : 1);
    }
  }

  const Window& window() const { return window_; }
  Index size() const { return connections_.columns(); }
  const PackedMatrix& connections() const { return connections_; }
  Matrix<const float> sums() const { return {sums_.data(), size(), window_.dim()}; }
  // 1 / b (eqs. 11 and 22) for each plane, times any quantization scale. Zero-padded to kMaxLanes.
  const float* inverse_norms() const { return inverse_norms_.data(); }

  // Appends a plane with no connections and returns its index.
  Index add_plane() {
    const Index plane = size();
    sums_.resize((plane + 1) * window_.dim(), 0);
    inverse_norms_.resize(round_up(plane + 1, kMaxLanes), 0);
    connections_.resize(plane + 1);
    return plane;
  }

  // Eqs. 10 and 21, for the seed cell whose window starts at `origin`.
  void reinforce(Index plane, const float* origin) {
    float* sum = &sums_[plane * window_.dim()];
    float* column = connections_.column(plane);
    for (const Run& run : window_.runs()) {
      std::int32_t* active = ensure_capacity(active_, run.length + kMaxLanes);
      float* values = ensure_capacity(active_values_, run.length + kMaxLanes);
      const Index count = kernels().select_nonzero(origin + run.input, run.length, active, values);
      for (Index entry = 0; entry < count; ++entry) {
        const Index index = run.weight + active[entry];
        sum[index] += values[entry];
        column[index * connections_.width()] = window_.c()[index] * sum[index];
      }
    }
    inverse_norms_[plane] = safe_reciprocal(window_.compute_norm(sum));
  }

 private:
  Window window_;
  PackedMatrix connections_;
  Buffer<float> sums_, inverse_norms_, active_values_;
  Buffer<std::int32_t> active_;
};

}  // namespace ivnet
