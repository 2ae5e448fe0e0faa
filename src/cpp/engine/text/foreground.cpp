#include "engine/text/foreground.hpp"

#include <array>
#include <cmath>
#include <numeric>

#include "engine/base/dispatch.hpp"
#include "engine/imaging/morphology.hpp"
#include "engine/imaging/resampling.hpp"
#include "engine/imaging/ruling_lines.hpp"

namespace ivnet {
namespace {

// An image is downsampled until its shorter side is at most this.
constexpr Index kMaxWorkingSize = 256;
// The morphology radius, half the maximum stroke width, is the shorter side divided by this.
constexpr Index kRadiusDivisor = 7;
// A small image may be a tight crop of bold print, so it gets a larger fraction, up to this radius.
constexpr Index kSmallImageRadius = 7;
// Contrast below this fraction of the intensity is background noise.
constexpr float kMinContrast = 0.06f;
// Fractions of the peak foreground: the threshold for ruling lines, and the weakest stroke that is
// normalized to 1. That stroke must also exceed the noise by kMinSignalToNoise.
constexpr float kMinLineIntensity = 0.1f;
constexpr float kMinStrokeIntensity = 0.4f;
constexpr float kMinSignalToNoise = 6;
// Added to the noise thresholds, as a fraction of the intensity range.
constexpr float kNoiseMargin = 0.02f;
constexpr int kBins = 256;

// With a dark foreground, most pixels are near their local maximum. Uniform regions contribute 0.
bool has_dark_foreground(Matrix<const float> plane, Matrix<const float> local_max,
                         Matrix<const float> local_min) {
  double balance = 0, range = 0;
  for (Index y = 0; y < plane.rows; ++y) {
    float sum = 0, spread = 0;
#pragma omp simd reduction(+ : sum, spread)
    for (Index x = 0; x < plane.columns; ++x) {
      sum += 2 * plane[y][x] - local_max[y][x] - local_min[y][x];
      spread += local_max[y][x] - local_min[y][x];
    }
    balance += sum;
    range += spread;
  }
  // Bold print in a tight crop is half foreground; for such images, prefer dark.
  const float mean = std::reduce(plane.data, plane[plane.rows]) / plane.values().size();
  return balance >= (range > 0.8 * plane.values().size() && mean > 0.3f ? -0.4 * range : 0);
}

// Quantiles of values in [0, 1].
class Histogram {
 public:
  explicit Histogram(std::span<const float> values) : total_(values.size()) {
    Buffer<std::uint8_t> bins(values.size());
    std::ranges::transform(values, bins.begin(), [](float value) {
      return static_cast<int>(value * (kBins - 1) + 0.5f);
    });
    for (std::uint8_t bin : bins) ++counts_[bin];
  }

  float quantile(float fraction) const {
    int bin = 0;
    for (Index cumulative = counts_[0]; cumulative < fraction * total_ && bin < kBins - 1;)
      cumulative += counts_[++bin];
    return static_cast<float>(bin) / (kBins - 1);
  }

 private:
  std::array<int, kBins> counts_{};
  Index total_;
};

}  // namespace

ForegroundExtractor::Result ForegroundExtractor::extract_foreground(Matrix<const float> intensity) {
  image_ = intensity;
  return extract_region({0, static_cast<int>(image_.rows), 0, static_cast<int>(image_.columns)});
}

ForegroundExtractor::Result ForegroundExtractor::refine_region(Box box) {
  const int margin = std::max(box.height(), 6), scale_x = to_image_.xu, scale_y = to_image_.yv;
  return extract_region({std::max(0, scale_y * (box.top - margin)),
                         std::min<int>(image_.rows, scale_y * (box.bottom + margin)),
                         std::max(0, scale_x * (box.left - 2 * margin)),
                         std::min<int>(image_.columns, scale_x * (box.right + 2 * margin))});
}

ForegroundExtractor::Result ForegroundExtractor::extract_region(Box region) {
  Matrix<const float> source = image_;
  if (region.height() < image_.rows || region.width() < image_.columns) {
    source = {ensure_capacity(region_, Index{region.height()} * region.width()), region.height(),
              region.width()};
    for (int y = 0; y < source.rows; ++y)
      std::copy_n(image_[region.top + y] + region.left, source.columns,
                  &region_[y * source.columns]);
  }
  const float step = ceil_div(std::min(source.rows, source.columns), kMaxWorkingSize);
  Affine transform{step, 0, 0, 0, step, 0};
  const Matrix<float> plane = downsample(source, 0, transform, downsampled_);
  to_image_ = {step, 0, region.left + (step - 1) / 2, 0, step, region.top + (step - 1) / 2};
  Result result{{}, {}, to_image_, true};

  const auto [low, high] = normalize_range(plane.data, plane.rows * plane.columns);
  const float min_contrast = kMinContrast * std::max(std::abs(low), std::abs(high));
  if (high - low <= min_contrast) return result;
  const Index size = std::min(plane.rows, plane.columns);
  const Index radius =
      std::max({Index{2}, size / kRadiusDivisor, std::min(size / 4, kSmallImageRadius)});
  const Matrix<float> local_max = copy_matrix(plane, local_max_),
                      local_min = copy_matrix(plane, local_min_);
  dilate(local_max, radius);
  erode(local_min, radius);
  const bool is_dark = result.is_dark = has_dark_foreground(plane, local_max, local_min);
  const Matrix<float> background = is_dark ? local_max : local_min;
  (is_dark ? erode : dilate)(background, radius);
  const std::span foreground = plane.values();
  for (std::size_t i = 0; i < foreground.size(); ++i)
    foreground[i] = std::abs(foreground[i] - background.data[i]);

  // The lower quantiles measure background noise. Only a tight crop is over half foreground.
  const Histogram histogram(foreground);
  const float median =
      std::min(histogram.quantile(0.5f), 3 * histogram.quantile(0.25f) + kNoiseMargin);
  const float noise = median - histogram.quantile(0.16f);  // One σ of a normal distribution.
  const float threshold = median + noise / 2 + kNoiseMargin;
  for (float& value : foreground) value = value > threshold ? value - threshold : 0;
  const auto get_peak = [&] { return kernels().reduce_max(foreground.data(), foreground.size()); };
  erase_field_ruling_lines(plane, std::max(kMinLineIntensity * get_peak(), noise));

  const float peak = get_peak();
  if (peak < 2.5f * noise || peak * (high - low) <= min_contrast) return result;
  const Matrix<float> contrast = copy_matrix(plane, local_max_);
  dilate(contrast, std::max<Index>(3, radius));
  const float min_divisor =
      std::max(kMinStrokeIntensity * peak, std::min(peak, kMinSignalToNoise * noise));
  for (std::size_t i = 0; i < foreground.size(); ++i) {
    foreground[i] /= std::max(contrast.data[i], min_divisor);
    contrast.data[i] /= peak;
  }
  result.foreground = plane;
  result.contrast = contrast;
  return result;
}

}  // namespace ivnet
