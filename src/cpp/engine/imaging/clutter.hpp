// Separates a character from clutter: ruling lines, edges, small components and its neighbors.
//
// Shape alone is sometimes ambiguous. So there are several filter modes, and the classifier selects
// the result that it recognizes best.
#pragma once

#include "engine/imaging/components.hpp"

namespace ivnet {

// An image whose shorter side is below this, in pixels, is assumed to hold no clutter.
inline constexpr Index kMinClutterSize = 20;

enum class FilterMode {
  kConservative,       // Removes only what almost no character contains.
  kAllLines,           // Also removes every long, thin, straight line.
  kMainComponent,      // Keeps the main component, and any large ones within its box.
  kEnclosed,           // Removes the main component, such as a ring, and keeps its interior.
  kTrimSides,          // Trims neighboring characters that touch this one.
  kRemoveThin,         // Removes structures much thinner than the stroke width.
  kRemoveThick,        // Removes structures much thicker, such as shadows and blots.
  kRemoveLowContrast,  // Removes structures of much lower intensity than the strokes.
};
inline constexpr int kFilterModeCount = 8;

class ClutterFilter {
 public:
  struct Result {
    bool is_modified = false;   // Some foreground was removed.
    bool is_ambiguous = false;  // More than small components was removed, or an underline was kept.
    Box box{};                  // Bounds the remaining foreground; empty if there is none.
    float perimeter = 0;        // Of the remaining foreground.
    float area = 0;
    float peak = 1;       // Maximum intensity of the main component.
    bool is_dot = false;  // Only a small blob remains.

    void add_component(const Component& component) {
      box = area ? box.merged_with(component.box) : component.box;
      perimeter += component.perimeter;
      area += component.area;
    }
  };

  // `image` peaks at 1 on a background of zeros, also afterwards unless it is blank. `noise` bounds
  // the background noise. If `mode` does not apply to the image, the result is empty.
  Result remove_clutter(Matrix<float> image, float noise, FilterMode mode);
  // Computes the box, perimeter and area without removing anything.
  Result measure_foreground(Matrix<const float> image, float noise);

 private:
  Result isolate_character(Matrix<float> image, float min_threshold, float noise, FilterMode mode);
  bool filter_pixels(Matrix<float> image, FilterMode mode);

  ComponentLabeler components_;
  Buffer<float> copy_;
};

}  // namespace ivnet
