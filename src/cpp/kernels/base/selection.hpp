// Top-k, threshold and non-zero selection over one row.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

struct ArgMax {
  Floats values = splat(-kInfinity);
  Ints indices = Ints{} - 1;

  IVNET_INLINE void update(Floats candidates, Ints candidate_indices) {
    indices = candidates > values ? candidate_indices : indices;
    values = max(values, candidates);
  }

  // Index of the maximum; the lowest index in a tie.
  IVNET_INLINE Index get_index() const {
    const float max_value = max_lanes(values);
    std::uint32_t min_index = ~0u;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (values[lane] == max_value) min_index = min<std::uint32_t>(min_index, indices[lane]);
    }
    return static_cast<std::int32_t>(min_index);
  }
};

// `labels` is padded to a multiple of kMaxLanes.
BestMatches find_best_matches(const float* values, const std::int32_t* labels, Index count,
                              std::int32_t label) {
  ArgMax own, competitor;
  const Floats masked = splat(-kInfinity);
  Ints indices = lane_indices();
  for (Index i = 0; i < count; i += kLanes, indices += kLanes) {
    const Floats candidates = load_first_or(values + i, count - i, -kInfinity);
    const Ints lane_labels = load<Ints>(labels + i);
    own.update(lane_labels == label ? candidates : masked, indices);
    competitor.update(lane_labels == label ? masked : candidates, indices);
  }
  return {own.get_index(), competitor.get_index()};
}

// Distributes the values over bins and returns the k-th largest bin maximum. At least `k` values
// reach this bound; with 2 * k bins, few others do.
IVNET_INLINE float estimate_top_k_bound(const float* values, Index count, int k) {
  float bin_maxima[4 * kMaxOrder + 2 * kMaxLanes];
  const int bins = (2 * k + kMaxLanes - 1) / kMaxLanes * kMaxLanes;
  for (int bin = 0; bin < bins; bin += kLanes) {
    Floats max_value = splat(-kInfinity);
    Index i = bin;
    for (; i + kLanes <= count; i += bins) max_value = max(max_value, load(values + i));
    if (i < count) max_value = max(max_value, load_first_or(values + i, count - i, -kInfinity));
    store(bin_maxima + bin, max_value);
  }
  Floats bound = splat(-kInfinity);
  for (int bin = 0; bin < bins; bin += kLanes) {
    const Floats max_value = load(bin_maxima + bin);
    Ints n_greater_equal{};
    for (int other = 0; other < bins; ++other)
      n_greater_equal =
          splat(bin_maxima[other]) >= max_value ? n_greater_equal + 1 : n_greater_equal;
    bound = max(bound, n_greater_equal >= k ? max_value : splat(-kInfinity));
  }
  return max_lanes(bound);
}

Index select_above(const float* values, Index count, float bound, std::int32_t* out) {
  Index n_selected = 0;
  for (Index i = 0; i < count; i += kLanes) {
    const Floats candidates =
        i + kLanes <= count ? load(values + i) : load_first_or(values + i, count - i, -kInfinity);
    const unsigned mask = greater_mask(candidates, splat(bound));
    store(out + n_selected, set_bit_indices(mask) + static_cast<std::int32_t>(i));
    n_selected += count_bits(mask);
  }
  return n_selected;
}

// `k` is at most 2 * kMaxOrder. Never selects a NaN or -infinity.
Index select_top_k(const float* values, Index count, int k, float tolerance, std::int32_t* out) {
  float bound = count > k ? estimate_top_k_bound(values, count, k) : -kInfinity;
  bound -= tolerance + 2e-7f * __builtin_fabsf(bound) + 1e-37f;  // Includes ties.
  return select_above(values, count, bound, out);
}

// A value's rank is the count of larger values. Being branchless, this beats sorting short lists.
IVNET_INLINE void argsort_by_counting(const float* values, int count, int k, std::int32_t* out) {
  for (int first = 0; first < count; first += kLanes) {
    const Floats lane_values = load_first(values + first, count - first);
    const Ints indices = lane_indices() + first;
    Ints ranks{};
    for (int other = 0; other < count; ++other) {
      const Floats value = splat(values[other]);
      ranks = value > lane_values ? ranks + 1 : ranks;
      ranks = (value == lane_values ? indices : Ints{}) > other ? ranks + 1 : ranks;
    }
    for (int lane = 0; lane < min(kLanes, count - first); ++lane) {
      out[min(ranks[lane], k)] = first + lane;
    }
  }
}

// `values` has no NaNs. `out` holds min(count, k) + 1.
void argsort_top_k(const float* values, Index count, int k, std::int32_t* out) {
  constexpr Index kMaxCountedLength = 128;
  if (count <= kMaxCountedLength)
    return argsort_by_counting(values, static_cast<int>(count), k, out);
  int n_sorted = 0;
  for (std::int32_t i = 0; i < count; ++i) {
    int slot = n_sorted;
    for (; slot > 0 && values[i] > values[out[slot - 1]]; --slot) out[slot] = out[slot - 1];
    out[slot] = i;
    n_sorted = min(n_sorted + 1, k);
  }
}

template <bool IsPositiveOnly>
Index select_values(const float* values, Index count, std::int32_t* indices, float* out) {
  Index n_selected = 0;
  for_each_vector(count, [&](Index i, auto read) {
    const unsigned mask =
        IsPositiveOnly ? greater_mask(read(values), Floats{}) : nonzero_mask((Ints)read(values));
    store(indices + n_selected, set_bit_indices(mask) + static_cast<std::int32_t>(i));
    store(out + n_selected, permute(read(values), set_bit_indices(mask)));
    n_selected += count_bits(mask);
  });
  return n_selected;
}

}  // namespace
}  // namespace ivnet
