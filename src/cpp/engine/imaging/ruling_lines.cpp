#include "engine/imaging/ruling_lines.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/base/dispatch.hpp"

namespace ivnet {
namespace {

// Evenly spaced sample positions along a line, so that the cost barely depends on the image size.
constexpr int kMaxSamples = 36;
// About 10 degrees.
constexpr float kMaxSlope = 0.18f;
// More than the lines of any grid paper. It bounds the work on a noisy image.
constexpr int kMaxAttempts = 48;
// Minimum line length, as a fraction of the image.
constexpr float kMinLength = 0.42f;
// A line spans the image if it ends within this fraction of the image from both borders.
constexpr float kMaxBorderGap = 0.025f;
// Minimum ratio of a line's length to its thickness. Few printed strokes reach it.
constexpr float kMinAspectRatio = 11;
// Minimum distance of a box edge from the image center, as a fraction of the image.
constexpr float kMinBoxOffset = 0.2f;
// Minimum ratio of a box edge's length to its thickness.
constexpr float kBoxAspectRatio = 15;
// A vertical line that spans a field is a separator from this aspect ratio. At twice the ratio, no
// line is part of a character.
constexpr float kSeparatorAspectRatio = 22;
// In heights of the field.
constexpr float kMaxCharacterWidth = 1.6f;
// The bars of a row of 4s are collinear, but have gaps in more than this fraction of their length.
constexpr float kMaxGapFraction = 0.015f;
// Maximum length of a character's bar with no other stroke nearby, in line thicknesses.
constexpr float kMaxIsolatedLength = 12;
// Intensity variation along a page edge.
constexpr float kEdgeVariation = 0.08f;
// Minimum fraction of runs that must fit both edges of a line, or of a page edge.
constexpr float kMinLineInliers = 0.8f, kMinEdgeInliers = 0.6f;

// An image or its transpose. The coordinate s runs along the lines, and t across them.
struct StridedView {
  float* data;
  int length, width;
  Index s_stride, t_stride;

  float& at(int s, int t) const { return data[s * s_stride + t * t_stride]; }
  float at_or_zero(int s, int t) const {
    return s >= 0 && s < length && t >= 0 && t < width ? at(s, t) : 0;
  }
  // Maximum deviation of a scanned line from a straight one, in pixels.
  int tolerance() const { return std::max(1, length / 128); }
};

// Foreground pixels t in [first, end), at one s.
struct PixelRun {
  int s, first, end;

  int size() const { return end - first; }
};

struct LinearFit {
  float intercept = 0, slope = 0;

  float at(float s) const { return intercept + slope * s; }
};

struct Line {
  int first = 0, end = 0;  // Along s.
  LinearFit top, bottom;
  bool is_page_edge = false;
  float intensity = 0;  // Median along the line.

  float thickness() const { return bottom.at((first + end) / 2.f) - top.at((first + end) / 2.f); }
  float aspect_ratio() const { return (end - first) / std::max(thickness(), 0.5f); }
  bool spans(const StridedView& view) const {
    return std::max(first, view.length - end) <= kMaxBorderGap * view.length;
  }
};

template <class Value>
float compute_quantile(std::span<const PixelRun> runs, float fraction, Value value) {
  // For so few values, branchless ranking is faster than partitioning.
  float negated[kMaxSamples];
  std::int32_t order[kMaxSamples + 1];
  std::ranges::transform(runs, negated, [&](PixelRun run) { return -value(run); });
  const int rank = static_cast<int>(fraction * runs.size());
  kernels().argsort_top_k(negated, std::ssize(runs), rank + 1, order);
  return -negated[order[rank]];
}

// Fits through the medians of the two outer thirds, so that a central character has no effect.
template <class Value>
LinearFit fit_line(std::span<const PixelRun> runs, Value value) {
  const auto left = runs.first(ceil_div(runs.size(), 3)), right = runs.last(left.size());
  const auto get_s = [](PixelRun run) { return static_cast<float>(run.s); };
  const float slope =
      (compute_quantile(right, 0.5f, value) - compute_quantile(left, 0.5f, value)) /
      std::max(1.f, compute_quantile(right, 0.5f, get_s) - compute_quantile(left, 0.5f, get_s));
  return {compute_quantile(runs, 0.5f, [&](PixelRun run) { return value(run) - slope * run.s; }),
          slope};
}

class LineFinder {
 public:
  LineFinder(StridedView view, float threshold)
      : view_(view), threshold_(threshold), n_samples_(std::min(view.length, kMaxSamples)) {
    for (Index i = 0; i < n_samples_; ++i)
      positions_[i] = (2 * i + 1) * view.length / (2 * n_samples_);
  }

  // Traces the straight paths with the most foreground, in descending order of votes.
  std::vector<Line> find_lines() const {
    auto [counts, slopes] = compute_votes();
    std::vector<Line> lines;
    for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
      const float max_count = kernels().reduce_max(counts.data(), view_.width);
      if (max_count < kMinLength * n_samples_) break;
      const Index best = std::ranges::find(counts, max_count) - counts.begin();
      const float middle = view_.length / 2.f;
      float top = best, bottom = top + 1;
      if (const auto line = trace_line({top - slopes[best] * middle, slopes[best]})) {
        lines.push_back(*line);
        top = std::min(top, line->top.at(middle)) - 2 * view_.tolerance();
        bottom = std::max(bottom, line->bottom.at(middle)) + 2 * view_.tolerance();
      }
      const int end = std::min<int>(view_.width, bottom + view_.tolerance() - 0.5f);
      for (int t = std::max<int>(0, top - view_.tolerance() + 1); t < end; ++t) counts[t] = 0;
    }
    return lines;
  }

 private:
  struct Votes {
    std::vector<float> counts, slopes;
  };

  bool is_foreground(int s, int t) const { return view_.at_or_zero(s, t) > threshold_; }

  // A Hough transform: for each t at the image center, the slope with the most foreground samples.
  Votes compute_votes() const {
    // Finds foreground transitions without branches. Each sample position has an even count.
    Buffer<float> edges(n_samples_ * (view_.width + 2)), s_offsets(edges.size());
    int n_edges = 0;
    for (int sample = 0; sample < n_samples_; ++sample) {
      const int s = positions_[sample], first = n_edges;
      bool was_set = false;
      for (int t = 0; t < view_.width; ++t) {
        const bool is_set = view_.at(s, t) > threshold_;
        edges[n_edges] = t;
        n_edges += is_set != std::exchange(was_set, is_set);
      }
      edges[n_edges] = view_.width;
      n_edges += was_set;
      std::fill(&s_offsets[first], &s_offsets[n_edges], s - view_.length / 2.f);
    }
    const float step = 1.5f * view_.tolerance() / view_.length, margin = 0.6f * view_.tolerance();
    const float width = view_.width;
    for (int i = 0; i < n_edges; ++i) edges[i] += 0.5f + (i % 2 ? margin : -margin);
    // A vote's low bits break ties in favor of the lower slope index, which is the smaller skew.
    constexpr int kVoteScale = 256;
    const auto get_slope = [&](int slope_index) {
      return (slope_index + 1) / 2 * (slope_index % 2 ? step : -step);
    };
    std::vector<int> best(view_.width, kVoteScale - 1), deltas(view_.width + 1), bins(n_edges);
    for (int slope_index = 0; slope_index / 2 * step <= kMaxSlope; ++slope_index) {
      const float slope = get_slope(slope_index);
#pragma omp simd
      for (int i = 0; i < n_edges; ++i) {
        const float t = edges[i] - slope * s_offsets[i], positive = t > 0 ? t : 0;
        bins[i] = static_cast<int>(positive < width ? positive : width);
      }
      std::ranges::fill(deltas, 0);
      for (int i = 0; i < n_edges; i += 2)
        deltas[bins[i]] += kVoteScale, deltas[bins[i + 1]] -= kVoteScale;
      for (int t = 0, count = kVoteScale - 1 - slope_index; t < view_.width; ++t)
        best[t] = std::max(best[t], count += deltas[t]);
    }
    Votes votes{std::vector<float>(view_.width), std::vector<float>(view_.width)};
    for (int t = 0; t < view_.width; ++t) {
      votes.counts[t] = best[t] / kVoteScale;
      votes.slopes[t] = get_slope(kVoteScale - 1 - best[t] % kVoteScale);
    }
    return votes;
  }

  // The longest sequence of foreground runs along `path`, with gaps of at most two samples.
  std::vector<PixelRun> find_runs(LinearFit path) const {
    std::vector<PixelRun> runs;
    runs.reserve(n_samples_);
    Index start = 0, first = 0, end = 0;
    for (int sample = 0, gap = 0; sample < n_samples_; ++sample) {
      const int s = positions_[sample], middle = std::floor(path.at(s) + 0.5f);
      int t = middle;
      for (int k = 1; k <= 2 * view_.tolerance() && !is_foreground(s, t); ++k) {
        t = middle + (k % 2 ? (k + 1) / 2 : -k / 2);
      }
      gap = is_foreground(s, t) ? 0 : gap + 1;
      if (gap > 2) start = std::ssize(runs);
      if (gap > 0) continue;
      PixelRun run{s, t, t};
      while (is_foreground(s, run.first - 1)) --run.first;
      while (is_foreground(s, run.end)) ++run.end;
      runs.push_back(run);
      if (std::ssize(runs) - start > end - first) first = start, end = std::ssize(runs);
    }
    return {runs.begin() + first, runs.begin() + end};
  }

  // The line along `path`, if the foreground there has two straight edges.
  std::optional<Line> trace_line(LinearFit path) const {
    std::vector<PixelRun> runs = find_runs(path);
    const float n_runs = runs.size(), spacing = static_cast<float>(view_.length) / n_samples_;
    if (n_runs < kMinLength * n_samples_) return {};
    Line line;
    line.first = std::max<int>(0, runs.front().s - spacing);
    line.end = std::min<int>(view_.length, runs.back().s + spacing + 1);
    const auto touches_edge = [&](PixelRun run) {
      return run.first == 0 || run.end == view_.width;
    };
    const auto n_touching = std::ranges::count_if(runs, touches_edge);
    const auto get_first = [](PixelRun run) { return static_cast<float>(run.first); };
    const auto get_end = [](PixelRun run) { return static_cast<float>(run.end); };
    const auto get_size = [](PixelRun run) { return static_cast<float>(run.size()); };
    line.is_page_edge =
        2 * n_touching > n_runs && (compute_quantile(runs, 0.8f, get_first) == 0 ||
                                    compute_quantile(runs, 0.2f, get_end) == view_.width);
    // Where a stroke touches or crosses the line, the run is too thick to locate the line's edges.
    const float max_thickness =
        line.is_page_edge ? 0.9f * view_.width : 1.3f * compute_quantile(runs, 0.25f, get_size) + 1;
    std::erase_if(runs, [&](PixelRun run) { return run.size() > max_thickness; });
    if (runs.size() < 0.4f * n_runs) return {};
    line.top = fit_line(runs, get_first);
    line.bottom = fit_line(runs, get_end);
    line.intensity = compute_quantile(
        runs, 0.5f, [&](PixelRun run) { return view_.at(run.s, (run.first + run.end) / 2); });
    const float max_residual = view_.tolerance() + 0.3f;
    const auto n_inliers = std::ranges::count_if(runs, [&](PixelRun run) {
      return std::abs(run.first - line.top.at(run.s)) <= max_residual &&
             std::abs(run.end - line.bottom.at(run.s)) <= max_residual;
    });
    const bool is_straight =
        n_inliers >= (line.is_page_edge ? kMinEdgeInliers : kMinLineInliers) * runs.size() &&
        n_inliers >= 0.25f * n_samples_;
    const bool is_elongated = line.end - line.first >= kMinAspectRatio * line.thickness();
    return is_straight && (is_elongated || line.is_page_edge) ? std::optional(line) : std::nullopt;
  }

  StridedView view_;
  float threshold_;
  int n_samples_, positions_[kMaxSamples];
};

// Within a line, keeps the foreground that continues on both sides. Within a page edge, which may
// be a shadow, keeps the foreground that exceeds the edge's intensity.
void erase_line(StridedView view, const Line& line) {
  const float margin = line.thickness() > 1.5f ? view.tolerance() + 0.4f : 0.9f;
  for (int s = line.first; s < line.end; ++s) {
    const int above = std::floor(line.top.at(s) - margin - 0.5f);
    const int below = std::ceil(line.bottom.at(s) + margin - 0.5f);
    for (int t = std::max(0, above + 1); t < std::min(view.width, below); ++t) {
      if (view.at(s, t) == 0) continue;
      const float excess = view.at(s, t) - line.intensity - kEdgeVariation;
      float crossing = line.is_page_edge && excess > 0 ? excess / (1 - line.intensity) : 0;
      for (int shear = -2; shear <= 2 && !line.is_page_edge; ++shear) {
        crossing =
            std::max(crossing, std::min(view.at_or_zero(s + shear * (above - t) / 2, above),
                                        view.at_or_zero(s + shear * (below - t) / 2, below)));
      }
      view.at(s, t) = std::min(view.at(s, t), crossing);
    }
  }
}

// Whether a horizontal line is a ruling line, and not formed by the characters' own bars.
bool is_ruling_line(StridedView view, const Line& line, float threshold) {
  const int length = line.end - line.first;
  const bool is_wide =
      length > kMaxCharacterWidth * view.width || line.aspect_ratio() >= 2 * kSeparatorAspectRatio;
  if (!is_wide && !line.spans(view) && !line.is_page_edge) return false;
  const float thickness = std::max(line.thickness(), 1.5f),
              stroke_threshold = std::max(threshold, 0.6f * line.intensity);
  const int trim = view.length / kMaxSamples + 1, near = 2 + view.tolerance(),
            far = near + 4 * thickness;
  int gaps = 0, isolated_length = 0;
  for (int s = line.first; s < line.end; ++s) {
    const int top = std::floor(line.top.at(s) + 0.5f),
              bottom = std::floor(line.bottom.at(s) + 0.5f);
    float line_peak = 0;
    for (int t = top - 1; t <= bottom; ++t) line_peak = std::max(line_peak, view.at_or_zero(s, t));
    const bool is_foreground = line_peak > 0.55f * line.intensity;
    bool is_isolated = is_foreground;
    for (int step = near; step < far && is_isolated; ++step) {
      is_isolated = view.at_or_zero(s, top - 1 - step) < stroke_threshold &&
                    view.at_or_zero(s, bottom + step) < stroke_threshold;
    }
    gaps += !is_foreground && s >= line.first + trim && s < line.end - trim;
    isolated_length = is_isolated ? isolated_length + 1 : 0;
    if (isolated_length >= kMaxIsolatedLength * thickness) return true;
  }
  return is_wide && gaps <= kMaxGapFraction * length;
}

}  // namespace

LineRemovalResult erase_ruling_lines(Matrix<float> image, float threshold, bool all_lines) {
  const int height = static_cast<int>(image.rows), width = static_cast<int>(image.columns);
  const StridedView views[] = {{image.data, width, height, 1, width},
                               {image.data, height, width, width, 1}};
  const auto is_box_edge = [](const StridedView& view, const Line& line) {
    const float middle = line.top.at(view.length / 2.f) + line.thickness() / 2;
    return std::abs(middle / view.width - 0.5f) > kMinBoxOffset &&
           line.end - line.first >= kBoxAspectRatio * line.thickness();
  };
  std::vector<Line> lines[2];
  int n_box_edges[2] = {};
  for (int axis : {0, 1}) {
    lines[axis] = LineFinder(views[axis], threshold).find_lines();
    for (const Line& line : lines[axis]) n_box_edges[axis] += is_box_edge(views[axis], line);
  }
  const bool is_boxed = n_box_edges[0] && n_box_edges[1] && n_box_edges[0] + n_box_edges[1] >= 3;
  LineRemovalResult result;
  for (int axis : {0, 1}) {
    for (const Line& line : lines[axis]) {
      if (all_lines || line.spans(views[axis]) || line.is_page_edge ||
          (is_boxed && is_box_edge(views[axis], line))) {
        erase_line(views[axis], line);
        result.erased = true;
      } else {
        result.has_underline |=
            axis == 0 && is_box_edge(views[axis], line) && 2 * line.top.intercept > height;
      }
    }
  }
  return result;
}

void erase_field_ruling_lines(Matrix<float> image, float threshold) {
  const int height = static_cast<int>(image.rows), width = static_cast<int>(image.columns);
  const StridedView horizontal{image.data, width, height, 1, width},
      vertical{image.data, height, width, width, 1};
  std::vector<Line> horizontal_lines = LineFinder(horizontal, threshold).find_lines();
  const std::vector<Line> vertical_lines = LineFinder(vertical, threshold).find_lines();
  std::erase_if(horizontal_lines,
                [&](const Line& line) { return !is_ruling_line(horizontal, line, threshold); });
  const float skew = horizontal_lines.empty() ? 0 : horizontal_lines[0].top.slope;
  for (const Line& separator : vertical_lines) {
    const auto meets_horizontal = [&](int y) {
      return std::ranges::any_of(horizontal_lines, [&](const Line& line) {
        const float x = separator.top.at(y), margin = 2.5f + 2.f * height / kMaxSamples;
        return y > line.top.at(x) - margin && y < line.bottom.at(x) + margin;
      });
    };
    const bool is_closed = (separator.first == 0 || meets_horizontal(separator.first)) &&
                           (separator.end == height || meets_horizontal(separator.end));
    const bool is_boxed = meets_horizontal(separator.first) && meets_horizontal(separator.end);
    const bool spans_field = separator.is_page_edge || is_closed || separator.spans(vertical);
    const bool is_vertical =
        std::abs(separator.top.slope + skew) * (separator.end - separator.first) <= 1.5f ||
        separator.is_page_edge;
    if ((is_boxed && is_vertical) ||
        separator.aspect_ratio() >= (spans_field && is_vertical ? 1 : 2) * kSeparatorAspectRatio)
      erase_line(vertical, separator);
  }
  for (const Line& line : horizontal_lines) erase_line(horizontal, line);
}

}  // namespace ivnet
