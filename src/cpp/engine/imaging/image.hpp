// Views of the caller's images, and their conversion to one plane of intensities.
#pragma once

#include <algorithm>

#include "engine/base/memory.hpp"

namespace ivnet {

// 64 megapixels. Positions within an image are 32-bit.
inline constexpr Index kMaxPixels = Index{1} << 26;

// An image whose shorter side is below this, in pixels, is not checked for shadows or thin strokes.
inline constexpr Index kMinDetailSize = 32;

// The pixels of rows [top, bottom) and columns [left, right).
struct Box {
  int top, bottom, left, right;

  bool operator==(const Box&) const = default;
  int width() const { return right - left; }
  int height() const { return bottom - top; }
  int extent() const { return std::max(width(), height()); }
  bool empty() const { return extent() == 0; }
  // The Chebyshev distance between the boxes, in pixels.
  int gap(Box other) const {
    return std::max(
        {0, other.top - bottom, top - other.bottom, other.left - right, left - other.right});
  }
  bool contains(Box other) const { return merged_with(other) == *this; }
  Box merged_with(Box other) const {
    return {std::min(top, other.top), std::max(bottom, other.bottom), std::min(left, other.left),
            std::max(right, other.right)};
  }
};

enum class PixelType { kByte, kFloat, kDouble };

// Contiguous: height × width × channels, with 1 (gray), 3 (RGB) or 4 (RGBA) channels.
struct ImageView {
  const void* pixels;
  PixelType type;
  int height, width, channels;
};

// Returns visit(pixels), with the pixels in their own type.
template <class Visit>
auto visit_pixels(const ImageView& image, Visit visit) {
  if (image.type == PixelType::kByte) return visit(static_cast<const std::uint8_t*>(image.pixels));
  if (image.type == PixelType::kFloat) return visit(static_cast<const float*>(image.pixels));
  return visit(static_cast<const double*>(image.pixels));
}

// Returns whether the image has one channel, or equal color channels and a constant alpha.
bool is_gray(const ImageView& image);

// Throws on NaN and infinity.
void check_finite(std::span<const float> values);

// Rescales the values to span [0, 1], or to zeros if all are equal. Returns their original minimum
// and maximum. Throws on NaN and infinity.
std::pair<float, float> normalize_range(float* values, Index count);

// Writes the image's intensity, in the units of its pixels. Doubles are shifted and scaled first.
void read_intensity(const ImageView& image, float* out);

// Writes the image's intensity, rescaled to span [0, 1].
void read_normalized_intensity(const ImageView& image, float* out);

// The same, in `buffer`.
Matrix<float> load_intensity(const ImageView& image, Buffer<float>& buffer);

// Hashes the image's size and values, whatever their type. Unless `include_color` is set and the
// image has color, hashes its grayscale copy. Model files store the hash, so it must never change.
std::uint64_t hash_image(const ImageView& image, bool include_color);

}  // namespace ivnet
