#include "engine/text/line_finder.hpp"

#include <cmath>

namespace ivnet {
namespace {

constexpr int kMaxLines = 3;
// More groups than this are noise.
constexpr int kMaxAttempts = 8;
// Lines below this fraction of the maximum weight are discarded.
constexpr float kMinRelativeWeight = 0.1f;
// Factor on the weight of a component clipped by the border, which may belong to another field.
constexpr float kClippedPenalty = 0.35f;
// Vertical standard deviation of the foreground in a line image, in output pixels.
constexpr float kTargetStd = 5.7f;
// Ratio of horizontal to vertical edge strength in typical handwriting, and the ratio of column
// spacing to row spacing that such text gets.
constexpr float kTypicalEdgeRatio = 0.67f;
constexpr float kTypicalAspect = 0.78f;
// A line ends where the row profile falls below this fraction of its peak.
constexpr float kValleyFraction = 0.25f;
// Dots and commas may lie outside those rows by this fraction of the line height.
constexpr float kRowTolerance = 0.15f;
// Background columns before and after the line.
constexpr int kMargin = 10;
constexpr float kMaxSlant = 1.2f;

float get_center_y(Box box) { return (box.top + box.bottom) / 2.f; }

// Counts only vertical strokes, so that an underline has a low weight.
float compute_weight(const Component& component, Matrix<const float> contrast) {
  const Box box = component.box;
  const float vertical = std::max<float>(2 * box.height(), component.perimeter - 2 * box.width());
  const bool is_clipped =
      (box.top == 0) != (box.bottom == contrast.rows) ||
      ((box.left == 0 || box.right == contrast.columns) && 3 * box.width() < box.height());
  const float center_contrast = contrast[(box.top + box.bottom) / 2][(box.left + box.right) / 2];
  const float width_factor = std::min(1.f, 6.f * box.width() / box.height());
  return vertical * width_factor * std::sqrt(center_contrast + 0.05f) * component.peak *
         (is_clipped ? kClippedPenalty : 1);
}

// Sums of 1, y and y², weighted by the strength of vertical edges.
struct Moments {
  float mass = 0, first = 0, second = 0;

  void add(Moments other, float gain) {
    mass += gain * other.mass;
    first += gain * other.first;
    second += gain * other.second;
  }
  float mean() const { return first / mass; }
  float variance() const { return std::max(0.f, second / mass - mean() * mean()); }
};

// Applies a two-sided exponential filter to the columns' moments.
void smooth_moments(std::vector<Moments>& columns, float decay_length) {
  const float decay = std::exp(-1 / decay_length);
  for (std::size_t x = 1; x < columns.size(); ++x) columns[x].add(columns[x - 1], decay);
  for (std::size_t x = columns.size() - 1; x > 0; --x) columns[x - 1].add(columns[x], decay);
}

struct Gradient {
  float x, y;
};

// Estimates dx/dy of the near-vertical strokes by iteratively reweighted least squares.
float estimate_slant(std::span<const Gradient> gradients) {
  float slant = 0;
  for (int iteration = 0; iteration < 3; ++iteration) {
    float numerator = 0, total = 1e-6f;
#pragma omp simd reduction(+ : numerator, total)
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const float x = gradients[i].x, y = gradients[i].y;
      const float along = y + slant * x, weight = x * x / (x * x + along * along + 1e-9f);
      numerator -= weight * weight * x * y;
      total += weight * weight * x * x;
    }
    slant = std::clamp(numerator / total, -kMaxSlant, kMaxSlant);
  }
  return slant;
}

// Edge statistics of a text line. y is measured from the center of its box.
struct EdgeStats {
  std::vector<Moments> columns;
  std::vector<Gradient> gradients;
  float typical_height;  // Of a component. Much shorter ones are downweighted.
};

EdgeStats compute_edge_stats(Matrix<const float> image, const TextLine& line) {
  const Box line_box = line.box;
  float typical_height = 0, total = 0;
  for (const Component& member : line.members) {
    typical_height += member.perimeter * member.box.height();
    total += member.perimeter;
  }
  typical_height /= total;
  const float origin = get_center_y(line_box);
  EdgeStats edges{std::vector<Moments>(line_box.width() + 1), {}, typical_height};
  // Rows of a box with one more pixel on each side, which is zero outside the image.
  std::vector<float> above, current;
  const auto read_row = [&](Box box, int y) {
    current.assign(box.width() + 2, 0);
    if (y < 0 || y >= image.rows) return;
    const int first = std::max(box.left - 1, 0), end = std::min<int>(box.right + 1, image.columns);
    std::copy(image[y] + first, image[y] + end, &current[first - box.left + 1]);
  };
  for (const Component& member : line.members) {
    const Box box = member.box;
    const float relative_height = std::min(1.f, 1.5f * box.height() / typical_height),
                gain = relative_height * relative_height;
    read_row(box, box.top - 1);
    for (int y = box.top; y <= box.bottom; ++y) {
      std::swap(above, current);
      read_row(box, y);
      Index count = std::ssize(edges.gradients);
      edges.gradients.resize(count + box.width() + 1);
      const float v = y - 0.5f - origin;
      for (int x = 0; x <= box.width(); ++x) {
        const float diagonal = current[x + 1] - above[x], antidiagonal = above[x + 1] - current[x];
        const Gradient gradient{gain * (diagonal + antidiagonal), gain * (diagonal - antidiagonal)};
        // Branchless, because the condition is unpredictable.
        const int is_edge = std::abs(gradient.x) + std::abs(gradient.y) >= 0.2f * gain;
        edges.gradients[count] = gradient;
        count += is_edge;
        edges.columns[x + box.left - line_box.left].add({1, v, v * v},
                                                        is_edge * std::abs(gradient.x));
      }
      edges.gradients.resize(count);
    }
  }
  return edges;
}

// Wide characters have more horizontal edges, whatever their spacing.
float estimate_aspect(std::span<const Gradient> gradients, float slant) {
  float vertical = 1e-6f, horizontal = 1e-6f;
#pragma omp simd reduction(+ : vertical, horizontal)
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const float x = gradients[i].x, y = gradients[i].y;
    vertical += std::abs(x);
    horizontal += std::abs(y + slant * x);
  }
  return kTypicalAspect *
         std::clamp(std::sqrt(horizontal / vertical / kTypicalEdgeRatio), 0.6f, 1.7f);
}

}  // namespace

std::vector<TextLine> group_lines(std::span<Component> components, Matrix<const float> contrast,
                                  int min_height) {
  std::vector<float> weights, profile(contrast.rows);
  for (const Component& component : components)
    weights.push_back(compute_weight(component, contrast));
  std::vector<TextLine> lines;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    std::ranges::fill(profile, 0.f);
    for (std::size_t i = 0; i < components.size(); ++i) {
      const Box box = components[i].box;
      if (!components[i].kept) continue;
      for (int y = box.top; y < box.bottom; ++y) profile[y] += weights[i] / box.height();
    }
    const auto peak = std::ranges::max_element(profile);
    if (profile.empty() || *peak == 0) break;
    int top = peak - profile.begin(), bottom = top + 1;
    const float valley = kValleyFraction * *peak;
    while (top > 0 && profile[top - 1] > valley) --top;
    while (bottom < contrast.rows && profile[bottom] > valley) ++bottom;
    const float height = bottom - top, tolerance = kRowTolerance * height;
    TextLine line;
    for (std::size_t i = 0; i < components.size(); ++i) {
      Component& component = components[i];
      const float center_y = get_center_y(component.box);
      const bool covers = component.box.top <= top && component.box.bottom >= bottom;
      if (!component.kept ||
          !(covers || (center_y > top - tolerance && center_y < bottom + tolerance)))
        continue;
      component.kept = false;
      if (component.box.height() > 3 * height) continue;
      line.box = line.members.empty() ? component.box : line.box.merged_with(component.box);
      line.members.push_back(component);
      line.weight += weights[i] * std::min(1.f, 2 * component.box.height() / height);
    }
    if (height >= min_height && !line.members.empty()) lines.push_back(std::move(line));
  }
  std::ranges::stable_sort(lines, std::greater(), &TextLine::weight);
  while (!lines.empty() && (std::ssize(lines) > kMaxLines ||
                            lines.back().weight < kMinRelativeWeight * lines[0].weight))
    lines.pop_back();
  return lines;
}

std::vector<ColumnSample> compute_dewarp_grid(Matrix<const float> image, const TextLine& line) {
  const Box line_box = line.box;
  const auto [columns, gradients, typical_height] = compute_edge_stats(image, line);
  const float slant = estimate_slant(gradients), aspect = estimate_aspect(gradients, slant);
  Moments total{1e-3f, 0, 0};
  for (const Moments& column : columns) total.add(column, 1);
  std::vector<Moments> smoothed = columns;
  smooth_moments(smoothed, typical_height);
  // Variance about the local center, so that skew does not inflate the height.
  float line_variance = 0;
  for (std::size_t x = 0; x < smoothed.size(); ++x) {
    smoothed[x].add(total, 1e-3f);
    const float mean = smoothed[x].mean();
    line_variance += columns[x].second - mean * (2 * columns[x].first - mean * columns[x].mass);
  }
  line_variance = std::max(0.f, line_variance / total.mass);

  const auto sample_at = [&](float x) {
    const Moments& current =
        smoothed[static_cast<Index>(std::clamp<float>(x - line_box.left, 0, line_box.width()))];
    const float variance = (line_variance + current.variance()) / 2;
    const float spacing = std::max(std::sqrt(variance), 0.25f * kMinLineHeight) / kTargetStd;
    return ColumnSample{x, get_center_y(line_box) + current.mean(), slant * spacing, spacing};
  };
  std::vector<ColumnSample> grid;
  const float end = line_box.right + kMargin * aspect * sample_at(line_box.right).dy;
  for (float x = line_box.left - kMargin * aspect * sample_at(line_box.left).dy; x < end;
       x += aspect * grid.back().dy) {
    grid.push_back(sample_at(x));
  }
  return grid;
}

}  // namespace ivnet
