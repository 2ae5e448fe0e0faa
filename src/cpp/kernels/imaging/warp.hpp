// Bilinear sampling of an image along a grid. Points outside take the nearest edge's value.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

void warp_image(const WarpArgs& shared_args) {
  const WarpArgs args = shared_args;  // A local copy, which stores cannot alias.
  const Affine map = args.map;
  const Index max_near_offset = Index{args.height - 1} * args.width - 2 * kLanes;
  for (int first = 0; first < args.rows * args.columns; first += args.columns)
    for_each_vector(args.columns, [&](Index i, auto read) IVNET_INLINED {
      const Floats u = read(args.u + first), v = read(args.v + first);
      const Floats x = min(max(Floats{}, map.xu * u + map.xv * v + map.x), splat(args.width - 1));
      const Floats y = min(max(Floats{}, map.yu * u + map.yv * v + map.y), splat(args.height - 1));
      const Ints column = __builtin_convertvector(x, Ints), row = __builtin_convertvector(y, Ints);
      const Floats x_weight = x - __builtin_convertvector(column, Floats);
      const Floats y_weight = y - __builtin_convertvector(row, Floats);
      const Ints right = (column < args.width - 1) & 1,
                 below = (row < args.height - 1) & args.width;
      const Ints corner = row * args.width + column;
      const Ints offsets =
          lane_indices() < static_cast<int>(args.columns - i) ? corner - corner[0] : Ints{};
      const auto lerp = [&](Floats left, Floats next) { return left + x_weight * (next - left); };
      Floats upper, lower;
      // Fast path: a row of the grid usually lies within one row of the image.
      if (corner[0] <= max_near_offset &&
          !nonzero_mask((offsets | (offsets + right)) & -2 * kLanes)) {
        const auto sample_row = [&](const float* source) {
          return lerp(gather_near(source, offsets), gather_near(source, offsets + right));
        };
        upper = sample_row(args.image + corner[0]);
        lower = below != 0 ? sample_row(args.image + corner[0] + args.width) : upper;
      } else {
        const auto sample_row = [&](Ints left) {
          return lerp(gather(args.image, left), gather(args.image, left + right));
        };
        upper = sample_row(corner), lower = sample_row(corner + below);
      }
      store_first(args.out + first + i, upper + y_weight * (lower - upper), args.columns - i);
    });
}

}  // namespace
}  // namespace ivnet
