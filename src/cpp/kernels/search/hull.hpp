// The squared distance from x to the affine hull of a few references, with a ridge.
//
// With V the references minus x, and m their mean squared distance from x, the weights are
// proportional to (VVᵀ + ridge · m · I)⁻¹ 1. Working from differences avoids cancellation.
// Several hulls are solved at once, one in each lane.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

constexpr int kGramRows = 4;
constexpr int kGramColumns = kRegisters == 32 ? 4 : 2;  // The sums take half of the registers.

constexpr int kGramTile = kGramRows * kGramColumns;

template <class Body>
IVNET_INLINE void for_each_upper_tile(int count, Body body) {
  for (int i = 0; i < count; i += kGramRows) {
    for (int j = i; j < count; j += kGramColumns) body(i, j);
  }
}

// Writes the Gram matrix's upper triangle, one tile after another. `rows` is padded to a tile.
// Also prefetches the references of the `next` hull.
IVNET_INLINE void compute_gram(const float* rows, int count, Index dim, float* out,
                               const Hull& next) {
  int n_prefetched = 0;
  for_each_upper_tile(count, [&](int i, int j) IVNET_INLINED {
    const float* prefetch_row = n_prefetched < next.count ? next.references[n_prefetched++] : rows;
    Floats sums[kGramTile] = {};
    for (Index k = 0; k < dim; k += kLanes) {
      __builtin_prefetch(prefetch_row + k, 0, 2);
      IVNET_UNROLL for (int a = 0; a < kGramRows; ++a) {
        const Floats left = load(rows + (i + a) * dim + k);
        IVNET_UNROLL for (int b = 0; b < kGramColumns; ++b) {
          sums[a * kGramColumns + b] += left * load(rows + (j + b) * dim + k);
        }
      }
    }
    __builtin_prefetch(prefetch_row + dim - 1, 0, 2);
    IVNET_UNROLL for (int k = 0; k < kGramTile; k += kLanes, out += kLanes)
        store(out, sum_each<kLanes>(sums + k));
  });
}

// Moves each hull's tiles, which are `area` apart, into its lane of `matrix`.
IVNET_INLINE void interleave_tiles(const float* tiles, Index area, int lanes, int count,
                                   Floats* matrix, Index stride) {
  for_each_upper_tile(count, [&](int i, int j) IVNET_INLINED {
    for (int first = 0; first < kGramTile; first += kLanes, tiles += kLanes) {
      Floats entries[kLanes];
      IVNET_UNROLL for (int lane = 0; lane < kLanes; ++lane) entries[lane] =
          load(tiles + min(lane, lanes - 1) * area);
      transpose(entries);
      IVNET_UNROLL for (int k = 0; k < kLanes; ++k) {
        matrix[(i + (first + k) / kGramColumns) * stride + j + (first + k) % kGramColumns] =
            entries[k];
      }
    }
  });
}

// Overwrites b with the solution of A w = b, given the upper triangle of a positive definite A.
IVNET_INLINE void solve_system(Floats* matrix, int count, Index stride, Floats* b) {
  for (int pivot = 0; pivot < count; ++pivot) {
    Floats* pivot_row = matrix + pivot * stride;
    const Floats inverse = 1 / pivot_row[pivot];
    for (int i = pivot + 1; i < count; ++i) {
      const Floats ratio = pivot_row[i] * inverse;
      Floats* row = matrix + i * stride;
      for (int j = i; j < count; ++j) row[j] -= ratio * pivot_row[j];
      b[i] -= ratio * b[pivot];
    }
    pivot_row[pivot] = inverse;
  }
  for (int i = count - 1; i >= 0; --i) {
    b[i] *= matrix[i * stride + i];
    for (int j = 0; j < i; ++j) b[j] -= matrix[j * stride + i] * b[i];
  }
}

// Solves up to kLanes hulls. Those with fewer references are padded with zero-weight rows.
IVNET_INLINE void solve_hull_batch(const HullArgs& args, Hull* hulls, int lanes) {
  Ints counts{};
  int max_count = 0;
  for (int lane = 0; lane < lanes; ++lane)
    max_count = max(max_count, counts[lane] = hulls[lane].count);
  const Index padded = (max_count + kGramRows - 1) / kGramRows * kGramRows, stride = padded + 1;
  const Index dim = (args.dim + kLanes - 1) / kLanes * kLanes;
  Floats* const matrix = reinterpret_cast<Floats*>(args.scratch);
  Floats* const weights = matrix + padded * stride;
  float* const differences = args.scratch + (padded + 1) * stride * kLanes;
  float* const tiles = differences + padded * dim;
  const Index area = padded * (padded + kGramRows) / 2;
  for (int lane = 0; lane < lanes; ++lane) {
    const Hull hull = hulls[lane];
    for (int i = 0; i < padded; ++i) {
      const float* reference = i < hull.count ? hull.references[i] : hull.x;
      for_each_vector(args.dim, [&](Index k, auto read) {
        store(differences + i * dim + k, read(reference) - read(hull.x));
      });
    }
    compute_gram(differences, max_count, dim, tiles + lane * area,
                 *min(hulls + lane + 1, args.hulls + args.count - 1));
  }
  interleave_tiles(tiles, area, lanes, max_count, matrix, stride);

  Floats mean{};
  for (int i = 0; i < max_count; ++i) mean += matrix[i * stride + i];
  mean /= to_floats(max(counts, Ints{} + 1));
  const Floats scale = mean > 1e-30f ? 1 / mean : Floats{};
  for (int i = 0; i < max_count; ++i) {
    Floats* row = matrix + i * stride;
    for (int j = i; j < max_count; ++j) row[j] *= scale;
    row[i] += args.ridge;
    weights[i] = counts > i ? splat(1) : Floats{};
  }
  solve_system(matrix, max_count, stride, weights);

  Floats total{};
  for (int i = 0; i < max_count; ++i) total += weights[i];
  for (int i = 0; i < max_count; ++i) weights[i] /= total;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int i = 0; i < counts[lane]; ++i) hulls[lane].weights[i] = weights[i][lane];
    hulls[lane].distance = mean[lane] / total[lane];
  }
}

void solve_hulls(const HullArgs& shared_args) {
  const HullArgs args = shared_args;  // A local copy, which stores cannot alias.
  for (Index first = 0; first < args.count; first += kLanes) {
    solve_hull_batch(args, args.hulls + first,
                     static_cast<int>(min<Index>(args.count - first, kLanes)));
  }
}

}  // namespace
}  // namespace ivnet
