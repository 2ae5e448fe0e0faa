// Box-filter downsampling, which prevents aliasing in a following warp.
#pragma once

#include "engine/base/memory.hpp"

namespace ivnet {

// Pixels to average along an axis of `size`, so that sampling at `step` does not alias.
int compute_box_size(float step, Index size);

// Averages boxes of pixels as large as the steps of `map`, adds a `margin` of zeros, and updates
// `map` to match.
Matrix<float> downsample(Matrix<const float> image, int margin, Affine& map, Buffer<float>& buffer);

}  // namespace ivnet
