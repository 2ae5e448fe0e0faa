// Sums and maxima over one row.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

// Sums term(read) over a row. Four independent sums hide the latency of adds.
template <class Term>
IVNET_INLINE float sum_terms(Index count, Term term) {
  Floats sums[4] = {};
  Index i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    IVNET_UNROLL for (int v = 0; v < 4; ++v) {
      sums[v] += term([&](const float* row) { return load(row + i + v * kLanes); });
    }
  }
  for (; i < count; i += kLanes) {
    sums[0] += term([&](const float* row) { return load_first(row + i, count - i); });
  }
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

float dot(const float* a, const float* b, Index count) {
  return sum_terms(count, [&](auto read) { return read(a) * read(b); });
}

float weighted_dot(const float* a, const float* b, const float* weights, Index count) {
  return sum_terms(count, [&](auto read) { return read(a) * read(weights) * read(b); });
}

float squared_distance(const float* a, const float* b, Index count) {
  return sum_terms(count, [&](auto read) {
    const Floats difference = read(a) - read(b);
    return difference * difference;
  });
}

// Ignores NaNs. Returns -infinity if there are no other values.
float reduce_max(const float* values, Index count) {
  Floats even = splat(-kInfinity), odd = even;
  Index i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = max(even, load(values + i));
    odd = max(odd, load(values + i + kLanes));
  }
  for (; i < count; i += kLanes) {
    even = max(even, load_first_or(values + i, count - i, -kInfinity));
  }
  return max_lanes(max(even, odd));
}

}  // namespace
}  // namespace ivnet
