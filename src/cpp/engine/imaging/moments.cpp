#include "engine/imaging/moments.hpp"

#include <algorithm>
#include <cmath>

#include "engine/imaging/image.hpp"

namespace ivnet {
namespace {

// Lower intensities are ignored, so that widespread noise cannot outweigh a small character.
constexpr float kMinIntensity = 0.15f;
// Pixels more standard deviations than this from the centroid are outliers.
constexpr double kMaxDeviations = 4;
constexpr int kMaxPasses = 6;
constexpr double kPixelVariance = 1. / 12;  // Of a uniform distribution over one pixel.
constexpr double kSlantDamping = 0.05;      // Keeps a horizontal stroke from getting a large slant.

struct Moments {
  double mass, x, y, xx, xy, yy;
};

Moments compute_moments(Matrix<const float> image, Box box) {
  const float center_x = 0.5f * (box.left + box.right);
  Moments sums{};
  for (int y = box.top; y < box.bottom; ++y) {
    const float* row = image[y];
    float mass = 0, sum_x = 0, sum_xx = 0;
#pragma omp simd reduction(+ : mass, sum_x, sum_xx)
    for (int x = box.left; x < box.right; ++x) {
      const float weight = row[x] > kMinIntensity ? row[x] - kMinIntensity : 0,
                  offset = x - center_x;
      mass += weight;
      sum_x += weight * offset;
      sum_xx += weight * offset * offset;
    }
    sums.mass += mass;
    sums.x += sum_x;
    sums.xx += sum_xx;
    sums.y += double{mass} * y;
    sums.xy += double{sum_x} * y;
    sums.yy += double{mass} * y * y;
  }
  if (!(sums.mass > 0)) return {};
  const double x = sums.x / sums.mass, y = sums.y / sums.mass;
  return {sums.mass,
          x + center_x,
          y,
          std::max(0., sums.xx / sums.mass - x * x) + kPixelVariance,
          sums.xy / sums.mass - x * y,
          std::max(0., sums.yy / sums.mass - y * y) + kPixelVariance};
}

Box compute_inlier_box(const Moments& moments, Box limits) {
  const double radius = kMaxDeviations * std::sqrt(std::max(moments.xx, moments.yy)) + 1;
  return {std::max(limits.top, static_cast<int>(moments.y - radius)),
          std::min(limits.bottom, static_cast<int>(moments.y + radius) + 1),
          std::max(limits.left, static_cast<int>(moments.x - radius)),
          std::min(limits.right, static_cast<int>(moments.x + radius) + 1)};
}

}  // namespace

Affine compute_image_transform(Index height, Index width) {
  return {width / 2.f, 0, (width - 1) / 2.f, 0, height / 2.f, (height - 1) / 2.f};
}

Affine compute_moment_transform(Matrix<const float> image) {
  Box box{0, static_cast<int>(image.rows), 0, static_cast<int>(image.columns)};
  Moments m = compute_moments(image, box);
  for (int pass = 1; pass < kMaxPasses && m.mass > 0 && compute_inlier_box(m, box) != box; ++pass) {
    box = compute_inlier_box(m, box);
    m = compute_moments(image, box);
  }
  if (!(m.mass > 0)) return compute_image_transform(image.rows, image.columns);

  const double slant = std::clamp(m.xy / (m.yy + kSlantDamping * m.xx), -1., 1.);
  const double std_x =
      std::sqrt(std::max(kPixelVariance, m.xx - slant * (2 * m.xy - slant * m.yy)));
  const double std_y = std::sqrt(m.yy), max_std = std::max(std_x, std_y);
  // The shorter axis is stretched only halfway, so that a thin character stays thin.
  const double width = std::sqrt(max_std * std_x), height = std::sqrt(max_std * std_y);
  return {static_cast<float>(width),  static_cast<float>(slant * height),
          static_cast<float>(m.x),    0,
          static_cast<float>(height), static_cast<float>(m.y)};
}

}  // namespace ivnet
