#include "engine/imaging/background.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/imaging/image.hpp"
#include "engine/imaging/morphology.hpp"

namespace ivnet {
namespace {

constexpr float kDeviationsPerMad = 1.4826f;

std::span<float> copy_border(Matrix<const float> image, Buffer<float>& scratch) {
  float* const first = ensure_capacity(scratch, 2 * (image.rows + image.columns));
  float* next = std::copy_n(image[0], image.columns, first);
  next = std::copy_n(image[image.rows - 1], image.columns, next);
  for (Index y = 0; y < image.rows; ++y) {
    *next++ = image[y][0];
    *next++ = image[y][image.columns - 1];
  }
  return {first, next};
}

float compute_median(std::span<float> values) {
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

float compute_mean(std::span<const float> values) {
  return std::reduce(values.begin(), values.end()) / values.size();
}

// Intensities that differ by less than this belong to the same background.
constexpr float kBackgroundTolerance = 0.3f;

// A shadow's intensity at the border lies in this range, as fractions of the foreground peak.
constexpr float kMinShadow = 0.2f, kMaxShadow = 0.75f;
// Added to the noise threshold to cover compression artifacts around strokes.
constexpr float kArtifactMargin = 0.02f;

// Samples a Fibonacci lattice, which has few points on any horizontal or vertical line.
auto sample_intensities(Matrix<const float> image) {
  constexpr unsigned kPoints = 89, kStep = 55;
  std::array<float, kPoints> samples;
  for (unsigned i = 0; i < kPoints; ++i) {
    samples[i] = image[(2 * i + 1) * image.rows / (2 * kPoints)]
                      [(2 * (i * kStep % kPoints) + 1) * image.columns / (2 * kPoints)];
  }
  return samples;
}

// Statistics of the samples near `background`, for use instead of the border's.
BorderStats compute_background_stats(Matrix<const float> image, float background) {
  auto samples = sample_intensities(image);
  for (float& sample : samples) sample = std::abs(sample - background);
  const auto others = std::partition(samples.begin(), samples.end(),
                                     [](float offset) { return offset < kBackgroundTolerance; });
  const std::span offsets(samples.begin(), others);
  return {background, background, offsets.empty() ? 0 : compute_median(offsets)};
}

// Uneven illumination: a quadratic in coordinates that span [-1, 1].
struct Shading {
  static constexpr int kTerms = 6;
  using Terms = std::array<double, kTerms>;

  static Terms terms(double x, double y) { return {1, x, y, x * x, x * y, y * y}; }
  static float coordinate(Index index, Index size) { return (2.f * index + 1) / size - 1; }

  float evaluate(float x, float y) const {
    return (c[0] + y * (c[2] + y * c[5])) + x * (c[1] + y * c[4] + x * c[3]);
  }

  std::array<float, kTerms> c{};
  float noise = 0;
};

struct Sample {
  float x, y, value;
};

// One least-squares update from the samples within `tolerance` of the current surface.
void refit_shading(Shading& shading, std::span<const Sample> samples, float tolerance) {
  constexpr int n = Shading::kTerms;
  double system[n][n + 1] = {};
  for (const Sample& sample : samples) {
    const double residual = sample.value - shading.evaluate(sample.x, sample.y);
    if (std::abs(residual) > tolerance) continue;
    const auto terms = Shading::terms(sample.x, sample.y);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) system[i][j] += terms[i] * terms[j];
      system[i][n] += terms[i] * residual;
    }
  }
  for (int i = 0; i < n; ++i) system[i][i] += 0.1;  // Ridge term for tiny images.
  for (int pivot = 0; pivot < n; ++pivot) {
    for (int i = 0; i < n; ++i) {
      const double ratio = i == pivot ? 0 : system[i][pivot] / system[pivot][pivot];
      for (int j = pivot; j <= n; ++j) system[i][j] -= ratio * system[pivot][j];
    }
  }
  for (int i = 0; i < n; ++i) shading.c[i] += static_cast<float>(system[i][n] / system[i][i]);
}

// Robust fit: starts from the border's median, and selects the inliers anew in each iteration.
Shading fit_shading(Matrix<const float> image, const BorderStats& border) {
  constexpr Index kSamplesPerAxis = 20;
  constexpr int kIterations = 4;
  Shading shading{.c = {border.median}, .noise = kDeviationsPerMad * border.mad};
  if (border.mad == 0) return shading;

  std::vector<Sample> samples;
  for (Index i = 0; i < kSamplesPerAxis * kSamplesPerAxis; ++i) {
    const Index y = i / kSamplesPerAxis * (image.rows - 1) / (kSamplesPerAxis - 1);
    const Index x = i % kSamplesPerAxis * (image.columns - 1) / (kSamplesPerAxis - 1);
    samples.push_back(
        {Shading::coordinate(x, image.columns), Shading::coordinate(y, image.rows), image[y][x]});
  }
  std::vector<float> residuals(samples.size());
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    refit_shading(shading, samples, 2.5f * shading.noise + 0.01f);
    std::ranges::transform(samples, residuals.begin(), [&](const Sample& sample) {
      return std::abs(sample.value - shading.evaluate(sample.x, sample.y));
    });
    shading.noise = std::min(shading.noise, kDeviationsPerMad * compute_median(residuals));
  }
  return shading;
}

// Describes an image after its shading is subtracted.
struct Residual {
  Shading shading;
  float sign, peak;  // Polarity (±1) and maximum magnitude of the foreground.
};

Residual subtract_shading(Matrix<float> image, const BorderStats& initial) {
  const Shading shading = fit_shading(image, initial);
  const int width = static_cast<int>(image.columns);
  float skewness = 0, low = 0, high = 0;
  for (Index y = 0; y < image.rows; ++y) {
    const float v = Shading::coordinate(y, image.rows);
    float* row = image[y];
#pragma omp simd reduction(+ : skewness) reduction(min : low) reduction(max : high)
    for (int x = 0; x < width; ++x) {
      const float residual = row[x] -= shading.evaluate((2.f * x + 1) / width - 1, v);
      skewness += residual * residual * residual;
      low = residual < low ? residual : low;
      high = residual > high ? residual : high;
    }
  }
  // Noise is symmetric about the background, so the sign of the skewness is the foreground's.
  return skewness < 0 ? Residual{shading, -1, -low} : Residual{shading, 1, high};
}

// A shadow crosses the border. So may a stroke, but with the full foreground intensity.
bool has_shadow(Matrix<const float> image, const Residual& residual, Buffer<float>& scratch) {
  if (std::min(image.rows, image.columns) < kMinDetailSize) return false;
  const auto [low, high] = std::ranges::minmax(copy_border(image, scratch));
  const float border_peak = residual.sign < 0 ? -low : high;
  return border_peak > kMinShadow * residual.peak && border_peak < kMaxShadow * residual.peak;
}

// Replaces the residual by the top-hat transform, with a square of 2/5 of the image size. The
// square may extend past the border, as a shadow does.
void remove_shadow(Matrix<float> image, const Residual& residual, Buffer<float>& scratch) {
  const Index radius = std::max(image.rows, image.columns) / 5;
  const Index padding = std::min({radius, image.rows, image.columns});
  Matrix<float> background{nullptr, image.rows + 2 * padding, image.columns + 2 * padding};
  background.data = ensure_capacity(scratch, background.rows * background.columns);
  std::ranges::fill(background.values(), INFINITY);
  for (Index y = 0; y < image.rows; ++y) {
    const float v = Shading::coordinate(y, image.rows);
    for (Index x = 0; x < image.columns; ++x) {
      image[y][x] += residual.shading.evaluate(Shading::coordinate(x, image.columns), v);
      image[y][x] *= residual.sign;
      background[y + padding][x + padding] = image[y][x];
    }
  }
  erode(background, radius);
  dilate(background, radius);
  // A shadow is multiplicative, so contrast is divided by the range that the illumination allows.
  const float max_intensity = std::ranges::max(image.values());
  const auto contrast = [&](float foreground, float illumination) {
    return (foreground - illumination) / std::max(max_intensity - illumination, 0.25f);
  };
  for (Index y = 0; y < image.rows; ++y) {
    std::transform(image[y], image[y + 1], background[y + padding] + padding, image[y], contrast);
  }
}

}  // namespace

BorderStats compute_border_stats(Matrix<const float> image, Buffer<float>& scratch) {
  const auto values = copy_border(image, scratch);
  BorderStats border{compute_mean(values), compute_median(values), 0};
  for (float& value : values) value = std::abs(value - border.median);
  border.mad = compute_median(values);
  return border;
}

std::optional<float> estimate_interior_background(Matrix<const float> image,
                                                  Buffer<float>& scratch) {
  auto samples = sample_intensities(image);
  const float border = compute_mean(copy_border(image, scratch));
  const auto matches_border = [&](float sample) {
    return std::abs(sample - border) < kBackgroundTolerance;
  };
  if (2 * std::ranges::count_if(samples, matches_border) > std::ssize(samples)) return {};
  return compute_median(samples);
}

std::optional<float> estimate_secondary_background(Matrix<const float> image) {
  auto samples = sample_intensities(image);
  const float dominant = compute_median(samples);
  const auto is_dominant = [&](float sample) {
    return std::abs(sample - dominant) < kBackgroundTolerance;
  };
  const std::span others(std::partition(samples.begin(), samples.end(), is_dominant),
                         samples.end());
  if (4 * others.size() < samples.size()) return {};
  return compute_median(others);
}

float remove_background(Matrix<float> image, std::optional<float> background, bool expect_light,
                        Buffer<float>& scratch) {
  const std::span pixels = image.values();
  const auto border = copy_border(image, scratch);
  const bool is_light = compute_mean(border) > (expect_light ? 0.4f : 0.6f);
  // Fast path: a border that is a quarter pure black or white indicates a noise-free image.
  const auto is_saturated = [&](float value) { return std::abs(value - is_light) < 1e-6f; };
  if (!background && 4 * std::ranges::count_if(border, is_saturated) >= std::ssize(border)) {
    if (is_light) std::ranges::transform(pixels, pixels.begin(), [](float v) { return 1 - v; });
    return 0;
  }

  Residual residual =
      subtract_shading(image, background ? compute_background_stats(image, *background)
                                         : compute_border_stats(image, scratch));
  if (has_shadow(image, residual, scratch)) {
    remove_shadow(image, residual, scratch);
    residual = subtract_shading(image, compute_border_stats(image, scratch));
  }
  const float sign = residual.sign, noise = residual.shading.noise;
  const float threshold = 2 * noise + kArtifactMargin, peak = residual.peak - threshold;
  // If the peak barely exceeds the noise, the image is blank.
  const float scale = peak > 2 * noise + 1e-6f ? 1 / peak : 0;
  for (float& pixel : pixels) pixel = std::max(0.f, sign * pixel - threshold) * scale;
  return std::max(0.f, 3 * noise - threshold) * scale;
}

}  // namespace ivnet
