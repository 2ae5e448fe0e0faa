// Separates a field's foreground from a background of any intensity, texture and ruling lines.
#pragma once

#include "engine/imaging/image.hpp"

namespace ivnet {

class ForegroundExtractor {
 public:
  struct Result {
    Matrix<float> foreground;      // Each stroke is normalized to peak near 1. No rows if blank.
    Matrix<const float> contrast;  // Relative contrast of the strokes near each pixel, up to 1.
    Affine to_image;
    bool is_dark;  // The polarity of the foreground.
  };

  // Borrows `intensity`. The result is valid until the next call.
  Result extract_foreground(Matrix<const float> intensity);
  // Repeats the extraction around `box`, in the coordinates of extract_foreground's last result.
  Result refine_region(Box box);

 private:
  Result extract_region(Box region);

  Matrix<const float> image_;
  Affine to_image_;
  Buffer<float> region_, downsampled_, local_max_, local_min_;
};

}  // namespace ivnet
