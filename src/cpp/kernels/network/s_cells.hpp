// S-cells and their V-cells (eqs. 17 and 18), in tiles of 2 × 2 cells with planes in the lanes.
#pragma once

#include "kernels/base/matmul.hpp"

namespace ivnet {
namespace {

// Eq. 18's square root. Outputs up to `threshold` become 0, or eq. 17 would amplify rounding noise.
void compute_v_cells(float* energies, Index count, float threshold) {
  for_each_vector(count, [&](Index i, auto read) {
    const Floats v = sqrt(read(energies));
    store_first(energies + i, v > threshold ? v : Floats{}, count - i);
  });
}

// Calls emit(cell index in the tile, first plane, responses before φ) for each vector of the tile
// at (y, x). Returns false, without any call, if all of the tile's inputs are zero.
template <class Sums, class Emit>
IVNET_INLINE bool compute_s_tile(const SCellArgs& args, int y, int x, Emit emit) {
  const float* v = args.v + y * args.width + x;
  if (v[0] + v[1] + v[args.width] + v[args.width + 1] == 0) return false;
  const float* windows[kTileRows];
  float inhibition[kTileRows], gains[kTileRows];
  IVNET_UNROLL for (int cell = 0; cell < kTileRows; ++cell) {
    windows[cell] =
        args.in + (y + cell / 2) * args.in_row_stride + (x + cell % 2) * args.in_cell_stride;
    const float norm = v[cell / 2 * args.width + cell % 2];
    const float gain = args.divisive ? 1 / (norm * (1 - args.threshold)) : 1;
    gains[cell] = norm > 0 ? gain * args.in_scale : 0;
    inhibition[cell] = norm > 0 ? gain * args.threshold * norm : 0;
  }
  ActiveInputs active{args.index_scratch, args.index_scratch + args.weights.dim + kMaxLanes, 0};
  find_active_inputs(windows, args.runs, args.n_runs, active);
  for (Index panel = 0; panel * kPanelWidth < args.weights.columns; ++panel) {
    with_panel(args.weights, panel,
               [&](const float* weights, Index first, auto vectors) IVNET_INLINED {
                 Sums sums[kTileRows][vectors.value] = {};
                 accumulate_tile(windows, active, weights, sums);
                 IVNET_UNROLL for (int cell = 0; cell < kTileRows; ++cell) {
                   IVNET_UNROLL for (int i = 0; i < vectors.value; ++i) {
                     const Index plane = first + i * kLanes;
                     emit(cell, plane,
                          to_floats(sums[cell][i]) * load(args.plane_scales + plane) * gains[cell] -
                              inhibition[cell]);
                   }
                 }
               });
  }
  return true;
}

template <class Sums>
void compute_sparse_responses(const SCellArgs& shared_args, Activations& activations) {
  // Local copies, which the stores below cannot alias.
  const SCellArgs args = shared_args;
  Activations out = activations;
  for (int y = args.first_row; y < args.end_row; y += 2) {
    for (int x = 0; x < args.width; x += 2) {
      compute_s_tile<Sums>(args, y, x, [&](int cell, Index plane, Floats u) IVNET_INLINED {
        // Branchless: always store, but count the entry only if a cell responds.
        store(out.values + out.count * kLanes, max(Floats{}, u));
        out.cells[out.count] = (y + cell / 2) * args.width + x + cell % 2;
        out.first_planes[out.count] = static_cast<std::int32_t>(plane);
        out.count += greater_mask(u, Floats{}) != 0;
      });
    }
  }
  activations = out;
}

void compute_s_cells(const SCellArgs& args, Activations& activations) {
  (args.weights.scales ? compute_sparse_responses<Ints>
                       : compute_sparse_responses<Floats>)(args, activations);
}

}  // namespace
}  // namespace ivnet
