// Products of a sparse vector with the rows of a dense matrix, for an output layer and its
// gradient.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

// The vectors of one row that stay in registers.
constexpr int kRowVectors = 12;

// Calls body(first column, Constant<vectors>) for each register tile of a row.
template <class Body>
IVNET_INLINE void for_each_row_tile(Index width, Body body) {
  for (Index column = 0; column < width; column += kRowVectors * kLanes) {
    with_constant<kRowVectors>((width - column) / kLanes,
                               [&](auto vectors) IVNET_INLINED { body(column, vectors); });
  }
}

void add_weighted_rows(SparseVector x, const float* matrix, Index width, float* out) {
  for_each_row_tile(width, [&](Index column, auto vectors) IVNET_INLINED {
    Floats sums[vectors.value];
    IVNET_UNROLL for (int v = 0; v < vectors.value; ++v) sums[v] = load(out + column + v * kLanes);
    for (Index entry = 0; entry < x.count; ++entry) {
      const float* row = matrix + x.indices[entry] * width + column;
      const Floats value = splat(x.values[entry]);
      IVNET_UNROLL for (int v = 0; v < vectors.value; ++v) sums[v] +=
          value * load(row + v * kLanes);
    }
    IVNET_UNROLL for (int v = 0; v < vectors.value; ++v) store(out + column + v * kLanes, sums[v]);
  });
}

void add_outer_product(SparseVector x, const float* y, Index width, float* matrix) {
  for_each_row_tile(width, [&](Index column, auto vectors) IVNET_INLINED {
    Floats factors[vectors.value];
    IVNET_UNROLL for (int v = 0; v < vectors.value; ++v) factors[v] = load(y + column + v * kLanes);
    for (Index entry = 0; entry < x.count; ++entry) {
      float* row = matrix + x.indices[entry] * width + column;
      const Floats value = splat(x.values[entry]);
      IVNET_UNROLL for (int v = 0; v < vectors.value; ++v) {
        store(row + v * kLanes, load(row + v * kLanes) + value * factors[v]);
      }
    }
  });
}

// Kingma and Ba (2015). It also clears the gradients.
void apply_adam_step(const AdamArgs& shared_args) {
  const AdamArgs args = shared_args;  // A local copy, which stores cannot alias.
  for (Index i = 0; i < args.count; i += kLanes) {
    // The offset keeps the moments of an inactive weight from decaying to slow denormals.
    const Floats gradient = load(args.gradients + i) + 1e-15f;
    const Floats mean = gradient + kAdamMeanDecay * (load(args.means + i) - gradient);
    const Floats square = gradient * gradient;
    const Floats variance = square + kAdamVarianceDecay * (load(args.variances + i) - square);
    store(args.weights + i,
          load(args.weights + i) - args.rate * mean / (sqrt(variance) + args.epsilon));
    store(args.means + i, mean);
    store(args.variances + i, variance);
    store(args.gradients + i, Floats{});
  }
}

}  // namespace
}  // namespace ivnet
