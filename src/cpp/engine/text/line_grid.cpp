#include "engine/text/line_grid.hpp"

#include <algorithm>
#include <cmath>

namespace ivnet {
namespace {

// In image pixels. Text of 5 pixels is the smallest that is legible.
constexpr float kMinRowSpacing = 0.25f;
constexpr float kMinAspect = 0.3f;
constexpr float kMaxAspect = 2;

const ColumnSample& find_column(const LineGrid& grid, float x) {
  return *std::ranges::lower_bound(grid.columns.begin(), grid.columns.end() - 1, x, {},
                                   &ColumnSample::x);
}

}  // namespace

LineGrid create_band_grid(Band band, Index image_height, Index image_width) {
  const float spacing = std::max(kMinRowSpacing, band.height * image_height / kTextHeight);
  const float step = std::clamp(band.aspect, kMinAspect, kMaxAspect) * spacing;
  LineGrid grid{band.source, {}};
  for (int column = -kLineMargin; column < image_width / step + kLineMargin; ++column) {
    grid.columns.push_back(
        {column * step, band.center * image_height - 0.5f, band.slant * spacing, spacing});
  }
  return grid;
}

LineGrid adjust_grid(const LineGrid& grid, std::span<const Adjustment> knots) {
  const float left = grid.columns[0].x, right = grid.columns.back().x;
  const Index last_knot = std::ssize(knots) - 1;
  LineGrid adjusted{grid.source, {}};
  const ColumnSample* base = grid.columns.data();
  for (float x = left; x <= right || adjusted.columns.size() < 2;) {
    while (base[1].x < x && base + 1 != &grid.columns.back()) ++base;
    const float position = std::min(1.f, (x - left) / (right - left)) * last_knot;
    const Index index = static_cast<Index>(position);
    const auto interpolate = [&](float Adjustment::* member) {
      const float value = knots[index].*member;
      return value + (position - index) * (knots[std::min(index + 1, last_knot)].*member - value);
    };
    const float spacing =
        std::max(kMinRowSpacing, base->dy * std::exp(interpolate(&Adjustment::log_height)));
    const float aspect =
        (base[1].x - base->x) / base->dy * std::exp(interpolate(&Adjustment::log_aspect));
    adjusted.columns.push_back(
        {x, base->y + interpolate(&Adjustment::shift) * kTextHeight * base->dy,
         (base->dx / base->dy + interpolate(&Adjustment::slant)) * spacing, spacing});
    x += std::clamp(aspect, kMinAspect, kMaxAspect) * spacing;
  }
  return adjusted;
}

bool is_same_line(const LineGrid& first, const LineGrid& second) {
  const float x = (std::max(first.columns[0].x, second.columns[0].x) +
                   std::min(first.columns.back().x, second.columns.back().x)) /
                  2;
  const ColumnSample &a = find_column(first, x), &b = find_column(second, x);
  return std::abs(a.y - b.y) < kTextHeight / 2 * std::max(a.dy, b.dy);
}

}  // namespace ivnet
