// The search over lines and planes (section 2.3), with inputs in the vector lanes.
#pragma once

#include "kernels/base/simd.hpp"
#include "kernels/search/subset_math.hpp"

namespace ivnet {
namespace {

// Eq. 6 cannot tell x from -x, so a subset is eligible only if its weights have a positive sum.
// Without extrapolation, every weight must be positive. A NaN similarity is never eligible.
template <bool Extrapolate, int Size, class T>
IVNET_INLINE T score_subset(const Subset<Size>& subset, const T (&s)[Size]) {
  T weights[Size];
  const T squared = compute_squared_similarity(subset, s, weights);
  if constexpr (Extrapolate && Size == 2) return s[0] + s[1] > 0 ? squared : T{};
  T criterion = weights[0];
  IVNET_UNROLL for (int i = 1; i < Size; ++i) {
    criterion = Extrapolate ? criterion + weights[i] : min(criterion, weights[i]);
  }
  return criterion > 0 ? squared : T{};
}

template <bool Extrapolate, int Size>
void search_rows(const Subset<Size>* subsets, Index count, const float* similarities,
                 float* max_scores) {
  constexpr int kVectors = 4;
  Floats maxima[kVectors];
  IVNET_UNROLL for (int v = 0; v < kVectors; ++v) maxima[v] = load(max_scores + v * kLanes);
  for (const Subset<Size>* subset = subsets; subset < subsets + count; ++subset) {
    IVNET_UNROLL for (int v = 0; v < kVectors; ++v) {
      Floats s[Size];
      IVNET_UNROLL for (int i = 0; i < Size; ++i) {
        s[i] = load(similarities + Index{subset->members[i]} * kSearchRows + v * kLanes);
      }
      maxima[v] = max(maxima[v], score_subset<Extrapolate>(*subset, s));
    }
  }
  IVNET_UNROLL for (int v = 0; v < kVectors; ++v) store(max_scores + v * kLanes, maxima[v]);
}

template <int Size>
void search_subsets(const Subset<Size>* subsets, Index count, const float* similarities,
                    bool extrapolate, float* max_scores) {
  const auto kernel = extrapolate ? search_rows<true, Size> : search_rows<false, Size>;
  for (int row = 0; row < kSearchRows; row += 4 * kLanes) {
    kernel(subsets, count, similarities + row, max_scores + row);
  }
}

template <int Size>
void score_each(const Subset<Size>* subsets, Index count, const float* similarities,
                bool extrapolate, float* scores) {
  for (Index index = 0; index < count; ++index) {
    float s[Size];
    IVNET_UNROLL for (int i = 0; i < Size; ++i) s[i] = similarities[subsets[index].members[i]];
    scores[index] = extrapolate ? score_subset<true>(subsets[index], s)
                                : score_subset<false>(subsets[index], s);
  }
}

}  // namespace
}  // namespace ivnet
