// Square filters of one size, correlated with one image plane.
#pragma once

#include "engine/base/dispatch.hpp"
#include "engine/base/memory.hpp"

namespace ivnet {

class FilterBank {
 public:
  // `weights` is planes × size². Inputs will have `in_stride` floats to a row.
  FilterBank(Matrix<const float> weights, Index size, Index in_stride)
      : planes_(static_cast<int>(weights.rows)), in_stride_(in_stride) {
    require(weights.rows > 0 && weights.columns == size * size, "the filters must be square");
    require(size * in_stride < INT32_MAX, "the filter's size * in_stride must fit in 32 bits");
    std::vector<Index> nonzero_taps;
    for (Index tap = 0; tap < weights.columns; ++tap) {
      bool is_nonzero = false;
      for (Index plane = 0; plane < weights.rows; ++plane) is_nonzero |= weights[plane][tap] != 0;
      if (!is_nonzero) continue;
      nonzero_taps.push_back(tap);
      tap_offsets_.push_back(static_cast<std::int32_t>(tap / size * in_stride + tap % size));
    }
    for (Index plane = 0; plane < weights.rows; ++plane) {
      for (Index tap : nonzero_taps) weights_.push_back(weights[plane][tap]);
    }
  }

  // `in` is the top left of the first window. It is readable for kMaxLanes beyond the last window.
  void apply(const float* in, PlanarOutput out, Rectification rectification) const {
    const int taps = static_cast<int>(tap_offsets_.size());
    kernels().apply_filters(
        {in, in_stride_, tap_offsets_.data(), weights_.data(), planes_, taps, rectification, out});
  }

 private:
  int planes_;
  Index in_stride_;
  std::vector<std::int32_t> tap_offsets_;
  std::vector<float> weights_;
};

}  // namespace ivnet
