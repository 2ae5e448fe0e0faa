#include "engine/imaging/morphology.hpp"

#include <algorithm>
#include <cmath>

#include "engine/base/dispatch.hpp"

namespace ivnet {
namespace {

// In output pixels. A thinner stroke is dilated to `stroke_width`.
constexpr float kMinStrokeWidth = 1.25f;
// Maximum area of dilated strokes, in output pixels. Beyond it, a dense character's would merge.
constexpr float kMaxStrokeArea = 130;
// Lower intensities are background noise.
constexpr float kNoiseThreshold = 0.25f;

struct StrokeStats {
  float width, length;
};

// A stroke's length is half its perimeter. Its width is infinite if the perimeter is 0.
StrokeStats measure_strokes(Matrix<float> image) {
  const auto subtract_noise = [](float value) {
    return value > kNoiseThreshold ? value - kNoiseThreshold : 0;
  };
  double area = 0, perimeter = 0;
  for (Index y = 1; y < image.rows; ++y) {
    const float *row = image[y], *above = image[y - 1];
    float mass = 0, edges = 0;
#pragma omp simd reduction(+ : mass, edges)
    for (Index x = 1; x < image.columns; ++x) {
      const float value = subtract_noise(row[x]), dx = value - subtract_noise(row[x - 1]),
                  dy = value - subtract_noise(above[x]);
      mass += value;
      edges += std::sqrt(dx * dx + dy * dy);
    }
    area += mass;
    perimeter += edges;
  }
  return {perimeter > 0 ? static_cast<float>(2 * area / perimeter) : INFINITY,
          static_cast<float>(perimeter / 2 / (1 - kNoiseThreshold))};
}

}  // namespace

void dilate(Matrix<float> image, Index radius) {
  // Each pass doubles the covered radius.
  for (Index covered = 0; covered < radius;) {
    const Index shift = std::min(covered + 1, radius - covered);
    if (shift < image.columns) kernels().dilate_rows(image.data, image.rows, image.columns, shift);
    if (shift < image.rows)
      kernels().dilate_rows(image.data, 1, image.rows * image.columns, shift * image.columns);
    covered += shift;
  }
}

void erode(Matrix<float> image, Index radius) {
  std::ranges::transform(image.values(), image.data, std::negate());
  dilate(image, radius);
  std::ranges::transform(image.values(), image.data, std::negate());
}

void blur(Matrix<float> image, Index radius) {
  std::vector<double> sums(std::max(image.rows, image.columns) + 1);
  const auto blur_line = [&](float* line, Index count, Index stride) {
    for (Index i = 0; i < count; ++i) sums[i + 1] = sums[i] + line[i * stride];
    for (Index i = 0; i < count; ++i) {
      line[i * stride] =
          (sums[std::min(count, i + radius + 1)] - sums[std::max<Index>(0, i - radius)]) /
          (2 * radius + 1);
    }
  };
  for (Index y = 0; y < image.rows; ++y) blur_line(image[y], image.columns, 1);
  for (Index x = 0; x < image.columns; ++x) blur_line(image.data + x, image.rows, image.columns);
}

void thicken_strokes(Matrix<float> image, float pixel_size, float stroke_width) {
  if (kMinStrokeWidth * pixel_size <= 1) return;
  const auto [width, length] = measure_strokes(image);
  if (width >= kMinStrokeWidth * pixel_size) return;
  const float target_width =
      pixel_size * std::min(stroke_width, kMaxStrokeArea * pixel_size / length);
  dilate(image, std::lround((target_width - width) / 2));
}

}  // namespace ivnet
