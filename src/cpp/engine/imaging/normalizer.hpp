// Normalizes any image to the network's input layer: a square plane of fixed size.
#pragma once

#include "engine/imaging/clutter.hpp"

namespace ivnet {

inline constexpr int kColorFeatureCount = 4, kShapeFeatureCount = 6;

class ImageNormalizer {
 public:
  struct Scratch {
    Buffer<float> intensity, foreground, plane, downsampled, border, grid;
    ClutterFilter clutter_filter;
  };

  struct ForegroundStats {
    float perimeter = 0, area = 0;

    bool operator==(const ForegroundStats&) const = default;
  };

  // No filter, each FilterMode, and kConservative against the secondary background.
  static constexpr int kVariantCount = kFilterModeCount + 2;

  // The output is size × size. `pixel_spacing` is in the units of compute_moment_transform if
  // `normalize_moments`, else of compute_image_transform. `remove_clutter` applies kConservative.
  // Thin strokes are dilated to `stroke_width` output pixels.
  ImageNormalizer(int size, float pixel_spacing, bool remove_background, bool light_background,
                  bool normalize_moments, bool remove_clutter, float stroke_width);

  int size() const { return size_; }

  // Writes size² values. `distortion` is null, or holds size² x shifts and size² y shifts in output
  // pixels, then a flag that inverts the intensities. Returns whether clutter makes the result
  // ambiguous, so that another variant may be better.
  bool normalize_image(const ImageView& image, const float* distortion, Scratch& scratch,
                       float* out) const;
  // Writes kVariantCount normalized images and their `stats`, which are zero for a variant that is
  // blank, duplicates an earlier one, or does not apply.
  void normalize_variants(const ImageView& image, Scratch& scratch, float* variants,
                          ForegroundStats* stats) const;
  // Writes what normalization discards: the color features, then the shape features.
  void compute_auxiliary_features(const ImageView& image, Scratch& scratch, float* out) const;

 private:
  ClutterFilter::Result extract_foreground(Matrix<float> plane, Scratch& scratch) const;
  void resample(Matrix<float> plane, const ClutterFilter::Result& result, const float* distortion,
                Scratch& scratch, float* out) const;

  int size_;
  float pixel_spacing_;
  bool remove_background_, light_background_, normalize_moments_, remove_clutter_;
  float stroke_width_;
  Buffer<float> grid_;
};

}  // namespace ivnet
