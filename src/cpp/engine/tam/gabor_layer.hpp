// The TAM network's contour images (eq. 7), and two kinds of feature map. Each map sums to 1.
#pragma once

#include <array>

#include "engine/base/executor.hpp"
#include "engine/base/filter_bank.hpp"
#include "engine/imaging/image.hpp"

namespace ivnet {

class GaborLayer {
 public:
  static constexpr int kLevels = 256;

  // `filters` is orientations × size².
  GaborLayer(Matrix<const float> filters, Index size)
      : orientations_(static_cast<int>(filters.rows)), size_(size) {
    require(filters.rows > 0 && size % 2 == 1 && filters.columns == size * size,
            "Gabor filters must be square, with an odd size");
    for (Index plane = 0; plane < filters.rows; ++plane) {
      float response = 0;
      for (Index tap = 0; tap < filters.columns; ++tap) response += std::abs(filters[plane][tap]);
      require(response < 1e30f, "a Gabor filter contains NaN, infinity or a huge value");
      max_response_ = std::max(max_response_, response);
    }
    require(max_response_ > 1e-30f, "the Gabor filters are all zero");
    // An odd filter rotated by 180° is its own negative, so only half the bank need be applied.
    const float tolerance = 1e-7f * std::abs(std::ranges::max(filters.values()));
    const auto is_opposite = [&](float a, float b) { return std::abs(a + b) <= tolerance; };
    const float* middle = filters[filters.rows / 2];
    has_opposites_ = filters.rows % 2 == 0 && std::equal(filters[0], middle, middle, is_opposite);
    // The engine correlates, and eq. 7 convolves.
    for (Index plane = 0; plane < (has_opposites_ ? filters.rows / 2 : filters.rows); ++plane) {
      std::reverse_copy(filters[plane], filters[plane + 1], std::back_inserter(flipped_));
    }
  }

  int orientations() const { return orientations_; }

  void check_size(const ImageView& image) const {
    const Index padded = (image.height + size_) * (image.width + size_ + kMaxLanes);
    require(padded * orientations_ <= Index{1} << 28,
            "an image is too large to filter at its own size: its contours would exceed 1 GiB");
  }

  // Each row of `out` is orientations × height × width.
  void compute_contours(Executor& executor, std::span<const ImageView> images,
                        Matrix<float> out) const {
    for_each_image(executor, images, [&](Index i, Scratch& scratch) {
      const int height = scratch.height, width = scratch.width;
      filter_image(scratch, {out[i], height, width, width, Index{height} * width});
    });
  }

  // Eq. 8. Each row of `out` is orientations × kLevels.
  void compute_level_maps(Executor& executor, std::span<const ImageView> images,
                          Matrix<float> out) const {
    for_each_image(executor, images, [&](Index i, Scratch& scratch) {
      write_level_maps(filter_to_scratch(scratch), out[i]);
    });
  }

  // Each row of `out` is grid² × orientations: each orientation's fraction of a cell's contours.
  void compute_cell_maps(Executor& executor, std::span<const ImageView> images, int grid,
                         Matrix<float> out) const {
    for_each_image(executor, images, [&](Index i, Scratch& scratch) {
      if (scratch.row_weights.empty()) {
        scratch.row_weights = compute_pool_weights(scratch.height, grid);
        scratch.column_weights = compute_pool_weights(scratch.width, grid);
      }
      const PlanarOutput contours = filter_to_scratch(scratch);
      const Index size = orientations_ * grid * (contours.row_stride + round_up(grid, kMaxLanes));
      kernels().pool_contours({contours, orientations_, grid, 1 / max_response_,
                               scratch.row_weights.data(), scratch.column_weights.data(),
                               ensure_capacity(scratch.pooled, size), out[i]});
    });
  }

 private:
  // One thread's memory for images of one size.
  struct Scratch {
    int height = 0, width = 0;
    std::optional<FilterBank> bank{};
    Buffer<float> intensity{}, padded{}, contours{}, row_weights{}, column_weights{}, pooled{};
  };

  // Calls body(index, scratch) after writing each image to scratch.padded.
  template <class Body>
  void for_each_image(Executor& executor, std::span<const ImageView> images, Body body) const {
    executor.for_each(
        std::ssize(images), [] { return Scratch{}; },
        [&](Index i, Scratch& scratch) {
          const Index height = images[i].height, width = images[i].width;
          const Index stride = width + size_ - 1, taps = size_ * size_;
          if (scratch.height != height || scratch.width != width) {
            check_size(images[i]);
            scratch = {images[i].height, images[i].width};
            scratch.bank = {{flipped_.data(), std::ssize(flipped_) / taps, taps}, size_, stride};
            scratch.padded.resize((height + size_ - 1) * stride + kMaxLanes, 0);
          }
          float* intensity = ensure_capacity(scratch.intensity, height * width);
          read_normalized_intensity(images[i], intensity);
          float* corner = &scratch.padded[size_ / 2 * (stride + 1)];
          for (Index y = 0; y < height; ++y)
            std::copy_n(intensity + y * width, width, corner + y * stride);
          body(i, scratch);
        });
  }

  // Eq. 7, rectified.
  void filter_image(const Scratch& scratch, PlanarOutput out) const {
    scratch.bank->apply(scratch.padded.data(), out,
                        has_opposites_ ? Rectification::kBothSigns : Rectification::kPositive);
  }

  // The rows of the result are zero-padded to whole vectors.
  PlanarOutput filter_to_scratch(Scratch& scratch) const {
    const Index stride = round_up(scratch.width, kMaxLanes), area = scratch.height * stride;
    scratch.contours.resize(orientations_ * area, 0);
    const PlanarOutput out{scratch.contours.data(), scratch.height, scratch.width, stride, area};
    filter_image(scratch, out);
    return out;
  }

  // A pixel's weight in a cell falls linearly to 0 over the cells' spacing, or at least one pixel.
  static Buffer<float> compute_pool_weights(int pixels, int grid) {
    const Index padded_grid = round_up(grid, kernels().lanes);
    const float spacing = static_cast<float>(pixels) / grid, radius = std::max(1.f, spacing);
    Buffer<float> weights(pixels * padded_grid, 0);
    for (int pixel = 0; pixel < pixels; ++pixel) {
      for (int cell = 0; cell < grid; ++cell) {
        const float distance = std::abs(pixel + 0.5f - (cell + 0.5f) * spacing);
        weights[pixel * padded_grid + cell] = std::max(0.f, 1 - distance / radius);
      }
    }
    return weights;
  }

  void write_level_maps(PlanarOutput contours, float* out) const {
    // Line drawings put values exactly on a level boundary; this offset absorbs rounding error.
    constexpr float kLevelOffset = 1e-3f;
    const float peak = kernels().reduce_max(contours.data, orientations_ * contours.plane_stride);
    const float scale = peak > 1e-30f ? kLevels / peak : 0;
    for (int plane = 0; plane < orientations_; ++plane) {
      std::array<double, kLevels> sums{};
      double total = 0;
      const float* values = contours.data + plane * contours.plane_stride;
      for (Index i = 0; i < contours.plane_stride; ++i) {
        const float level = values[i] * scale;
        if (level < kLevelOffset) continue;
        sums[std::min(kLevels - 1, static_cast<int>(level + kLevelOffset))] += level;
        total += level;
      }
      for (double sum : sums) *out++ = static_cast<float>(total > 0 ? sum / total : 1. / kLevels);
    }
  }

  int orientations_;
  Index size_;
  bool has_opposites_;
  float max_response_ = 0;  // An upper bound on the contour values.
  std::vector<float> flipped_;
};

}  // namespace ivnet
