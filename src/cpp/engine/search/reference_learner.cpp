#include "engine/search/reference_learner.hpp"

#include <cmath>

#include "engine/base/dispatch.hpp"

namespace ivnet {
namespace {

// Similarities closer than this are equal within float32 rounding error.
constexpr float kEpsilon = 2e-6f;
// A longer block reads the references less often, but more of them change within it.
constexpr Index kSamplesPerBlock = 64;
constexpr Index kMaxRowsPerTask = 896;
constexpr Index kPanelsPerTask = 4;

}  // namespace

struct ReferenceLearner::Sample {
  Index index_in_block, first_row, id;
  std::int32_t label;
};

ReferenceLearner::ReferenceLearner(Executor& executor, Window window, Params params,
                                   Matrix<const float> sums, Records records)
    : params_(params),
      references_(executor, std::move(window), sums),
      records_(std::move(records)),
      exemplar_similarities_(sums.rows, kInfinity),
      scales_(sums.rows),
      offsets_(sums.rows),
      drift_(sums.rows, 0) {
  require(std::ssize(records_.labels) == sums.rows && std::ssize(records_.counts) == sums.rows &&
              std::ssize(records_.exemplars) == sums.rows,
          "each reference needs one label, one count and one exemplar");
  for (Index reference = 0; reference < sums.rows; ++reference) {
    ++class_sizes_[records_.labels[reference]];
    update_scaling(reference);
  }
}

void ReferenceLearner::start_epoch() {
  // Infinity marks references given to the constructor. They keep their earlier exemplars.
  for (float& similarity : exemplar_similarities_) {
    if (similarity < kInfinity) similarity = -kInfinity;
  }
}

void ReferenceLearner::update_scaling(Index reference) {
  const float inverse_norm = references_.inverse_norms()[reference];
  scales_[reference] = params_.cosine ? inverse_norm : 1.f / records_.counts[reference];
  const float norm = !params_.cosine && inverse_norm > 0 ? scales_[reference] / inverse_norm : 0;
  offsets_[reference] = -norm * norm / 2;
}

ReferenceLearner::Scaling ReferenceLearner::get_input_scaling(float squared_norm) const {
  if (params_.cosine) return {safe_reciprocal(std::sqrt(squared_norm)), 0};
  return {1, 1 - squared_norm / 2};
}

void ReferenceLearner::compare_block(Executor& executor, Matrix<const float> samples,
                                     Labels labels) {
  const Window& window = references_.window();
  const PackedMatrix& weights = references_.connections();
  const Index positions = std::ssize(window.positions());
  for (Index reference : changed_) drift_[reference] = 0;
  changed_.clear();
  n_compared_ = references_.size();
  stride_ = get_padded_stride(n_compared_);
  rows_ = window.get_rows(samples);
  const Index n_rows = std::ssize(rows_);
  squared_norms_.resize(n_rows);
  best_matches_.resize(samples.rows);
  padded_labels_ = records_.labels;
  padded_labels_.resize(stride_);
  // Allocate twice what is needed, so that a growing model seldom reallocates.
  if (std::ssize(similarities_) < round_up(n_rows, kTileRows) * stride_) {
    ensure_capacity(similarities_, 2 * round_up(n_rows, kTileRows) * stride_);
  }
  ensure_capacity(maxima_, positions > 1 ? samples.rows * stride_ : 0);

  const Index column_tasks = ceil_div(weights.panel_count(), kPanelsPerTask);
  // Weight loads are amortized over a task's rows, so use the most that give each thread a task.
  const Index rows_per_task = std::min(
      kMaxRowsPerTask,
      round_up(ceil_div(n_rows, ceil_div(executor.size(), std::max<Index>(column_tasks, 1))),
               kTileRows));
  executor.for_each(
      column_tasks * ceil_div(n_rows, rows_per_task), [] { return MatmulWorkspace(); },
      [&](Index task, MatmulWorkspace& workspace) {
        const Index top = task / column_tasks * rows_per_task,
                    panel = task % column_tasks * kPanelsPerTask;
        workspace.load(std::span(rows_).subspan(top, std::min(rows_per_task, n_rows - top)),
                       weights, window.runs());
        workspace.multiply_into(panel, std::min(panel + kPanelsPerTask, weights.panel_count()),
                                nullptr, &similarities_[top * stride_ + panel * weights.width()],
                                stride_);
      });
  executor.for_each(samples.rows, [&](Index sample) {
    float* best = &(positions > 1 ? maxima_ : similarities_)[sample * stride_];
    for (Index row = sample * positions; row < (sample + 1) * positions; ++row) {
      squared_norms_[row] = window.squared_norm(rows_[row]);
      const auto [scale, offset] = get_input_scaling(squared_norms_[row]);
      float* s = &similarities_[row * stride_];
      for (Index k = 0; k < n_compared_; ++k)
        s[k] = s[k] * scales_[k] * scale + offsets_[k] + offset;
      if (positions == 1) break;
      if (row == sample * positions) std::copy_n(s, n_compared_, best);
      for (Index k = 0; k < n_compared_; ++k) best[k] = s[k] > best[k] ? s[k] : best[k];
    }
    best_matches_[sample] =
        kernels().find_best_matches(best, padded_labels_.data(), n_compared_, labels[sample]);
  });
}

ReferenceLearner::Match ReferenceLearner::get_initial_match(const Sample& sample,
                                                            Index reference) const {
  Match match;
  if (reference < 0) return match;
  for (Index position = 0; position < std::ssize(references_.window().positions()); ++position) {
    const float similarity = similarities_[(sample.first_row + position) * stride_ + reference];
    if (similarity > match.similarity) match = {reference, position, similarity};
  }
  return match;
}

// Updates `match` from the references changed within the block: the sample's class if `same_class`,
// otherwise the rest. Skips any whose drift bound keeps it below `lower_bound` or `match`.
void ReferenceLearner::rematch_changed(Match& match, const Sample& sample, bool same_class,
                                       float lower_bound) const {
  const Window& window = references_.window();
  for (Index reference : changed_) {
    if ((records_.labels[reference] == sample.label) != same_class) continue;
    for (Index position = 0; position < std::ssize(window.positions()); ++position) {
      const Index row = sample.first_row + position;
      if (reference < n_compared_ && similarities_[row * stride_ + reference] + drift_[reference] <
                                         std::max(lower_bound, match.similarity)) {
        continue;
      }
      const auto [scale, offset] = get_input_scaling(squared_norms_[row]);
      const float similarity =
          window.dot(references_.sums()[reference], rows_[row]) * scales_[reference] * scale +
          offsets_[reference] + offset;
      if (similarity > match.similarity ||
          (similarity == match.similarity && reference < match.reference)) {
        match = {reference, position, similarity};
      }
    }
  }
}

void ReferenceLearner::reinforce(Index reference, const Sample& sample, Index position) {
  const Index row = sample.first_row + position;
  const float old_inverse_norm = references_.inverse_norms()[reference];
  references_.reinforce(reference, rows_[row]);
  ++records_.counts[reference];
  update_scaling(reference);
  if (drift_[reference] == 0) changed_.push_back(reference);
  // The Dunkl-Williams inequality bounds how far X / ‖X‖ has moved.
  const float norm_sum = 1 / old_inverse_norm + 1 / scales_[reference];
  const bool bounded = params_.cosine && std::isfinite(norm_sum);
  drift_[reference] +=
      bounded ? 2 * std::sqrt(squared_norms_[row]) / norm_sum + kEpsilon : kInfinity;
}

// Returns whether the sample duplicates both a reference of its own class and one of another.
bool ReferenceLearner::learn_sample(const Sample& sample) {
  const Window& window = references_.window();
  const Index positions = std::ssize(window.positions());
  BestMatches best_matches = best_matches_[sample.index_in_block];
  const auto has_changed = [&](Index reference) {
    return reference >= 0 && drift_[reference] != 0;
  };
  if (has_changed(best_matches.own) || has_changed(best_matches.competitor)) {
    const float* row = &(positions > 1 ? maxima_ : similarities_)[sample.index_in_block * stride_];
    std::vector<float> unchanged(row, row + n_compared_);
    unchanged.resize(references_.size());
    for (Index reference : changed_) unchanged[reference] = -kInfinity;
    best_matches = kernels().find_best_matches(unchanged.data(), padded_labels_.data(), n_compared_,
                                               sample.label);
  }
  const bool is_small = class_sizes_[sample.label] < params_.small_class_size;
  const float budget_fraction =
      is_small ? 0 : static_cast<float>(references_.size()) / params_.budget;
  const float margin = params_.margin * std::max(0.f, 1 - budget_fraction);
  Match own = get_initial_match(sample, best_matches.own);
  Match competitor = get_initial_match(sample, best_matches.competitor);
  rematch_changed(own, sample, true, -kInfinity);
  rematch_changed(competitor, sample, false, own.similarity - margin - kEpsilon);

  const float* norms = &squared_norms_[sample.first_row];
  const bool is_zero = get_input_scaling(*std::max_element(norms, norms + positions)).scale == 0;
  const bool is_duplicate = own.similarity >= 1 - kEpsilon;
  if (own.reference >= 0 && is_zero) return false;
  if (is_duplicate && competitor.similarity >= 1 - kEpsilon) return true;
  if (is_duplicate ||
      (own.reference >= 0 &&
       own.similarity > std::max(params_.threshold, competitor.similarity) + margin)) {
    reinforce(own.reference, sample, own.position);
    if (own.similarity > exemplar_similarities_[own.reference]) {
      exemplar_similarities_[own.reference] = own.similarity;
      records_.exemplars[own.reference] = sample.id;
    }
    return false;
  }
  const Index reference = references_.add_plane();
  ++class_sizes_[sample.label];
  records_.labels.push_back(sample.label);
  records_.counts.push_back(0);
  records_.exemplars.push_back(sample.id);
  exemplar_similarities_.push_back(1);
  for (auto* values : {&scales_, &offsets_, &drift_}) values->push_back(0);
  reinforce(reference, sample, window.find_seed_position(rows_[sample.first_row]));
  return false;
}

Index ReferenceLearner::partial_fit(Executor& executor, Matrix<const float> samples, Labels labels,
                                    std::span<const Index> sample_ids) {
  require(samples.columns == references_.window().layer_size() &&
              std::ssize(labels) == samples.rows && std::ssize(sample_ids) == samples.rows,
          "the samples do not match the references or their labels");
  const Index positions = std::ssize(references_.window().positions());
  Index n_conflicts = 0;
  for (Index first = 0; first < samples.rows; first += kSamplesPerBlock) {
    const Index end = std::min(first + kSamplesPerBlock, samples.rows);
    compare_block(executor, samples.slice(first, end), labels.subspan(first));
    for (Index i = first; i < end; ++i) {
      n_conflicts += learn_sample({i - first, (i - first) * positions, sample_ids[i], labels[i]});
    }
  }
  return n_conflicts;
}

}  // namespace ivnet
