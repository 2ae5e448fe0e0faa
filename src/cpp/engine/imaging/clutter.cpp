#include "engine/imaging/clutter.hpp"

#include <algorithm>
#include <cmath>

#include "engine/imaging/morphology.hpp"
#include "engine/imaging/ruling_lines.hpp"

namespace ivnet {
namespace {

// Binarization threshold, as a fraction of the peak intensity.
constexpr float kForegroundThreshold = 0.25f;
// The fallback threshold if no character is found, as for pencil.
constexpr float kLowContrastThreshold = 0.07f;
// A component this long, as a fraction of the image, may contain a ruling line.
constexpr float kMinLineFraction = 0.6f;
// Minimum number of dots in a dot-matrix character.
constexpr int kMinDotCount = 7;
// Extents from the border, as fractions of the image, within which a component counts as clutter.
constexpr float kThinMargin = 0.1f, kSideMargin = 0.15f, kClipMargin = 0.22f;
// Minimum perimeter, relative to the character's, of a component that lies within its box, and of
// one that touches the border.
constexpr float kEnclosedPerimeter = 0.2f, kBorderPerimeter = 0.4f;
// A component is noise if its area times its peak is below this many times the noise level.
constexpr float kMinMassToNoise = 14;
// Factors on the score of a component that is probably not the character.
constexpr float kBorderPenalty = 0.4f, kMarginPenalty = 0.01f;
// Maximum gap between a component and its character, as a fraction of the character's extent.
constexpr float kMaxSideGap = 0.1f, kMaxBorderGap = 0.3f, kMaxDotGap = 0.8f, kMaxStrokeGap = 1.2f;
// A dot with this many times the character's intensity or stroke width is a blot or a hole.
constexpr float kBlotRatio = 1.8f;
// Removing more than this fraction of the remaining perimeter makes a result ambiguous.
constexpr float kMaxRemovedFraction = 0.08f;

class ComponentHeuristics {
 public:
  ComponentHeuristics(Matrix<const float> image, float noise)
      : height_(static_cast<int>(image.rows)),
        width_(static_cast<int>(image.columns)),
        noise_(noise) {}

  // The blur of a scan around the foreground, in pixels.
  int blur_radius() const { return 1 + std::min(height_, width_) / 100; }
  // Whether `box` is large enough for a printed box, an underline or a line across the image.
  bool may_contain_line(Box box) const {
    // In a small image, only a component near the border can be a line.
    if (std::min(height_, width_) < kMinDetailSize && get_border_gap(box) >= 2) return false;
    return box.width() >= kMinLineFraction * width_ ||
           (box.height() >= kMinLineFraction * height_ &&
            (touches_border(box) || 2 * box.width() >= width_));
  }
  bool is_underline(Box box) const {
    return 2 * box.width() >= width_ && box.width() > 10 * box.height();
  }
  int get_border_gap(Box box) const {
    return std::min({box.top, box.left, height_ - box.bottom, width_ - box.right});
  }
  bool touches_border(Box box) const { return get_border_gap(box) < blur_radius(); }
  // Whether `box` lies entirely within `fraction` of the width from the left or right border.
  bool is_at_side(Box box, float fraction) const {
    return std::min(box.right, width_ - box.left) <= fraction * width_;
  }
  // Whether `box` touches a border and ends within `fraction` of the image from it.
  bool is_within_margin(Box box, float fraction) const {
    return (box.left < blur_radius() && box.right <= fraction * width_) ||
           (box.top < blur_radius() && box.bottom <= fraction * height_) ||
           (width_ - box.right < blur_radius() && width_ - box.left <= fraction * width_) ||
           (height_ - box.bottom < blur_radius() && height_ - box.top <= fraction * height_);
  }
  // Whether `box` is confined to a margin, like part of a neighbor or of a table cell's border.
  bool is_marginal(Box box) const {
    const bool is_thin = box.extent() > 5 * std::min(box.width(), box.height());
    const bool is_at_y_border = std::min(box.bottom, height_ - box.top) <= kThinMargin * height_;
    return is_within_margin(box, kClipMargin) ||
           (is_thin && (is_at_side(box, kThinMargin) || is_at_y_border));
  }
  // Whether a component is too small or too solid to be a character in an image of this size.
  bool is_dot(Box box, Index area, Index perimeter) const {
    const int extent = box.extent(), size = std::min(height_, width_);
    // A convex blob has the perimeter of its box; a bold character's concavities add to that.
    const bool is_solid = area > 0.6f * box.width() * box.height() &&
                          perimeter <= 2.1f * (box.width() + box.height()) + 2;
    const bool is_round = 2 * extent <= 5 * std::min(box.width(), box.height());
    return (is_solid && is_round && 3 * extent < size) ||
           (5 * extent <= size && extent < (is_solid ? 14 : 8));
  }
  bool is_noise(const Component& component) const {
    return component.area * component.peak < kMinMassToNoise * noise_;
  }
  // Scores `component` as the character: high if it is long, central and clear of the border.
  float score_component(const Component& component) const {
    if (is_noise(component)) return 0;
    const Box box = component.box, center{height_ / 2, height_ / 2, width_ / 2, width_ / 2};
    const float distance = static_cast<float>(box.gap(center)) / std::max(height_, width_);
    return component.perimeter * (1 - distance) * (1 - distance) *
           (touches_border(box) ? kBorderPenalty : 1) * (is_marginal(box) ? kMarginPenalty : 1);
  }

 private:
  int height_, width_;
  float noise_;
};

// Whether `mark` is small and just above `stem`, like the dot of an i.
bool is_diacritic(Box mark, Box stem) {
  const int tolerance = stem.height() / 4;
  return 2 * stem.width() <= stem.height() && 2 * mark.extent() <= stem.height() &&
         mark.bottom <= stem.top && stem.top - mark.bottom <= stem.height() &&
         mark.left <= stem.right + tolerance && mark.right >= stem.left - tolerance;
}

// Marks as kept `main` and the components that are near enough, for their size, to belong to it.
void group_components(std::span<Component> components, const Component& main,
                      const ComponentHeuristics& heuristics) {
  Box group = main.box;
  for (Component& other : components) other.kept = &other == &main;
  const auto belongs_to_group = [&](const Component& other) {
    const float gap = static_cast<float>(group.gap(other.box)) / group.extent();
    const bool is_dot = heuristics.is_dot(other.box, other.area, other.perimeter);
    if (heuristics.is_noise(other)) return false;
    if (heuristics.touches_border(other.box)) {
      const bool is_substantial = other.perimeter > kBorderPerimeter * main.perimeter &&
                                  !heuristics.is_within_margin(other.box, 0.4f);
      return (is_substantial || heuristics.touches_border(main.box)) && gap < kMaxBorderGap &&
             !heuristics.is_marginal(other.box);
    }
    if (is_diacritic(other.box, main.box) && !heuristics.is_marginal(other.box)) return true;
    if (heuristics.is_marginal(other.box) || (is_dot && other.peak > kBlotRatio * main.peak))
      return false;
    if (heuristics.is_at_side(other.box, kSideMargin) && gap > kMaxSideGap) return false;
    if (is_dot && other.area * main.perimeter > kBlotRatio * main.area * other.perimeter)
      return false;
    return gap < (is_dot ? kMaxDotGap : kMaxStrokeGap);
  };
  // Four iterations reach the far end of any character, and keep the cost linear.
  for (int iteration = 0; iteration < 4; ++iteration) {
    for (Component& other : components) {
      if (other.kept || !belongs_to_group(other)) continue;
      other.kept = true;
      group = group.merged_with(other.box);
    }
  }
}

// Whether there are many dots like `main`, as from a dot-matrix printer.
bool is_dot_matrix(std::span<const Component> components, const Component& main) {
  const auto n_similar = std::ranges::count_if(components, [&](const Component& other) {
    return other.area >= std::max<Index>(2, main.area / 2);
  });
  return n_similar >= kMinDotCount &&
         main.box.extent() <= 2 * std::min(main.box.width(), main.box.height());
}

// Dilates the dots until they touch their nearest neighbors, and smooths the resulting strokes.
void join_dots(Matrix<float> image, std::span<const Component> dots, const Component& main) {
  int min_gap = 3 * main.box.extent();
  for (const Component& dot : dots) {
    if (&dot != &main && dot.area >= main.area / 2)
      min_gap = std::min(min_gap, main.box.gap(dot.box));
  }
  dilate(image, (min_gap + 1) / 2 + 1);
  blur(image, (min_gap + main.box.extent()) / 2);
  for (float& pixel : image.values()) pixel = std::clamp(3 * pixel - 1.2f, 0.f, 1.f);
}

// Where foreground touches the left or right border, clears it up to the sparsest nearby column.
bool trim_sides(Matrix<float> image) {
  std::vector<float> columns(image.columns);
  for (Index y = 0; y < image.rows; ++y) {
    for (Index x = 0; x < image.columns; ++x) columns[x] += image[y][x] > kForegroundThreshold;
  }
  const Index max_trim = image.columns / 3, min_trim = image.columns / 16;
  const auto find_trim = [&](auto edge) {
    return *edge ? std::min_element(edge + min_trim, edge + max_trim) - edge : 0;
  };
  const Index left = find_trim(columns.begin()), right = find_trim(columns.rbegin());
  for (Index y = 0; y < image.rows; ++y) {
    std::fill_n(image[y], left, 0.f);
    std::fill_n(image[y + 1] - right, right, 0.f);
  }
  return left + right > 0;
}

}  // namespace

// Applies the modes that filter pixels, not components. Returns false if `mode` does not apply.
bool ClutterFilter::filter_pixels(Matrix<float> image, FilterMode mode) {
  const std::span pixels = image.values();
  if (mode == FilterMode::kTrimSides) return trim_sides(image);
  if (mode != FilterMode::kRemoveThin && mode != FilterMode::kRemoveThick &&
      mode != FilterMode::kRemoveLowContrast) {
    return true;
  }
  if (std::min(image.rows, image.columns) < kMinDetailSize) return false;
  if (mode == FilterMode::kRemoveLowContrast) {
    for (float& pixel : pixels) pixel = std::max(0.f, 2.5f * pixel - 1.5f);
    return true;
  }
  const Matrix<float> opened = copy_matrix(image, copy_);
  const Index size = std::min(image.rows, image.columns);
  const Index radius = mode == FilterMode::kRemoveThin ? std::max<Index>(1, size / 64) : size / 12;
  erode(opened, radius);
  dilate(opened, radius);
  for (Index i = 0; i < std::ssize(pixels); ++i) {
    pixels[i] = mode == FilterMode::kRemoveThin ? opened.data[i] : pixels[i] - opened.data[i];
  }
  return std::ranges::max(opened.values()) > kForegroundThreshold;
}

ClutterFilter::Result ClutterFilter::isolate_character(Matrix<float> image, float min_threshold,
                                                       float noise, FilterMode mode) {
  const ComponentHeuristics heuristics(image, noise);
  const float threshold = std::max(min_threshold, noise);
  Result result;
  std::span components = components_.find_components(image, threshold);
  const bool all_lines = mode == FilterMode::kAllLines;
  const auto may_contain_line = [&](const Component& component) {
    return heuristics.may_contain_line(component.box);
  };
  const bool may_be_dashed = std::ssize(components) >= kMinDotCount;
  if (all_lines || may_be_dashed || std::ranges::any_of(components, may_contain_line)) {
    const LineRemovalResult lines = erase_ruling_lines(image, threshold, all_lines);
    result.is_modified = lines.erased;
    result.is_ambiguous = lines.erased || lines.has_underline;
    if (lines.erased) components = components_.find_components(image, threshold);
  }
  if (components.empty()) return result;
  const auto find_main = [&] {
    return &*std::ranges::max_element(components, {}, [&](auto& component) {
      return component.kept * heuristics.score_component(component);
    });
  };
  Component* main = find_main();
  if (!heuristics.is_noise(*main) && is_dot_matrix(components, *main)) {
    join_dots(image, components, *main);
    result.is_modified = result.is_ambiguous = true;
    components = components_.find_components(image, threshold);
    if (components.empty()) return result;
    main = find_main();
  }
  if (mode == FilterMode::kEnclosed) {
    for (Component& component : components)
      component.kept = &component != main && main->box.contains(component.box);
    if (main = find_main(); !main->kept) return result;
  }
  group_components(components, *main, heuristics);
  if (heuristics.is_marginal(main->box) || heuristics.is_noise(*main)) main->kept = false;

  Index removed_perimeter = 0;
  for (Component& component : components) {
    const bool is_enclosed = main->box.contains(component.box) &&
                             component.perimeter > kEnclosedPerimeter * main->perimeter;
    const bool encloses = mode == FilterMode::kEnclosed && component.box.contains(main->box);
    if (&component != main &&
        ((mode == FilterMode::kMainComponent && !is_enclosed) || encloses || !main->kept))
      component.kept = false;
    removed_perimeter += component.kept || heuristics.is_noise(component) ? 0 : component.perimeter;
    if (!component.kept) continue;
    result.add_component(component);
    result.is_ambiguous |= &component != main && heuristics.is_underline(component.box);
  }
  result.peak = main->peak;
  result.is_dot = result.area && heuristics.is_dot(result.box, result.area, result.perimeter);
  result.is_ambiguous |= removed_perimeter > kMaxRemovedFraction * result.perimeter;
  if (removed_perimeter) components_.erase_rejected(image, heuristics.blur_radius());
  result.is_modified |= removed_perimeter > 0;
  return result;
}

ClutterFilter::Result ClutterFilter::remove_clutter(Matrix<float> image, float noise,
                                                    FilterMode mode) {
  const std::span pixels = image.values();
  if (!filter_pixels(image, mode)) return {};
  Result result = isolate_character(image, kForegroundThreshold, noise, mode);
  if ((result.box.empty() || result.is_dot || result.peak < 2 * kForegroundThreshold) &&
      noise < kForegroundThreshold) {
    copy_.assign(pixels.begin(), pixels.end());
    Result low_contrast = isolate_character(image, kLowContrastThreshold, noise, mode);
    if (low_contrast.box.empty() || low_contrast.is_dot) {
      std::ranges::copy(copy_, image.data);
    } else {
      low_contrast.is_ambiguous |= result.is_ambiguous;
      low_contrast.is_modified = true;
      result = low_contrast;
    }
  }
  if (!result.box.empty() && !result.is_modified && mode == FilterMode::kConservative)
    return result;

  // Clear the sub-threshold residue away from the character, and restore its peak to 1.
  const int margin = ComponentHeuristics(image, noise).blur_radius() + result.box.extent() / 8;
  for (int y = 0; y < image.rows; ++y) {
    for (int x = 0; x < image.columns; ++x) {
      const bool is_near = !result.box.empty() && result.box.gap({y, y + 1, x, x + 1}) <= margin;
      image[y][x] = is_near ? std::min(1.f, image[y][x] / result.peak) : 0;
    }
  }
  return result;
}

ClutterFilter::Result ClutterFilter::measure_foreground(Matrix<const float> image, float noise) {
  Result result;
  const float threshold = std::max(kForegroundThreshold, noise);
  for (const Component& component : components_.find_components(image, threshold))
    result.add_component(component);
  return result;
}

}  // namespace ivnet
