// The products of the third S layer. They are small enough for 16-bit sums.
#pragma once

#include "kernels/base/matmul.hpp"

namespace ivnet {
namespace {

void match_prototypes(const PrototypeArgs& shared_args) {
  const PrototypeArgs args = shared_args;  // A local copy, which stores cannot alias.
  for (Index first = 0; first < args.n_cells; first += kPanelWidth) {
    for (Index frame = 0; frame < args.n_frames; frame += kTileRows) {
      Ints sums[kTileRows][kPanelVectors] = {};
      const std::int32_t* inputs = args.inputs + frame * args.n_words;
      const std::int32_t* weights =
          args.weights + first * args.n_words + args.first_word * kPanelWidth;
      for (Index word = args.first_word; word < args.end_word; ++word, weights += kPanelWidth) {
        IVNET_UNROLL for (int row = 0; row < kTileRows; ++row) {
          const Ints x = inputs[row * args.n_words + word] + Ints{};
          IVNET_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
            sums[row][v] = add_narrow_products(sums[row][v], x, load<Ints>(weights + v * kLanes));
          }
        }
      }
      IVNET_UNROLL for (int row = 0; row < kTileRows; ++row) {
        IVNET_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          const Index cell = first + v * kLanes;
          const Floats product =
              to_floats(widen_sums(sums[row][v], load<Ints>(args.offsets + cell)));
          store(args.out + (frame + row) * args.n_cells + cell,
                product * args.input_scales[frame + row] - load(args.thresholds + cell));
        }
      }
    }
  }
}

}  // namespace
}  // namespace ivnet
