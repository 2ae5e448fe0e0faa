// The similarity of an input to the span of a few references, for scalars and vectors alike.
#pragma once

#include "kernels/api.hpp"

namespace ivnet {
namespace {

// Eq. 6 and its extension to planes: s² = sᵀG⁻¹s = |L⁻¹s|², which needs no root or division.
// `weights` receives G⁻¹s, the p and q of eq. 7.
template <int Size, class T>
inline __attribute__((always_inline)) T compute_squared_similarity(const Subset<Size>& subset,
                                                                   const T (&s)[Size],
                                                                   T (&weights)[Size]) {
  T squared = s[0] * s[0];
  weights[0] = s[0];
  const float* factor = subset.factor;
  _Pragma("GCC unroll 4") for (int row = 1; row < Size; factor += ++row) {
    T t = factor[0] * s[0];
    _Pragma("GCC unroll 4") for (int i = 1; i <= row; ++i) t += factor[i] * s[i];
    squared += t * t;
    _Pragma("GCC unroll 4") for (int i = 0; i < row; ++i) weights[i] += factor[i] * t;
    weights[row] = factor[row] * t;
  }
  return squared;
}

}  // namespace
}  // namespace ivnet
