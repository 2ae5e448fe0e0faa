// Correlates one image plane with several filters, with pixels in the vector lanes.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

// A tile of rows × planes. Its sums take half of the registers.
constexpr int kFilterRows = kRegisters == 32 ? 4 : 2;
constexpr int kFilterPlanes = 4;

template <int Planes>
void filter_planes(const FilterArgs args, int first_plane) {
  // A single plane leaves registers for more rows, and independent sums hide the latency of adds.
  constexpr int kRows = Planes == 1 ? 2 * kFilterRows : kFilterRows;
  const float* weights = args.weights + Index{first_plane} * args.taps;
  const PlanarOutput out = args.out;
  const Floats lower_bound = splat(args.rectification == Rectification::kNone ? -kInfinity : 0);
  for (int y = 0; y < out.height; y += kRows) {
    Index rows[kRows];
    IVNET_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = min(y + row, out.height - 1);
    for (int x = 0; x < out.width; x += kLanes) {
      Floats sums[Planes][kRows] = {};
      for (int tap = 0; tap < args.taps; ++tap) {
        const float* in = args.in + args.tap_offsets[tap] + x;
        IVNET_UNROLL for (int row = 0; row < kRows; ++row) {
          const Floats pixels = load(in + rows[row] * args.in_stride);
          IVNET_UNROLL for (int plane = 0; plane < Planes; ++plane) {
            sums[plane][row] += pixels * weights[plane * args.taps + tap];
          }
        }
      }
      IVNET_UNROLL for (int plane = 0; plane < Planes; ++plane) {
        IVNET_UNROLL for (int row = 0; row < kRows; ++row) {
          float* pixels =
              out.data + (first_plane + plane) * out.plane_stride + rows[row] * out.row_stride + x;
          store_first(pixels, max(lower_bound, sums[plane][row]), out.width - x);
          if (args.rectification != Rectification::kBothSigns) continue;
          store_first(pixels + args.planes * out.plane_stride, max(Floats{}, -sums[plane][row]),
                      out.width - x);
        }
      }
    }
  }
}

void apply_filters(const FilterArgs& args) {
  for (int plane = 0; plane < args.planes; plane += kFilterPlanes) {
    with_constant<kFilterPlanes>(args.planes - plane,
                                 [&](auto planes) { filter_planes<planes.value>(args, plane); });
  }
}

}  // namespace
}  // namespace ivnet
