#include "engine/imaging/components.hpp"

#include <algorithm>
#include <cstring>

#include "engine/base/dispatch.hpp"

namespace ivnet {

int ComponentLabeler::find_root(int run) {
  while (runs_[run].parent != run) {
    run = runs_[run].parent = runs_[runs_[run].parent].parent;
  }
  return run;
}

std::span<Component> ComponentLabeler::find_components(Matrix<const float> image, float threshold) {
  // Each row of the mask ends in a zero, so that no run continues into the next row.
  const Index stride = image.columns + 1, count = image.rows * stride;
  char* const mask = ensure_capacity(mask_, count);
  for (Index row = 0; row < image.rows; ++row) {
    *std::transform(image[row], image[row + 1], mask + row * stride,
                    [=](float v) { return v > threshold; }) = 0;
  }
  const auto find_next = [&](const char* start, int value) {
    return static_cast<const char*>(std::memchr(start, value, mask + count - start));
  };
  runs_.clear();
  int above = 0, y = 0;
  for (const char* cursor = mask; (cursor = find_next(cursor, 1));) {
    while (cursor >= mask + (y + 1) * stride) ++y;
    const int index = std::ssize(runs_), first = cursor - mask - y * stride;
    cursor = find_next(cursor, 0);
    const int end = cursor - mask - y * stride;
    runs_.push_back({y, first, end, index});
    const auto is_behind = [&](const PixelRun& s) {
      return s.y < y - 1 || (s.y < y && s.end < first);
    };
    while (is_behind(runs_[above])) ++above;
    for (int other = above; runs_[other].y < y && runs_[other].first <= end; ++other) {
      runs_[index].overlap += std::min(end, runs_[other].end) - std::max(first, runs_[other].first);
      const int root = find_root(index), other_root = find_root(other);
      runs_[std::max(root, other_root)].parent = std::min(root, other_root);
    }
  }

  components_.clear();
  const auto reduce_max = kernels().reduce_max;
  for (int index = 0; index < std::ssize(runs_); ++index) {
    PixelRun& run = runs_[index];
    const Box box{run.y, run.y + 1, run.first, run.end};
    if (run.parent == index) {
      run.parent = std::ssize(components_);
      components_.push_back({box});
    } else {
      run.parent = runs_[run.parent].parent;
    }
    Component& component = components_[run.parent];
    component.box = component.box.merged_with(box);
    component.area += box.width();
    component.perimeter += 2 * (1 + box.width() - run.overlap);
    const float* row = image[run.y];
    component.peak = std::max(component.peak, reduce_max(row + run.first, box.width()));
  }
  return components_;
}

void ComponentLabeler::erase_rejected(Matrix<float> image, int margin) const {
  for (const PixelRun& run : runs_) {
    if (components_[run.parent].kept) continue;
    const Index first = std::max(run.first - margin, 0);
    const Index end = std::min<Index>(run.end + margin, image.columns);
    const Index bottom = std::min<Index>(run.y + margin + 1, image.rows);
    for (Index y = std::max(run.y - margin, 0); y < bottom; ++y) {
      std::fill(image[y] + first, image[y] + end, 0.f);
    }
  }
}

}  // namespace ivnet
