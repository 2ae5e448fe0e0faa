// The lines and planes through one class's references, with the factors that eq. 6 needs.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "engine/base/dispatch.hpp"
#include "engine/base/memory.hpp"
#include "kernels/search/subset_math.hpp"

namespace ivnet {

// A subset's references, as ascending indices within their class, padded with -1.
using Members = std::array<std::int32_t, 3>;

class ClassSubsets {
 public:
  struct Match {
    Members members{-1, -1, -1};
    std::array<float, 3> weights{};
  };

  ClassSubsets() = default;
  // `gram` holds the s_ij of eq. 5; it is not read if `order` is 1.
  ClassSubsets(Matrix<const double> gram, int order, bool extrapolate,
               const std::set<Members>& eliminated)
      : size_(gram.rows), extrapolate_(extrapolate) {
    if (order < 2) return;
    const auto n = static_cast<std::int32_t>(size_);
    const auto to_float = [](double value) { return static_cast<float>(value); };
    lines_.reserve(size_ * (size_ - 1) / 2);
    for (std::int32_t i = 0; i < n; ++i) {
      for (std::int32_t j = i + 1; j < n; ++j) {
        const double ij = gram[i][j], residual_j = 1 - ij * ij;
        if (!(residual_j > kMinSquaredResidual && gram[i][i] > 0 && gram[j][j] > 0)) continue;
        const double b = 1 / std::sqrt(residual_j), a = -ij * b;
        if (!eliminated.contains({i, j, -1}))
          lines_.push_back({{i, j}, {to_float(a), to_float(b)}});
        for (std::int32_t k = j + 1; order > 2 && k < n; ++k) {
          const double ik = gram[i][k], projection = a * ik + b * gram[j][k];
          const double residual_k = 1 - ik * ik - projection * projection;
          if (!(residual_k > kMinSquaredResidual && gram[k][k] > 0) ||
              eliminated.contains({i, j, k}))
            continue;
          const double c = 1 / std::sqrt(residual_k);
          planes_.push_back({{i, j, k},
                             {to_float(a), to_float(b), to_float(-c * (ik + projection * a)),
                              to_float(-c * projection * b), to_float(c)}});
        }
      }
    }
  }

  Index lines() const { return std::ssize(lines_); }
  Index planes() const { return std::ssize(planes_); }

  // For each column of `similarities` (members × kSearchRows), writes the highest similarity to a
  // single reference in `best_single`, and to any point, line or plane in `best`.
  void search(const float* similarities, float* best_single, float* best) const {
    float single_maxima[kSearchRows], squared[kSearchRows] = {};
    std::fill_n(single_maxima, kSearchRows, -1.f);
    for (Index member = 0; member < size_; ++member) {
      const float* s = similarities + member * kSearchRows;
      for (int row = 0; row < kSearchRows; ++row)
        single_maxima[row] = s[row] > single_maxima[row] ? s[row] : single_maxima[row];
    }
    if (lines())
      kernels().lines.search(lines_.data(), lines(), similarities, extrapolate_, squared);
    if (planes())
      kernels().planes.search(planes_.data(), planes(), similarities, extrapolate_, squared);
    for (int row = 0; row < kSearchRows; ++row) {
      const float subset_max = squared[row] > 0 ? std::sqrt(squared[row]) : -1;
      best_single[row] = single_maxima[row];
      best[row] = subset_max > single_maxima[row] ? subset_max : single_maxima[row];
    }
  }

  // Here and below, `similarities` holds one input's similarity to each reference of the class.
  Match find_best_subset(const float* similarities) const {
    if (size_ == 0) return {};
    const float* point = std::max_element(similarities, similarities + size_);
    Match best{{static_cast<std::int32_t>(point - similarities), -1, -1}, {1, 0, 0}};
    float max_similarity = *point + 1e-6f;  // A subset must win by more than rounding error.
    for_each_score(similarities, [&]<int Size>(const Subset<Size>& subset, float similarity) {
      if (!(similarity > max_similarity)) return;
      max_similarity = similarity;
      float s[Size], weights[Size], total = 0;
      for (int i = 0; i < Size; ++i) s[i] = similarities[subset.members[i]];
      compute_squared_similarity(subset, s, weights);
      for (float weight : weights) total += weight;
      best = {get_members(subset), {}};
      for (int i = 0; i < Size; ++i) best.weights[i] = total > 0 ? weights[i] / total : 1.f / Size;
    });
    return best;
  }

  void select_above(const float* similarities, float threshold, std::set<Members>& out) const {
    for_each_score(similarities, [&](const auto& subset, float similarity) {
      if (similarity > threshold) out.insert(get_members(subset));
    });
  }

 private:
  // A subset is skipped if a member's squared distance from the others' span is below this. In
  // float32, such a pair cannot be told from a point, nor such a triplet from a line.
  static constexpr double kMinSquaredResidual = 1e-6;

  template <int Size>
  static Members get_members(const Subset<Size>& subset) {
    Members members{-1, -1, -1};
    std::copy_n(subset.members, Size, members.begin());
    return members;
  }

  // Calls visit(subset, similarity) for each eligible subset.
  template <class Visit>
  void for_each_score(const float* similarities, Visit visit) const {
    const auto visit_all = [&](const auto& subsets, const auto& kernel) {
      constexpr Index kBatch = 1024;
      float squared[kBatch];
      for (Index first = 0; first < std::ssize(subsets); first += kBatch) {
        const Index count = std::min(kBatch, std::ssize(subsets) - first);
        kernel.score_each(&subsets[first], count, similarities, extrapolate_, squared);
        for (Index i = 0; i < count; ++i) {
          if (squared[i] > 0) visit(subsets[first + i], std::sqrt(squared[i]));
        }
      }
    };
    visit_all(lines_, kernels().lines);
    visit_all(planes_, kernels().planes);
  }

  Index size_ = 0;
  bool extrapolate_ = true;
  std::vector<Subset<2>> lines_;
  std::vector<Subset<3>> planes_;
};

}  // namespace ivnet
