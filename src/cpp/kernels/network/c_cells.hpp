// C-cells (eq. 20), computed together with the S layer that they pool.
//
// In a sparse stage, few S-cells respond, so each adds its output to the C-cells that it feeds. In
// a dense stage, the latest rows of S-cells stay in a ring buffer, from which each C-cell gathers.
#pragma once

#include "kernels/network/s_cells.hpp"

namespace ivnet {
namespace {

// Writes the C-cells' outputs and clears their sums for the next image. The margin is never read.
IVNET_INLINE void saturate_sums(const CCellArgs& c) {
  for (int y = 0; y < c.rows; ++y) {
    for (int x = 0; x < c.width; ++x) {
      float* sums = c.sums + ((y + c.margin) * c.sums_width + x + c.margin) * kLanes;
      float* out = c.out.cells + y * c.out.row_stride + Index{x} * c.planes;
      Floats energy{};
      for (int plane = 0; plane < c.planes; plane += kLanes) {
        const Floats sum = max(Floats{}, load(sums + plane * c.sums_area));
        store(sums + plane * c.sums_area, Floats{});
        const Floats u = c.sqrt_activation ? sqrt(sum) : sum / (1 + sum);
        store_first(out + plane, u, c.planes - plane);
        energy += u * u;
      }
      c.out.energy[y * c.out.energy_stride + x] = sum_lanes(energy);
    }
  }
}

void compute_sparse_stage(const SCellArgs& s, const CCellArgs& c_args, Activations& s_outputs) {
  compute_s_cells(s, s_outputs);
  // Local copies, which stores cannot alias.
  const CCellArgs c = c_args;
  const Activations activations = s_outputs;
  for (Index entry = 0; entry < activations.count; ++entry) {
    const Floats u = load(activations.values + entry * kLanes);
    const FanOut fan_out = c.fan_outs[activations.cells[entry]];
    float* sums = c.sums + activations.first_planes[entry] * c.sums_area + fan_out.origin;
    const Tap* taps = c.taps + fan_out.first_tap;
    _Pragma("GCC unroll 4") for (int tap = 0; tap < c.taps_per_cell; ++tap) {
      float* sum = sums + taps[tap].offset;
      store(sum, load(sum) + u * taps[tap].weight);
    }
  }
  saturate_sums(c);
}

// The first S-cell of row y, for the vector of planes that starts at `plane`.
IVNET_INLINE float* get_ring_row(const CCellArgs& c, Index plane, int y) {
  return c.ring + (plane * c.ring_rows + (y & (c.ring_rows - 1)) * kLanes) * c.ring_width +
         c.padding * kLanes;
}

// Row y of S-cells with a 1 × 1 window on the two planes of U_G.
IVNET_INLINE void compute_pointwise_row(const SCellArgs& s, const CCellArgs& c, int y) {
  const float *in = s.in + y * s.in_row_stride, *v = s.v + y * s.width;
  for (Index plane = 0; plane < s.weights.columns; plane += kLanes) {
    // Each panel has one row of kPanelWidth weights for each of the two inputs.
    const float* weights =
        s.weights.data + plane / kPanelWidth * 2 * kPanelWidth + plane % kPanelWidth;
    const Floats scales = load(s.plane_scales + plane);
    const Floats first = load(weights) * scales, second = load(weights + kPanelWidth) * scales;
    Floats threshold = splat(s.threshold);
    keep_in_register(threshold);
    float* out = get_ring_row(c, plane, y);
    _Pragma("GCC unroll 4") for (int x = 0; x < s.width; ++x) {
      const Floats norm = splat(v[x]);
      const Floats u = in[2 * x] * first + in[2 * x + 1] * second - norm * threshold;
      store(out + x * kLanes, norm > 0 ? max(Floats{}, u) : Floats{});
    }
  }
}

template <class Sums>
void compute_tile_row(const SCellArgs& s_args, const CCellArgs& c, int y) {
  const SCellArgs s = s_args;  // A local copy, which stores cannot alias.
  float* const rows[] = {get_ring_row(c, 0, y), get_ring_row(c, 0, y + 1)};
  const Index area = c.ring_rows * c.ring_width;
  for (int x = 0; x < s.width; x += 2) {
    const auto emit = [&](int cell, Index plane, Floats u) IVNET_INLINED {
      store(rows[cell / 2] + plane * area + (x + cell % 2) * kLanes, max(Floats{}, u));
    };
    if (compute_s_tile<Sums>(s, y, x, emit)) continue;
    for (Index plane = 0; plane < s.weights.columns; plane += kLanes) {
      IVNET_UNROLL for (int cell = 0; cell < kTileRows; ++cell) emit(cell, plane, Floats{});
    }
  }
}

// The sums of row y's C-cells. Each loaded S-cell contributes to two neighboring C-cells.
template <int Stride>
void gather_row(const CCellArgs& c_args, int s_rows, int y) {
  const CCellArgs c = c_args;  // A local copy, which stores cannot alias.
  const int top = y * c.row_stride - c.padding, end = min(top + c.window, s_rows);
  constexpr Index kPitch = Stride * kLanes;
  for (Index plane = 0; plane < c.planes; plane += kLanes) {
    float* out = c.sums + plane * c.sums_area + ((y + c.margin) * c.sums_width + c.margin) * kLanes;
    for (int x = 0; x < c.width; x += kGatheredCells) {
      Floats sums[2][kGatheredCells] = {};
      for (int row = max(top, 0); row < end; ++row) {
        const float* in = get_ring_row(c, plane, row) - c.padding * kLanes + x * kPitch;
        const float* a = c.a + (row - top) * c.a_stride;
        for (int tap = 0; tap < c.window; tap += 2 * Stride, in += 2 * kPitch) {
          IVNET_UNROLL for (int phase = 0; phase < Stride; ++phase) {
            IVNET_UNROLL for (int cell = 0; cell <= kGatheredCells; ++cell) {
              Floats u = load(in + cell * kPitch + phase * kLanes);
              keep_in_register(u);
              if (cell < kGatheredCells) sums[0][cell] += a[tap + phase] * u;
              if (cell > 0) sums[1][cell - 1] += a[tap + Stride + phase] * u;
            }
          }
        }
      }
      IVNET_UNROLL for (int cell = 0; cell < kGatheredCells; ++cell) {
        if (x + cell < c.width) store(out + (x + cell) * kLanes, sums[0][cell] + sums[1][cell]);
      }
    }
  }
}

// Appends the S-cell outputs of rows y and y + 1 to `out`.
void append_activations(const SCellArgs& s, const CCellArgs& c, int y, Activations& out) {
  for (int cell = y * s.width; cell < (y + 2) * s.width; ++cell) {
    for (int plane = 0; plane < s.weights.columns; plane += kLanes, ++out.count) {
      store(out.values + out.count * kLanes,
            load(get_ring_row(c, plane, cell / s.width) + cell % s.width * kLanes));
      out.cells[out.count] = cell;
      out.first_planes[out.count] = plane;
    }
  }
}

void compute_dense_stage(const SCellArgs& s_args, const CCellArgs& c_args, Activations* trace) {
  // Local copies, which stores cannot alias as long as no call receives their addresses.
  const SCellArgs s = s_args;
  const CCellArgs c = c_args;
  const bool is_pointwise = !s.weights.scales && s.weights.dim == 2 && s.in_cell_stride == 2;
  const auto compute_rows = s.weights.scales ? compute_tile_row<Ints> : compute_tile_row<Floats>;
  for (int y = 0, s_row = 0; y < c.rows; ++y) {
    for (; s_row < min(y * c.row_stride - c.padding + c.window, s.end_row); s_row += 2) {
      if (is_pointwise) {
        for (int row = s_row; row < s_row + 2; ++row) compute_pointwise_row(s, c, row);
      } else {
        compute_rows(s_args, c_args, s_row);
      }
      if (trace) append_activations(s_args, c_args, s_row, *trace);
    }
    with_constant<kMaxDenseStride>(
        c.stride, [&](auto stride) { gather_row<stride.value>(c_args, s.end_row, y); });
  }
  saturate_sums(c);
}

}  // namespace
}  // namespace ivnet
