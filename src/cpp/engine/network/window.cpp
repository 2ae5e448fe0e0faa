#include "engine/network/window.hpp"

#include <cmath>

#include "engine/base/dispatch.hpp"
#include "engine/base/matmul.hpp"

namespace ivnet {
namespace {

// Orders positions in 2 × 2 blocks, then the last column and row of an odd width. The last position
// is repeated to fill its tile.
std::vector<Index> compute_tiled_positions(const Window& window) {
  const int width = static_cast<int>(window.output_width());
  std::vector<Index> positions;
  const int even_width = width / 2 * 2;
  for (int y = 0; y < even_width; y += 2) {
    for (int x = 0; x < even_width; x += 2) {
      for (int i = 0; i < 4; ++i) positions.push_back(window.offset(y + i / 2, x + i % 2));
    }
  }
  if (width > even_width) {
    for (int y = 0; y < even_width; ++y) positions.push_back(window.offset(y, even_width));
    for (int x = 0; x < width; ++x) positions.push_back(window.offset(even_width, x));
  }
  if (width > 1)
    positions.resize(round_up(std::ssize(positions), kTileRows), Index{positions.back()});
  return positions;
}

}  // namespace

Window::Window(Matrix<const float> c, Index planes, int layer_width)
    : planes_(planes), layer_width_(layer_width), output_width_(layer_width - c.rows + 1) {
  require(
      c.rows == c.columns && c.rows > 0 && c.rows <= layer_width && layer_width <= kMaxLayerWidth,
      "a window must be square and fit its layer, which is at most 512 cells wide");
  require(planes > 0 && planes <= kMaxDim && planes * layer_width * layer_width <= kMaxLayerCells &&
              planes * c.rows * c.rows <= kMaxDim,
          "a layer has no planes, or too many");
  layer_size_ = planes * layer_width * layer_width;
  for (Index tap = 0; tap < c.rows * c.rows; ++tap) {
    const float weight = c.data[tap];
    require(weight >= 0 && std::isfinite(weight), "a V-cell's connections cannot be negative");
    if (weight == 0) continue;
    const auto input =
        static_cast<std::int32_t>((tap / c.rows * layer_width + tap % c.rows) * planes);
    if (runs_.empty() || runs_.back().input + runs_.back().length != input) {
      runs_.push_back({input, static_cast<std::int32_t>(dim()), 0});
    }
    runs_.back().length += static_cast<std::int32_t>(planes);
    c_.insert(c_.end(), planes, weight);
  }
  require(dim() > 0, "a window needs a non-zero connection");
  positions_ = compute_tiled_positions(*this);
  center_index_ = std::ranges::find(positions_, offset(output_width_ / 2, output_width_ / 2)) -
                  positions_.begin();
}

Index Window::find_seed_position(const float* layer) const {
  if (positions_.size() == 1 || squared_norm(layer + positions_[center_index_]) > 0)
    return center_index_;
  return std::ranges::max_element(positions_, {},
                                  [&](Index position) { return squared_norm(layer + position); }) -
         positions_.begin();
}

void Window::copy_seed_vectors(Executor& executor, Matrix<const float> layers,
                               Matrix<float> out) const {
  require(layers.columns == layer_size_, "the samples do not match the window");
  executor.for_each_range(layers.rows, 64, [&](Index first, Index end) {
    for (Index i = first; i < end; ++i) {
      const float* origin = layers[i] + positions_[find_seed_position(layers[i])];
      for (const Run& run : runs_) std::copy_n(origin + run.input, run.length, out[i] + run.weight);
    }
  });
}

std::vector<const float*> Window::get_rows(Matrix<const float> layers) const {
  std::vector<const float*> rows;
  rows.reserve(layers.rows * positions_.size());
  for (Index layer = 0; layer < layers.rows; ++layer) {
    for (Index position : positions_) rows.push_back(layers[layer] + position);
  }
  return rows;
}

std::vector<float> Window::compute_squared_norms(Matrix<const float> layers) const {
  std::vector<float> norms, energies(layer_width_ * layer_width_);
  for (Index layer = 0; layer < layers.rows; ++layer) {
    const float* cell = layers[layer];
    for (float& energy : energies) energy = kernels().dot(cell, cell, planes_), cell += planes_;
    for (Index position : positions_) {
      float sum = 0;
      for (const Run& run : runs_) {
        const float* energy = &energies[(position + run.input) / planes_];
        for (Index i = 0; i < run.length; i += planes_) sum += c_[run.weight + i] * *energy++;
      }
      norms.push_back(sum);
    }
  }
  return norms;
}

float Window::dot(const float* vector, const float* origin) const {
  float sum = 0;
  for (const Run& run : runs_) {
    sum += kernels().weighted_dot(vector + run.weight, origin + run.input, c() + run.weight,
                                  run.length);
  }
  return sum;
}

float Window::squared_norm(const float* origin) const {
  float sum = 0;
  for (const Run& run : runs_) {
    sum += kernels().weighted_dot(origin + run.input, origin + run.input, c() + run.weight,
                                  run.length);
  }
  return sum;
}

float Window::compute_norm(const float* vector) const {
  return std::sqrt(kernels().weighted_dot(vector, vector, c(), dim()));
}

}  // namespace ivnet
