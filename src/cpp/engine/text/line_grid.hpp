// Where a text line lies in its image: the sampling grid that dewarps and scales it.
#pragma once

#include "engine/base/memory.hpp"

namespace ivnet {

// The rows of a line image, and those of them that a digit or a capital spans.
inline constexpr int kLineHeight = 30;
inline constexpr float kTextHeight = 20;
// About 450 characters.
inline constexpr Index kMaxLineLength = 8192;
// The blank columns at either end of a line image.
inline constexpr int kLineMargin = 8;

// One column of a dewarped line. Its pixel v, counted from the center, is at (x, y) + v (dx, dy).
struct ColumnSample {
  float x, y, dx, dy;
};

// The plane that a line is sampled from: the intensity, with text of either polarity, or the
// foreground without ruling lines.
enum class LineSource { kDarkText, kLightText, kForeground };

struct LineGrid {
  LineSource source;
  std::vector<ColumnSample> columns;  // At least two, by increasing x.

  const ColumnSample& get_middle() const { return columns[columns.size() / 2]; }
  float get_mean_step() const { return (columns.back().x - columns[0].x) / (columns.size() - 1); }
};

// A straight line across a whole image. `center` and `height` are fractions of the image's height,
// and `aspect` is the ratio of the column spacing to the row spacing.
struct Band {
  float center, height, slant, aspect;
  LineSource source;
};

// A change of a grid. `shift` is downward, in text heights.
struct Adjustment {
  float shift, log_height, slant, log_aspect;

  bool operator==(const Adjustment&) const = default;
};

LineGrid create_band_grid(Band band, Index image_height, Index image_width);

// Interpolates `knots`, which are evenly spaced from the first column to the last.
LineGrid adjust_grid(const LineGrid& grid, std::span<const Adjustment> knots);

// Whether either line's center is within the other's text, at the middle of their common extent.
bool is_same_line(const LineGrid& first, const LineGrid& second);

}  // namespace ivnet
