// The classes that may be a sample's nearest, and their distances to it.
#pragma once

#include <algorithm>

#include "engine/base/dispatch.hpp"
#include "engine/base/memory.hpp"

namespace ivnet {

// The largest distance reported. A class without references gets this one.
inline constexpr float kMaxDistance = 1e30f;
// Maximum error in a reference's rank when it is ranked by quantized scores.
inline constexpr int kRankMargin = 3;

// A class on one sample's shortlist.
struct Candidate {
  const float* x;
  Index sample, label;
  float coarse_distance;  // The class's approximate distance, from the coarse search.
  float tolerance;        // A bound on the rounding error of the coarse scores.
  // Too distant to win: its hull is solved only to report neighbors, and its distance is estimated.
  bool is_estimated = false;
  float distance = kMaxDistance;
  int count = 0;         // The length of `neighbors` and of `weights`.
  Index duplicates = 0;  // How many of the class's references equal the sample.
  Index* neighbors = nullptr;
  float* weights = nullptr;
};

struct HullParams {
  Matrix<const float> references;
  int order;
  float ridge;
  bool cosine;  // Vectors have length 1, or 0 if they have no direction.
};

// Computes hull distances on one thread, and reuses its scratch memory between calls.
class HullScorer {
 public:
  explicit HullScorer(const HullParams& params) : params_(params) {}

  // Sets the candidate's neighbors to the nearest references in `indices`. If their approximate
  // `scores` are given, only those within kRankMargin of the cutoff get an exact distance.
  void select_nearest(Candidate& candidate, std::span<Index> indices, float* scores) {
    const Matrix<const float> references = params_.references;
    const float* x = candidate.x;
    const Index dim = references.columns;
    // A hull of unit vectors passes near the origin, so a zero input gets only one neighbor.
    const int k = params_.cosine && kernels().dot(x, x, dim) == 0 ? 1 : params_.order;
    if (scores) indices = sort_top_k(indices, scores, k + kRankMargin);
    const int n_certain = scores ? std::clamp<Index>(k - kRankMargin, 0, indices.size()) : 0;
    const auto borderline = indices.subspan(n_certain);
    scores = ensure_capacity(scores_, borderline.size());
    for (Index reference : borderline) __builtin_prefetch(references[reference]);
    for (Index i = 0; i < std::ssize(borderline); ++i) {
      scores[i] =
          -std::min(kMaxDistance, kernels().squared_distance(x, references[borderline[i]], dim));
      candidate.duplicates += scores[i] >= -kDuplicateDistance;
    }
    candidate.count = n_certain + sort_top_k(borderline, scores, k - n_certain).size();
    std::copy_n(indices.begin(), candidate.count, candidate.neighbors);
  }

  // Sets each candidate's distance to the affine hull of its neighbors, and their weights.
  void compute_distances(std::span<Candidate> candidates) {
    const Index order = params_.order, dim = params_.references.columns;
    const float** members = ensure_capacity(members_, std::ssize(candidates) * order);
    hulls_.clear();
    for (const Candidate& candidate : candidates) {
      if (candidate.count == 0) continue;
      hulls_.push_back({candidate.x, members, candidate.count, candidate.weights, 0});
      for (int i = 0; i < candidate.count; ++i)
        *members++ = params_.references[candidate.neighbors[i]];
    }
    const Index size = (order + 4) * (round_up(dim, kMaxLanes) + 2 * (order + 4) * kMaxLanes);
    kernels().solve_hulls(
        {hulls_.data(), std::ssize(hulls_), dim, params_.ridge, ensure_capacity(scratch_, size)});
    const Hull* hull = hulls_.data();
    for (Candidate& candidate : candidates) {
      if (candidate.count > 0) candidate.distance = hull++->distance;
    }
  }

 private:
  // A reference within this squared distance is a duplicate of the sample, up to rounding.
  static constexpr float kDuplicateDistance = 1e-13f;

  // Moves the `k` indices of highest score to the front in descending order, and returns them.
  std::span<Index> sort_top_k(std::span<Index> indices, float* scores, int k) {
    const Index n = std::ssize(indices);
    std::int32_t* selected = ensure_capacity(selected_, n + kMaxLanes);
    const Index n_kept = n > 2 * k ? kernels().select_top_k(scores, n, k, 0, selected) : n;
    for (Index i = 0; n_kept < n && i < n_kept; ++i) {
      scores[i] = scores[selected[i]];
      indices[i] = indices[selected[i]];
    }
    kernels().argsort_top_k(scores, n_kept, k, selected);
    Index ranked[kMaxOrder + kRankMargin];
    const Index count = std::min<Index>(k, n_kept);
    for (Index i = 0; i < count; ++i) ranked[i] = indices[selected[i]];
    return {indices.begin(), std::copy_n(ranked, count, indices.begin())};
  }

  HullParams params_;
  std::vector<Hull> hulls_;
  Buffer<const float*> members_;
  Buffer<std::int32_t> selected_;
  Buffer<float> scores_, scratch_;
};

}  // namespace ivnet
