// Brute-force scoring of samples against many references, by a matrix product.
#pragma once

#include <cmath>
#include <mutex>

#include "engine/base/matmul.hpp"
#include "engine/search/class_columns.hpp"
#include "engine/search/hull_scorer.hpp"

namespace ivnet {

inline constexpr Index kSamplesPerSearchTask = 192;

// A score is x · r - ‖r‖² / 2, so the nearest reference has the highest score.
class CoarseSearch {
 public:
  // Compares the first `dim` values of `references`, in the order of `columns`.
  CoarseSearch(Executor& executor, Matrix<const float> references, ClassColumns columns, Index dim,
               bool quantized)
      : columns_(std::move(columns)), weights_(1), bias_(round_up(columns_.size(), kMaxLanes), 0) {
    require(dim <= references.columns, "`prefix_dim` exceeds the length of the references");
    const auto get_column = [&](Index column) {
      const float* reference = references[columns_.references()[column]];
      bias_[column] = -kernels().dot(reference, reference, dim) / 2;
      return reference;
    };
    weights_ = PackedMatrix::from_columns(executor, dim, columns_.size(), get_column, nullptr,
                                          quantized ? Precision::kInt8Signed : Precision::kFloat);
    for (Index column = 0; quantized && column < weights_.columns(); ++column)
      bias_[column] = -weights_.squared_norm(column) / 2;
  }
  // Compares all values of `rows`, in their own order.
  CoarseSearch(Executor& executor, Matrix<const float> rows)
      : CoarseSearch(executor, rows, {std::vector<std::int32_t>(rows.rows), 1, rows.rows},
                     rows.columns, false) {}

  const ClassColumns& columns() const { return columns_; }
  // The number of references to preselect for `order` neighbors.
  int get_candidate_count(int order) const { return order + weights_.is_quantized() * kRankMargin; }

  // ‖x‖² over the compared values, after any quantization.
  float squared_norm(const float* x) const {
    if (!weights_.is_quantized()) return kernels().dot(x, x, weights_.dim());
    char bytes[kMaxQuantizedDim];
    const QuantizationRange range = get_input_range(weights_.precision());
    return kernels().quantize_row(x, weights_.dim(), range, bytes).squared_norm;
  }

  // A bound on the float32 rounding error of the scores of a sample with this `squared_norm`.
  float get_tolerance(float squared_norm) const {
    return 4e-7f * std::sqrt(static_cast<float>(weights_.dim())) * squared_norm;
  }

  // Calls visit(row index, its scores for columns [first, end)), for any number of rows.
  template <class Visit>
  void for_each_row(std::span<const float* const> rows, Index first, Index end,
                    MatmulWorkspace& workspace, Visit visit) const {
    for (Index top = 0; top < std::ssize(rows); top += kRowsPerPass) {
      const auto batch = rows.subspan(top, std::min(kRowsPerPass, std::ssize(rows) - top));
      float* scores = workspace.load(batch, weights_).multiply(first, end, bias_.data());
      for (Index i = 0; i < std::ssize(batch); ++i) visit(top + i, scores + i * workspace.stride());
    }
  }

  // Calls visit(candidate, its scores for columns [first, end)). Excluded columns score -infinity.
  template <class Visit>
  void for_each_candidate(std::span<Candidate* const> candidates, Index first, Index end,
                          const Exclusions& exclusions, MatmulWorkspace& workspace,
                          Visit visit) const {
    std::vector<const float*> rows;
    for (const Candidate* candidate : candidates) rows.push_back(candidate->x);
    for_each_row(rows, first, end, workspace, [&](Index row, float* scores) {
      exclusions.apply_mask(candidates[row]->sample, scores, first, end, -kInfinity);
      visit(*candidates[row], scores);
    });
  }

  // Selects the candidate's neighbors among the columns `indices`, which have these `scores`.
  void select_neighbors(HullScorer& scorer, Candidate& candidate, std::span<Index> indices,
                        float* scores) const {
    for (Index& index : indices) index = columns_.references()[index];
    // Quantized scores rank accurately enough, unless there may be duplicates to count.
    const float norm = squared_norm(candidate.x);
    const float nearest = norm - 2 * kernels().reduce_max(scores, indices.size());
    const bool use_scores = weights_.is_quantized() && nearest > kQuantizedResolution * norm;
    scorer.select_nearest(candidate, indices, use_scores ? scores : nullptr);
  }

  // Updates query.distances[sample][label] with the highest score of a reference of that class.
  void update_class_maxima(Executor& executor, const Query& query) const {
    const Matrix<float> out = query.distances;
    if (out.rows == 0) return;
    const Index blocks = ceil_div(out.rows, kSamplesPerSearchTask);
    const Index step = kPanelsPerPass * weights_.width(), passes = ceil_div(columns_.size(), step);
    // With too few samples to occupy every thread, the threads also split the references.
    const Index max_splits = ceil_div(columns_.size() * weights_.dim(), kMinWeightsPerTask);
    const Index n_splits =
        blocks < 4 * executor.size() ? std::min<Index>(executor.size(), max_splits) : 1;
    const auto reduce_max = kernels().reduce_max;
    std::mutex mutex;
    const auto run_task = [&](Index task, MatmulWorkspace& workspace) {
      const Index first = task / n_splits * kSamplesPerSearchTask, split = task % n_splits;
      const Index n_rows = std::min(kSamplesPerSearchTask, out.rows - first);
      workspace.load(get_row_pointers(query.samples.slice(first, first + n_rows)), weights_);
      std::vector<float> best(n_rows * out.columns, -kInfinity);
      for (Index pass = split * passes / n_splits; pass < (split + 1) * passes / n_splits; ++pass) {
        const Index left = pass * step, right = std::min(left + step, columns_.size());
        const Index first_label = columns_.get_label(left);
        const Index last_label = columns_.get_label(right - 1);
        float* row = workspace.multiply(left, right, bias_.data());
        for (Index i = 0; i < n_rows; ++i, row += workspace.stride()) {
          query.exclusions.apply_mask(first + i, row, left, right, -kInfinity);
          for (Index label = first_label; label <= last_label; ++label) {
            const Index begin = std::max(left, columns_.first(label));
            const Index end = std::min(right, columns_.end(label));
            float& class_max = best[i * out.columns + label];
            class_max = std::max(class_max, reduce_max(row + begin - left, end - begin));
          }
        }
      }
      const std::scoped_lock lock(mutex);
      std::transform(best.begin(), best.end(), out[first], out[first], std::ranges::max);
    };
    executor.for_each(blocks * n_splits, [] { return MatmulWorkspace(); }, run_task);
  }

  // Finds the candidates' neighbors. Those of one class share each pass over its references.
  void find_neighbors(Executor& executor, const HullParams& params, const Exclusions& exclusions,
                      std::span<Candidate> candidates) const {
    std::vector<std::vector<Candidate*>> groups(columns_.classes());
    for (Candidate& candidate : candidates) {
      if (columns_.count(candidate.label) > 0) groups[candidate.label].push_back(&candidate);
    }
    std::erase_if(groups, [](const auto& group) { return group.empty(); });
    struct Scratch {
      HullScorer scorer;
      MatmulWorkspace workspace{};
      Buffer<std::int32_t> selected{};
      Buffer<Index> indices{};
    };
    const auto search_class = [&](Index group, Scratch& scratch) {
      const Index label = groups[group][0]->label;
      const Index first = columns_.first(label), count = columns_.count(label);
      std::int32_t* selected = ensure_capacity(scratch.selected, count + kMaxLanes);
      const auto select_top = [&](Candidate& candidate, float* scores) {
        const int k = get_candidate_count(params.order);
        const Index n = kernels().select_top_k(scores, count, k, candidate.tolerance, selected);
        Index* indices = ensure_capacity(scratch.indices, n);
        for (Index i = 0; i < n; ++i) {
          indices[i] = first + selected[i];
          scores[i] = scores[selected[i]];
        }
        select_neighbors(scratch.scorer, candidate, {indices, indices + n}, scores);
      };
      for_each_candidate(groups[group], first, first + count, exclusions, scratch.workspace,
                         select_top);
    };
    executor.for_each(groups.size(), [&] { return Scratch{HullScorer(params)}; }, search_class);
  }

 private:
  static constexpr Index kRowsPerPass = 48, kPanelsPerPass = 3;
  static constexpr Index kMinWeightsPerTask = 100'000;
  // Quantized scores cannot rank squared distances below this fraction of the squared norm.
  static constexpr float kQuantizedResolution = 0.01f;

  ClassColumns columns_;
  PackedMatrix weights_;
  Buffer<float> bias_;
};

}  // namespace ivnet
