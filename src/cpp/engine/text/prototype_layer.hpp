// The third S layer, whose cells match the embedding of a frame with their prototypes.
#pragma once

#include "engine/text/window_encoder.hpp"

namespace ivnet {

// Cells are processed in blocks whose weights fit in the L2 cache. Every panel width divides this.
inline constexpr Index kCellsPerBlock = 192;

// The cells that respond in each frame of one line. Cell indices are relative to their block.
struct SparseResponses {
  Index n_frames = 0;
  Buffer<std::int32_t> cells;
  Buffer<float> values;
  std::vector<Index> offsets;
  // Scratch memory.
  Buffer<std::int32_t> inputs;
  Buffer<float> input_scales, block;

  SparseVector get_vector(Index block_index, Index frame) const {
    const Index* range = &offsets[block_index * n_frames + frame];
    return {cells.data() + range[0], values.data() + range[0], range[1] - range[0]};
  }
};

class PrototypeLayer {
 public:
  // A cell's response is proportional to φ[cosine - threshold]. The prototypes are directions.
  PrototypeLayer(Embeddings prototypes, std::span<const float> thresholds);

  Index embedding_size() const { return embedding_size_; }
  Index cell_count() const { return n_cells_; }
  void compute_responses(Embeddings embeddings, SparseResponses& out) const;

 private:
  Index embedding_size_, n_words_, n_cells_;
  Buffer<std::int32_t> weights_, offsets_;
  Buffer<float> thresholds_;
  // For each block, the range of words in which any of its prototypes is not zero.
  std::vector<std::pair<Index, Index>> word_ranges_;
};

}  // namespace ivnet
