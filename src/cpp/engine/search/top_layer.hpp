// The S-cells of the highest stage, whose outputs are similarities (eqs. 8 and 13).
#pragma once

#include <cmath>

#include "engine/network/cell_planes.hpp"

namespace ivnet {

class TopLayer {
 public:
  // Column j is row permutation[j] of `sums`, or row j if `permutation` is empty.
  TopLayer(Executor& executor, Window window, Matrix<const float> sums,
           std::span<const Index> permutation = {})
      : window_(std::move(window)),
        connections_(pack_connections(executor, window_, sums, permutation)) {
    for (Index column = 0; column < sums.rows; ++column) {
      inverse_norms_.push_back(safe_reciprocal(
          window_.compute_norm(sums[permutation.empty() ? column : permutation[column]])));
    }
  }

  const Window& window() const { return window_; }
  const PackedMatrix& connections() const { return connections_; }
  float inverse_norm(Index column) const { return inverse_norms_[column]; }

  // The similarity of each of window().get_rows(layers) to every reference, stored in `workspace`.
  float* forward(Matrix<const float> layers, MatmulWorkspace& workspace) const {
    const auto windows = window_.get_rows(layers);
    const auto norms = window_.compute_squared_norms(layers);
    const Index count = connections_.columns();
    float* products = workspace.load(windows, connections_, window_.runs()).multiply(0, count);
    for (Index row = 0; row < std::ssize(windows); ++row) {
      const float inverse_v = safe_reciprocal(std::sqrt(norms[row]));
      float* s = products + row * workspace.stride();
      for (Index k = 0; k < count; ++k) s[k] = s[k] * inverse_norms_[k] * inverse_v;
    }
    return products;
  }

 private:
  Window window_;
  PackedMatrix connections_;
  std::vector<float> inverse_norms_;
};

// Writes output_width × output_width × references similarities for each row of `layers`.
inline void compute_similarity_maps(Executor& executor, const Window& window,
                                    Matrix<const float> sums, Matrix<const float> layers,
                                    Matrix<float> out) {
  require(layers.columns == window.layer_size(), "the samples do not match the window");
  const TopLayer top(executor, window, sums);
  const Index width = window.output_width();
  executor.for_each(
      layers.rows, [] { return MatmulWorkspace(); },
      [&](Index layer, MatmulWorkspace& workspace) {
        const float* s = top.forward(layers.slice(layer, layer + 1), workspace);
        const auto positions = window.positions();
        for (Index cell = 0; cell < width * width; ++cell) {
          const Index row =
              std::ranges::find(positions, window.offset(cell / width, cell % width)) -
              positions.begin();
          std::copy_n(s + row * workspace.stride(), sums.rows, out[layer] + cell * sums.rows);
        }
      });
}

}  // namespace ivnet
