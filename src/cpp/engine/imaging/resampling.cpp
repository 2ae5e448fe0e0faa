#include "engine/imaging/resampling.hpp"

#include <algorithm>
#include <cmath>

namespace ivnet {

int compute_box_size(float step, Index size) {
  return static_cast<int>(std::min<float>(std::max(1.f, std::round(step)), size));
}

Matrix<float> downsample(Matrix<const float> image, int margin, Affine& map,
                         Buffer<float>& buffer) {
  const int factor_x = compute_box_size(map.xu, image.columns),
            factor_y = compute_box_size(map.yv, image.rows);
  const Index width = ceil_div(image.columns, factor_x), height = ceil_div(image.rows, factor_y);
  Matrix<float> out{nullptr, height + 2 * margin, width + 2 * margin};
  out.data = ensure_capacity(buffer, out.rows * out.columns + image.columns);
  std::fill(out.data, out[out.rows], 0.f);
  float* const column_sums = out[out.rows];
  for (Index y = 0; y < height; ++y) {
    float* row = out[y + margin] + margin;
    if (factor_x == 1 && factor_y == 1) {
      std::copy_n(image[y], width, row);
      continue;
    }
    const Index top = y * factor_y, bottom = std::min(top + factor_y, image.rows);
    std::copy_n(image[top], image.columns, column_sums);
    for (Index source_y = top + 1; source_y < bottom; ++source_y) {
      std::transform(image[source_y], image[source_y + 1], column_sums, column_sums, std::plus());
    }
    for (Index x = 0; x < width; ++x) {
      const Index left = x * factor_x, right = std::min(left + factor_x, image.columns);
      for (Index i = left; i < right; ++i) row[x] += column_sums[i];
      row[x] /= margin ? factor_x * factor_y : (right - left) * (bottom - top);
    }
  }
  map = {map.xu / factor_x, map.xv / factor_x, (map.x + 0.5f) / factor_x - 0.5f + margin,
         map.yu / factor_y, map.yv / factor_y, (map.y + 0.5f) / factor_y - 0.5f + margin};
  return out;
}

}  // namespace ivnet
