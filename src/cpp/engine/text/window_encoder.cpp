#include "engine/text/window_encoder.hpp"

#include "engine/base/dispatch.hpp"

namespace ivnet {

SlidingWindowEncoder::SlidingWindowEncoder(Network network, PackedMatrix components,
                                           int window_rows, float bias,
                                           std::optional<Projection> projection, Index local_size)
    : network_(std::move(network)),
      components_(std::move(components)),
      window_rows_(window_rows),
      bias_(bias),
      projection_(std::move(projection)),
      local_size_(local_size) {
  require(components_.dim() == network_.top_row_size() && components_.columns() > 0,
          "`components` does not match the last layer");
  require(window_rows > 0 && window_rows % 2 == 1, "`window_rows` must be positive and odd");
  require(!projection_ || (projection_->components.dim() == window_size() && embedding_size() > 0 &&
                           std::ssize(projection_->offset) == embedding_size()),
          "the projection does not match the window");
  require(local_size == 0 || (local_size > 0 && local_size < embedding_size()),
          "`local_size` must be less than the embedding's size");
}

Matrix<const float> SlidingWindowEncoder::compute_windows(Matrix<const float> line_image,
                                                          Scratch& scratch) const {
  const Index n_frames = count_frames(line_image.rows), width = components_.columns();
  const Matrix<float> windows{ensure_capacity(scratch.windows, n_frames * window_size()), n_frames,
                              window_size()};
  if (n_frames == 0) return windows;
  const Matrix<float> top{ensure_capacity(scratch.top, n_frames * components_.dim()), n_frames,
                          components_.dim()};
  network_.forward_line(line_image, scratch.network, top.data);
  const float* rows = scratch.workspace.load(get_row_pointers(top), components_).multiply(0, width);
  for (Index frame = 0; frame < n_frames; ++frame) {
    float* out = windows[frame];
    for (Index row = frame - window_rows_ / 2; row <= frame + window_rows_ / 2; ++row) {
      out = row >= 0 && row < n_frames
                ? std::copy_n(rows + row * scratch.workspace.stride(), width, out)
                : std::fill_n(out, width, 0.f);
    }
    *out = bias_;
  }
  return windows;
}

void SlidingWindowEncoder::encode_line(Matrix<const float> line_image, Scratch& scratch,
                                       std::int8_t* out) const {
  require(projection_.has_value(), "the encoder has no projection");
  const Matrix<const float> windows = compute_windows(line_image, scratch);
  const Index size = embedding_size();
  float* embedding =
      scratch.workspace.load(get_row_pointers(windows), projection_->components).multiply(0, size);
  for (Index frame = 0; frame < windows.rows; ++frame, embedding += scratch.workspace.stride()) {
    const float norm = compute_l2_norm(windows[frame], windows.columns);
    for (Index i = 0; i < size; ++i) embedding[i] += norm * projection_->offset[i];
    for (const std::span part : {std::span(embedding, size - local_size_),
                                 std::span(embedding + size - local_size_, local_size_)}) {
      const float scale = safe_reciprocal(compute_l2_norm(part.data(), part.size()));
      for (float& value : part) value *= scale;
    }
    quantize_direction({embedding, embedding + size}, out + frame * size);
  }
}

void quantize_direction(std::span<const float> vector, std::int8_t* out) {
  const float scale =
      kDirectionNorm * safe_reciprocal(compute_l2_norm(vector.data(), vector.size()));
  for (std::size_t i = 0; i < vector.size(); ++i) {
    // Truncation of a positive value rounds down.
    out[i] = static_cast<int>(std::min(127.f, std::max(1.f, 64.5f + scale * vector[i]))) - 64;
  }
}

void normalize_embeddings(Embeddings embeddings, float* out) {
  for (Index frame = 0; frame < embeddings.rows; ++frame, out += embeddings.columns) {
    std::copy_n(embeddings[frame], embeddings.columns, out);
    const float scale = safe_reciprocal(compute_l2_norm(out, embeddings.columns));
    for (Index i = 0; i < embeddings.columns; ++i) out[i] *= scale;
  }
}

}  // namespace ivnet
