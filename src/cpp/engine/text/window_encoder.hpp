// Runs the network once over a line image, and slides a window over its last layer.
#pragma once

#include "engine/network/network.hpp"

namespace ivnet {

// A direction is stored as integers from -63 to 63, with about this norm. The product of two such
// vectors fits in 16 bits.
inline constexpr float kDirectionNorm = 170;

// A direction for each frame.
using Embeddings = Matrix<const std::int8_t>;

// A frame is one row of the last layer. Its window concatenates the `window_rows` rows around it,
// each projected on `components`, and `bias`, which keeps an almost blank window near a blank one
// after normalization. `projection` maps the normalized window to the embedding, whose last
// `local_size` components are scaled to the same norm as the others.
class SlidingWindowEncoder {
 public:
  struct Scratch {
    Network::Scratch network;
    MatmulWorkspace workspace;
    Buffer<float> top, windows;
  };

  SlidingWindowEncoder(Network network, PackedMatrix components, int window_rows, float bias,
                       std::optional<Projection> projection, Index local_size);

  Index window_size() const { return window_rows_ * components_.columns() + 1; }
  Index embedding_size() const { return projection_ ? projection_->components.columns() : 0; }
  Index count_frames(Index n_columns) const {
    return n_columns ? network_.count_top_rows(n_columns) : 0;
  }
  // The column of the line image on which a frame is centered.
  Index get_frame_column(Index frame) const { return 2 + frame * network_.total_row_stride(); }

  // Returns each frame's window, not normalized, in `scratch`.
  Matrix<const float> compute_windows(Matrix<const float> line_image, Scratch& scratch) const;
  void encode_line(Matrix<const float> line_image, Scratch& scratch, std::int8_t* out) const;

 private:
  Network network_;
  PackedMatrix components_;
  int window_rows_;
  float bias_;
  std::optional<Projection> projection_;
  Index local_size_;
};

void quantize_direction(std::span<const float> vector, std::int8_t* out);
// Writes each embedding as a unit vector.
void normalize_embeddings(Embeddings embeddings, float* out);

}  // namespace ivnet
