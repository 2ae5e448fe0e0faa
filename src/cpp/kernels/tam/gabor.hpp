// The steps after the Gabor filters: pooling over a grid of cells, and sharpening.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

// Pools the fourth power of the contours over y. The power sharpens the filters' broad tuning,
// because the inner product in eq. 1 can tell maps apart only if they have clear peaks.
void pool_rows(const PoolArgs args, Index padded_grid) {
  const PlanarOutput in = args.contours;
  for (int row = 0; row < args.grid; ++row) {
    const float* weights = args.row_weights + row;
    int first = 0, end = in.height;
    while (first < end && weights[first * padded_grid] == 0) ++first;
    while (first < end && weights[(end - 1) * padded_grid] == 0) --end;
    for (int plane = 0; plane < args.orientations; ++plane) {
      for (int x = 0; x < in.width; x += kLanes) {
        Floats sum{};
        for (int y = first; y < end; ++y) {
          const Floats value =
              load(in.data + plane * in.plane_stride + y * in.row_stride + x) * args.scale;
          const Floats square = value * value;
          sum += square * square * weights[y * padded_grid];
        }
        store(args.scratch + (plane * args.grid + row) * in.row_stride + x, sum);
      }
    }
  }
}

// Pools `Rows` of the outputs of pool_rows over x.
template <int Rows>
void pool_columns(const PoolArgs& args, Index padded_grid, const float* rows, float* out) {
  for (int cell = 0; cell < args.grid; cell += kLanes) {
    Floats sums[Rows] = {};
    for (int x = 0; x < args.contours.width; ++x) {
      const Floats weights = load(args.column_weights + x * padded_grid + cell);
      IVNET_UNROLL for (int row = 0; row < Rows; ++row) {
        sums[row] += rows[row * args.contours.row_stride + x] * weights;
      }
    }
    IVNET_UNROLL for (int row = 0; row < Rows; ++row)
        store(out + row * padded_grid + cell, sums[row]);
  }
}

// Lateral inhibition: subtracts a cell's third-strongest orientation, so that only two remain.
// Each cell is then scaled to sum to 1. `pooled` is orientations × padded_cells.
void sharpen_cells(float* pooled, Index orientations, Index padded_cells, Index cells) {
  // Both are fractions of the mean pooled value. They give a low-contrast cell a uniform map.
  constexpr float kThreshold = 0.1f;   // Minimum value that is subtracted.
  constexpr float kSmoothing = 1e-3f;  // Added to every orientation.
  const float* const end = pooled + orientations * padded_cells;
  Floats sums{};
  for (const float* values = pooled; values < end; values += kLanes) sums += load(values);
  const float mean = sum_lanes(sums) / static_cast<float>(orientations * cells);
  const float smoothing = max(1e-30f, kSmoothing * mean);
  for (float* column = pooled; column < pooled + padded_cells; column += kLanes) {
    Floats first = splat(kThreshold * mean), second = first, third = first;
    for (Index plane = 0; plane < orientations; ++plane) {
      const Floats value = load(column + plane * padded_cells);
      third = max(third, min(second, value));
      second = max(second, min(first, value));
      first = max(first, value);
    }
    const Floats scale =
        1 / ((first - third) + (second - third) + smoothing * static_cast<float>(orientations));
    for (Index plane = 0; plane < orientations; ++plane) {
      float* values = column + plane * padded_cells;
      store(values, (max(Floats{}, load(values) - third) + smoothing) * scale);
    }
  }
}

void pool_contours(const PoolArgs& args) {
  constexpr int kRowsPerTile = 8;
  const Index padded_grid = (args.grid + kLanes - 1) / kLanes * kLanes;
  const Index n_rows = args.orientations * args.grid, stride = args.contours.row_stride;
  float* const pooled = args.scratch + n_rows * stride;
  pool_rows(args, padded_grid);
  for (Index row = 0; row < n_rows; row += kRowsPerTile) {
    with_constant<kRowsPerTile>(n_rows - row, [&](auto rows) {
      pool_columns<rows.value>(args, padded_grid, args.scratch + row * stride,
                               pooled + row * padded_grid);
    });
  }
  const Index area = args.grid * padded_grid;
  sharpen_cells(pooled, args.orientations, area, args.grid * args.grid);
  float* out = args.out;
  for (Index row = 0; row < area; row += padded_grid) {
    for (Index cell = row; cell < row + args.grid; ++cell) {
      for (Index plane = 0; plane < args.orientations; ++plane)
        *out++ = pooled[plane * area + cell];
    }
  }
}

}  // namespace
}  // namespace ivnet
