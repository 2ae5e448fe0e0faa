#include "engine/imaging/normalizer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/base/dispatch.hpp"
#include "engine/imaging/background.hpp"
#include "engine/imaging/moments.hpp"
#include "engine/imaging/morphology.hpp"
#include "engine/imaging/resampling.hpp"

namespace ivnet {
namespace {

// For an isolated dot, one transform unit is this many times its extent, so that it is not
// magnified to the size of a character.
constexpr float kDotScale = 1.3f;

// Maximum noise level of a background candidate, as a fraction of the peak foreground intensity.
constexpr float kMaxNoise = 0.25f;

using Color = std::array<double, 3>;

// Divides by `scale`, so that the result is independent of the pixel range.
void write_hue(const Color& rgb, double scale, float* out) {
  out[0] = scale > 0 ? (rgb[0] - rgb[1]) / scale : 0;
  out[1] = scale > 0 ? (rgb[2] - (rgb[0] + rgb[1]) / 2) / scale : 0;
}

double compute_l1_norm(const Color& rgb) {
  return std::abs(rgb[0]) + std::abs(rgb[1]) + std::abs(rgb[2]);
}

// Writes the foreground's hue relative to the mean color, and the mean color's hue. A hue is (red -
// green, blue - yellow). `foreground` weights the pixels. Skips a gray image.
void compute_color_features(const ImageView& image, Matrix<const float> foreground, float* out) {
  if (image.channels == 1) return;
  Color foreground_color{}, mean_color{};
  double mass = 0;
  visit_pixels(image, [&](const auto* pixel) {
    // Transparent pixels are composited over white. A constant alpha has no effect.
    double max_alpha = 0, white = 0;
    for (Index i = 0; image.channels == 4 && i < 4 * std::ssize(foreground.values()); ++i) {
      white = std::max<double>(white, pixel[i]);
      if (i % 4 == 3) max_alpha = std::max<double>(max_alpha, pixel[i]);
    }
    for (float weight : foreground.values()) {
      const double alpha = max_alpha > 0 ? pixel[3] / max_alpha : 1;
      mass += weight;
      for (int channel = 0; channel < 3; ++channel) {
        const double value = alpha * pixel[channel] + (1 - alpha) * white;
        foreground_color[channel] += weight * value;
        mean_color[channel] += value;
      }
      pixel += image.channels;
    }
  });
  for (int channel = 0; channel < 3; ++channel) {
    mean_color[channel] /= foreground.values().size();
    foreground_color[channel] =
        mass > 0 ? foreground_color[channel] / mass - mean_color[channel] : 0;
  }
  // The mean intensity regularizes the divisor, because a low-contrast foreground's hue is noise.
  write_hue(foreground_color,
            compute_l1_norm(foreground_color) + 0.05 * compute_l1_norm(mean_color), out);
  // The mean hue is scaled down, so that the color of the illumination stays within the noise.
  write_hue(mean_color, 3 * compute_l1_norm(mean_color), out + 2);
}

// Writes the foreground's relative height, aspect ratio, y and x position, density, and height in
// pixels. All but the positions are logarithms. Skips a blank image.
void compute_shape_features(Matrix<const float> foreground, float* out) {
  const float mass = std::reduce(foreground.data, foreground[foreground.rows]);
  if (!(mass > 0)) return;
  // The transform stretches the shorter axis halfway to the longer; `height` undoes that.
  const Affine map = compute_moment_transform(foreground);
  const float max_scale = std::max(map.xu, map.yv), height = map.yv * map.yv / max_scale;
  std::ranges::copy(
      std::array{std::log(height / std::sqrt(1.f * foreground.rows * foreground.columns)),
                 2 * std::log(map.xu / map.yv), map.y / foreground.rows, map.x / foreground.columns,
                 std::log(mass / (max_scale * max_scale)), std::log(height)},
      out);
}

}  // namespace

ImageNormalizer::ImageNormalizer(int size, float pixel_spacing, bool remove_background,
                                 bool light_background, bool normalize_moments, bool remove_clutter,
                                 float stroke_width)
    : size_(size),
      pixel_spacing_(pixel_spacing),
      remove_background_(remove_background),
      light_background_(light_background),
      normalize_moments_(normalize_moments),
      remove_clutter_(remove_clutter),
      stroke_width_(stroke_width) {
  require(stroke_width >= 0 && stroke_width <= 8, "stroke_width must be in [0, 8]");
  require(size > 0 && size <= kMaxLayerWidth, "the input layer's size must be in [1, 512]");
  require(pixel_spacing > 0 && pixel_spacing < 100, "pixel_spacing must be in (0, 100)");
  require(remove_background || !normalize_moments, "alignment requires remove_background");
  require(remove_background || !remove_clutter, "remove_clutter requires remove_background");
  grid_.resize(2 * size * size);
  for (int pixel = 0; pixel < size * size; ++pixel) {
    grid_[pixel] = pixel % size - (size - 1) / 2.f;
    grid_[size * size + pixel] = pixel / size - (size - 1) / 2.f;
  }
}

ClutterFilter::Result ImageNormalizer::extract_foreground(Matrix<float> plane,
                                                          Scratch& scratch) const {
  if (!remove_background_) return {};
  if (!remove_clutter_ || std::min(plane.rows, plane.columns) < kMinClutterSize) {
    remove_background(plane, {}, light_background_, scratch.border);
    return {};
  }
  const auto background = estimate_interior_background(plane, scratch.border);
  const float noise = remove_background(plane, background, light_background_, scratch.border);
  auto result = scratch.clutter_filter.remove_clutter(plane, noise, FilterMode::kConservative);
  result.is_ambiguous |= background.has_value();
  return result;
}

bool ImageNormalizer::normalize_image(const ImageView& image, const float* distortion,
                                      Scratch& scratch, float* out) const {
  const Matrix<float> plane = load_intensity(image, scratch.intensity);
  const ClutterFilter::Result result = extract_foreground(plane, scratch);
  resample(plane, result, distortion, scratch, out);
  return result.is_ambiguous;
}

void ImageNormalizer::compute_auxiliary_features(const ImageView& image, Scratch& scratch,
                                                 float* out) const {
  const Matrix<float> plane = load_intensity(image, scratch.intensity);
  extract_foreground(plane, scratch);
  std::fill_n(out, kColorFeatureCount + kShapeFeatureCount, 0.f);
  // Without moment normalization, the normalized image retains size and position.
  if (normalize_moments_) compute_shape_features(plane, out + kColorFeatureCount);
  if (!remove_background_) {
    // There is no foreground mask, so the central region is used as one.
    std::ranges::fill(plane.values(), 0.f);
    for (Index y = plane.rows / 4; y < plane.rows - plane.rows / 4; ++y) {
      std::fill(plane[y] + plane.columns / 4, plane[y + 1] - plane.columns / 4, 1.f);
    }
  }
  compute_color_features(image, plane, out);
}

void ImageNormalizer::normalize_variants(const ImageView& image, Scratch& scratch, float* variants,
                                         ForegroundStats* stats) const {
  std::fill_n(stats, kVariantCount, ForegroundStats{});
  std::fill_n(variants, kVariantCount * size_ * size_, 0.f);
  if (!remove_background_ || std::min(image.height, image.width) < kMinClutterSize) return;
  const Matrix<const float> intensity = load_intensity(image, scratch.intensity);
  Matrix<float> foreground;
  float noise = 0;
  const auto subtract_background = [&](std::optional<float> background) {
    foreground = copy_matrix(intensity, scratch.foreground);
    noise = remove_background(foreground, background, light_background_, scratch.border);
  };
  const auto add_variant = [&](int index, std::optional<FilterMode> mode) {
    const Matrix<float> plane = copy_matrix(foreground, scratch.plane);
    const auto result = mode ? scratch.clutter_filter.remove_clutter(plane, noise, *mode)
                             : scratch.clutter_filter.measure_foreground(plane, noise);
    const ForegroundStats variant_stats{result.perimeter, result.area};
    if (variant_stats.area > 0 &&
        std::find(stats + 1, stats + kVariantCount, variant_stats) == stats + kVariantCount) {
      stats[index] = variant_stats;
      resample(plane, result, nullptr, scratch, variants + index * size_ * size_);
    }
    return result.box;
  };
  subtract_background({});
  // Reject the unfiltered variant if its foreground box misses the image center.
  const Box center{image.height / 2, image.height / 2, image.width / 2, image.width / 2};
  if (add_variant(0, {}).gap(center) > 0 && remove_clutter_) stats[0] = {};
  if (const auto background = estimate_interior_background(intensity, scratch.border))
    subtract_background(background);
  for (int mode = 0; mode < kFilterModeCount; ++mode)
    add_variant(1 + mode, static_cast<FilterMode>(mode));
  if (const auto background = estimate_secondary_background(intensity)) {
    subtract_background(background);
    if (noise < kMaxNoise) add_variant(kVariantCount - 1, FilterMode::kConservative);
  }
}

void ImageNormalizer::resample(Matrix<float> plane, const ClutterFilter::Result& result,
                               const float* distortion, Scratch& scratch, float* out) const {
  Affine map = normalize_moments_ ? compute_moment_transform(plane)
                                  : compute_image_transform(plane.rows, plane.columns);
  if (normalize_moments_ && result.is_dot) {
    map.xu = map.yv = kDotScale * result.box.extent();
    map.xv = 0;
  }
  for (float* slope : {&map.xu, &map.xv, &map.yu, &map.yv}) *slope *= pixel_spacing_;
  if (remove_background_ && std::min(plane.rows, plane.columns) >= kMinDetailSize)
    thicken_strokes(plane, std::min(map.xu, map.yv), stroke_width_);
  const Matrix<float> source = downsample(plane, remove_background_, map, scratch.downsampled);

  const float* grid = grid_.data();
  if (distortion) {
    float* shifted = ensure_capacity(scratch.grid, std::ssize(grid_));
    std::transform(grid_.begin(), grid_.end(), distortion, shifted, std::plus());
    grid = shifted;
  }
  const int n_pixels = size_ * size_;
  kernels().warp_image({source.data, static_cast<int>(source.rows),
                        static_cast<int>(source.columns), map, grid, grid + n_pixels, size_, size_,
                        out});
  if (distortion && distortion[2 * n_pixels] != 0)
    std::transform(out, out + n_pixels, out, [](float value) { return 1 - value; });
}

}  // namespace ivnet
