// The inputs of one S-cell within a square layer. The plane is the layer's last axis.
#pragma once

#include "engine/base/executor.hpp"

namespace ivnet {

class Window {
 public:
  // `c` is the square of fixed connections to the V-cell; its zeros lie outside the window. A plain
  // vector is a layer with layer_width = 1 and many planes.
  Window(Matrix<const float> c, Index planes, int layer_width);

  Index dim() const { return std::ssize(c_); }
  Index layer_size() const { return layer_size_; }
  std::span<const Run> runs() const { return runs_; }
  // The weight of each of the dim() inputs in the inner product (eq. 12).
  const float* c() const { return c_.data(); }
  // The window has output_width()² positions in the layer; (y, x) starts at offset(y, x).
  Index output_width() const { return output_width_; }
  Index offset(Index y, Index x) const { return (y * layer_width_ + x) * planes_; }
  // Every position's offset. Neighbors are adjacent, so a product's tiles share their non-zeros.
  std::span<const Index> positions() const { return positions_; }
  // The position that seeds a new reference: the center, or the largest ‖x‖ if the center is 0.
  Index find_seed_position(const float* layer) const;
  void copy_seed_vectors(Executor& executor, Matrix<const float> layers, Matrix<float> out) const;

  // A pointer to the window at each position of each layer, one layer after another.
  std::vector<const float*> get_rows(Matrix<const float> layers) const;
  // ‖x‖² for each of those. The windows overlap, so each cell's planes are summed once.
  std::vector<float> compute_squared_norms(Matrix<const float> layers) const;
  // (X, x) and ‖x‖² by eq. 12, for the window x whose first cell is at `origin`.
  float dot(const float* vector, const float* origin) const;
  float squared_norm(const float* origin) const;
  // ‖X‖ for a vector of dim() values: the b of eq. 11.
  float compute_norm(const float* vector) const;

 private:
  Index layer_size_, center_index_, planes_, layer_width_, output_width_;
  std::vector<Run> runs_;
  std::vector<Index> positions_;
  Buffer<float> c_;
};

}  // namespace ivnet
