#include "engine/imaging/image.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

namespace ivnet {
namespace {

constexpr auto to_float = [](auto value) { return static_cast<float>(value); };

template <class Pixel>
struct Range {
  Pixel low, high;

  // Returns 0 if `low` and `high` differ only by rounding.
  Pixel inverse_width() const {
    using Limits = std::numeric_limits<Pixel>;
    const Pixel tolerance = 8 * Limits::epsilon() * std::max(std::abs(low), std::abs(high));
    return high - low > tolerance + Limits::min() ? 1 / (high - low) : 0;
  }
};

template <class Pixel>
Range<Pixel> compute_finite_range(const Pixel* values, Index count) {
  Pixel low = values[0], high = values[0], zero_if_finite = 0;
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : zero_if_finite)
  for (Index i = 0; i < count; ++i) {
    low = values[i] < low ? values[i] : low;
    high = values[i] > high ? values[i] : high;
    zero_if_finite += values[i] * 0;
  }
  require(zero_if_finite == 0 && std::isfinite(high - low),
          "an image contains NaN, infinity or a value that is too large");
  return {low, high};
}

using Weights = std::array<float, 3>;
// ITU-R BT.601, the weights that Pillow uses.
constexpr Weights kLuma = {0.299f, 0.587f, 0.114f};
// Luma is used unless one channel has this many times its contrast.
constexpr float kMaxContrastLoss = 4;

template <class Pixel, class Read>
float mix_channels(const Weights& weights, const Pixel* rgb, Read read) {
  return weights[0] * read(rgb[0]) + weights[1] * read(rgb[1]) + weights[2] * read(rgb[2]);
}

struct MinMax {
  float low = std::numeric_limits<float>::max(), high = -low;

  void update(float value) { low = std::min(low, value), high = std::max(high, value); }
  float width() const { return high - low; }
};

// Chooses luma, or the strongest channel if luma loses most of the contrast, as with red on green.
template <class Pixel, class Read, class IsVisible>
Weights choose_weights(const Pixel* pixels, Index count, int channels, Read read,
                       IsVisible is_visible) {
  MinMax luma;
  std::array<MinMax, 3> ranges;
  for (Index i = 0; i < count; ++i, pixels += channels) {
    if (!is_visible(i)) continue;
    luma.update(mix_channels(kLuma, pixels, read));
    for (int channel = 0; channel < 3; ++channel) ranges[channel].update(read(pixels[channel]));
  }
  const auto widest = std::ranges::max_element(ranges, {}, &MinMax::width);
  if (widest->width() <= kMaxContrastLoss * luma.width()) return kLuma;
  Weights weights{};
  weights[widest - ranges.begin()] = 1;
  return weights;
}

// Composites over a gray that keeps the foreground visible.
template <class Pixel>
void composite_alpha(const Pixel* rgba, Index count, float max_alpha, float* out) {
  const auto is_visible = [&](Index i) { return rgba[4 * i + 3] > max_alpha / 2; };
  const Weights weights = choose_weights(rgba, count, 4, to_float, is_visible);
  MinMax range;
  Index n_visible = 0;
  for (Index i = 0; i < count; ++i) {
    if (is_visible(i))
      range.update(out[n_visible++] = mix_channels(weights, rgba + 4 * i, to_float));
  }
  const float white =
      std::max({range.high, max_alpha, sizeof(Pixel) == 1 || max_alpha > 1 ? 255.f : 1.f});
  float fill = range.low > white - range.high ? 0 : white;
  if (2 * n_visible > count && range.width() > white / 4) {
    // An opaque scan with a transparent border: fill the border with the background intensity.
    std::nth_element(out, out + n_visible / 2, out + n_visible);
    fill = out[n_visible / 2];
  }
  for (Index i = 0; i < count; ++i) {
    const float alpha = rgba[4 * i + 3] / max_alpha;
    out[i] = alpha * mix_channels(weights, rgba + 4 * i, to_float) + (1 - alpha) * fill;
  }
}

template <class Pixel>
bool has_equal_channels(const Pixel* pixels, Index count, int channels) {
  for (const Pixel* pixel = pixels; pixel < pixels + count * channels; pixel += channels) {
    if (pixel[0] != pixel[1] || pixel[0] != pixel[2]) return false;
    if (channels == 4 && pixel[3] != pixels[3]) return false;
  }
  return true;
}

template <class Pixel, class Read>
void to_gray(const Pixel* pixels, Index count, int channels, Read read, float* out) {
  if (channels == 1) return void(std::transform(pixels, pixels + count, out, read));
  // Check every channel now: a NaN in the alpha or an unused channel would not reach the result.
  if constexpr (std::is_same_v<Pixel, float>) compute_finite_range(pixels, count * channels);
  if (has_equal_channels(pixels, count, channels)) {
    // Luma would round, and the image would then differ from its copy with one channel.
    for (Index i = 0; i < count; ++i) out[i] = read(pixels[i * channels]);
    return;
  }
  if (channels == 4) {
    MinMax alpha;
    for (Index i = 0; i < count; ++i) alpha.update(pixels[4 * i + 3]);
    if (alpha.width() > 0 && alpha.high > 0) return composite_alpha(pixels, count, alpha.high, out);
  }
  const auto mix_image = [&](const Weights& weights) {
    for (Index i = 0; i < count; ++i) out[i] = mix_channels(weights, pixels + i * channels, read);
  };
  mix_image(kLuma);
  // Fast path: the joint range of all channels usually shows that luma keeps enough contrast.
  const auto luma = compute_finite_range(out, count);
  const auto all = compute_finite_range(pixels, count * channels);
  if (read(all.high) - read(all.low) <= kMaxContrastLoss * (luma.high - luma.low)) return;
  mix_image(choose_weights(pixels, count, channels, read, [](Index) { return true; }));
}

}  // namespace

bool is_gray(const ImageView& image) {
  return image.channels == 1 || visit_pixels(image, [&](const auto* pixels) {
           return has_equal_channels(pixels, Index{image.height} * image.width, image.channels);
         });
}

void check_finite(std::span<const float> values) {
  compute_finite_range(values.data(), values.size());
}

std::pair<float, float> normalize_range(float* values, Index count) {
  const auto range = compute_finite_range(values, count);
  const float scale = range.inverse_width();
  for (Index i = 0; i < count; ++i) values[i] = (values[i] - range.low) * scale;
  return {range.low, range.high};
}

void read_intensity(const ImageView& image, float* out) {
  const Index count = Index{image.height} * image.width;
  if (image.type == PixelType::kByte) {
    to_gray(static_cast<const std::uint8_t*>(image.pixels), count, image.channels, to_float, out);
  } else if (image.type == PixelType::kFloat) {
    to_gray(static_cast<const float*>(image.pixels), count, image.channels, to_float, out);
  } else {
    // Shift and scale before rounding, as the values may exceed float32's range or precision.
    const auto* pixels = static_cast<const double*>(image.pixels);
    const auto range = compute_finite_range(pixels, count * image.channels);
    // A power of two scales exactly, so integer values give the same result in any pixel type.
    const double scale = std::exp2(std::logb(range.inverse_width()));
    const auto rescale = [&](double value) { return to_float((value - range.low) * scale); };
    to_gray(pixels, count, image.channels, rescale, out);
  }
}

void read_normalized_intensity(const ImageView& image, float* out) {
  read_intensity(image, out);
  normalize_range(out, Index{image.height} * image.width);
}

Matrix<float> load_intensity(const ImageView& image, Buffer<float>& buffer) {
  float* pixels = ensure_capacity(buffer, Index{image.height} * image.width);
  read_normalized_intensity(image, pixels);
  return {pixels, image.height, image.width};
}

std::uint64_t hash_image(const ImageView& image, bool include_color) {
  include_color = include_color && !is_gray(image);
  const Index count = Index{image.height} * image.width * (include_color ? image.channels : 1);
  const auto mix = [](std::uint64_t bits) {
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93;
    return bits ^ bits >> 32;
  };
  const auto hash = [&](const auto* values) {
    std::uint64_t sum = mix(image.width);
    for (Index i = 0; i < count; ++i) {
      // Adding zero turns -0 into 0.
      sum += mix(std::bit_cast<std::uint64_t>(values[i] + 0.) + i * 0x9E3779B97F4A7C15);
    }
    return sum;
  };
  if (include_color || image.channels == 1) return visit_pixels(image, hash);
  std::vector<float> gray(count);
  read_intensity(image, gray.data());
  if (image.type == PixelType::kByte) std::ranges::transform(gray, gray.begin(), rintf);
  return hash(gray.data());
}

}  // namespace ivnet
