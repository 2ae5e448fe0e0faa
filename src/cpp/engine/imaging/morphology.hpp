// Grayscale morphology and box blur, with square structuring elements.
#pragma once

#include "engine/base/memory.hpp"

namespace ivnet {

// Maximum filter over `radius` pixels along both axes.
void dilate(Matrix<float> image, Index radius);
// Minimum filter over the same window.
void erode(Matrix<float> image, Index radius);
// Mean filter over the same window, with zero padding.
void blur(Matrix<float> image, Index radius);

// Dilates strokes that would fade when resampled to output pixels of `pixel_size` input pixels.
// `image` peaks at 1 on a background of zeros.
void thicken_strokes(Matrix<float> image, float pixel_size, float stroke_width);

}  // namespace ivnet
