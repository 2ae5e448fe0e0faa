// Separates the foreground from a plain background of any intensity.
#pragma once

#include <optional>

#include "engine/base/memory.hpp"

namespace ivnet {

struct BorderStats {
  float mean, median, mad;  // `mad` is the median absolute deviation.
};

// All of these take intensities in [0, 1].
BorderStats compute_border_stats(Matrix<const float> image, Buffer<float>& scratch);

// The dominant intensity, if it differs from the border's, which may be a box or a dark edge.
std::optional<float> estimate_interior_background(Matrix<const float> image,
                                                  Buffer<float>& scratch);
// The intensity of a second large region that differs from the dominant one, if there is any.
std::optional<float> estimate_secondary_background(Matrix<const float> image);

// Rewrites `image` as foreground in (0, 1] on a background of exact zeros, and returns the noise
// level (3σ) on that scale. Unless `background` is given, it is estimated from the border.
// `expect_light` biases the polarity of a tight crop, whose border is partly foreground.
float remove_background(Matrix<float> image, std::optional<float> background, bool expect_light,
                        Buffer<float>& scratch);

}  // namespace ivnet
