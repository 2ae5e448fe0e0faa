// Groups a field's components into text lines, and estimates each line's center curve and slant.
#pragma once

#include "engine/imaging/components.hpp"
#include "engine/text/line_grid.hpp"

namespace ivnet {

// In pixels. No character is legible below it.
inline constexpr int kMinLineHeight = 5;

struct TextLine {
  std::vector<Component> members;
  Box box{};
  float weight = 0;  // Estimated amount of text.
};

// Candidate text lines of at least `min_height` rows, in descending order of weight.
std::vector<TextLine> group_lines(std::span<Component> components, Matrix<const float> contrast,
                                  int min_height);

// Columns one output pixel apart that remove the line's skew and slant, and normalize its height.
std::vector<ColumnSample> compute_dewarp_grid(Matrix<const float> image, const TextLine& line);

}  // namespace ivnet
