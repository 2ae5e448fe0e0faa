#include "engine/text/ctc.hpp"

#include <algorithm>
#include <cmath>

namespace ivnet {
namespace {

// A term whose logarithm is this far below the other's is within the rounding error of their sum.
constexpr float kNegligibleGap = 12;

float add_logs(float a, float b) {
  const float high = std::max(a, b), gap = std::abs(a - b);
  return gap < kNegligibleGap ? high + std::log(1 + std::exp(-gap)) : high;
}

}  // namespace

float CtcAligner::align_labels(Matrix<const float> probabilities, Labels labels) {
  const Index n_frames = probabilities.rows, n_states = 2 * std::ssize(labels) + 1;
  if (n_frames == 0) return labels.empty() ? 0 : -kInfinity;
  const Matrix<float> emissions{ensure_capacity(emissions_, n_frames * n_states), n_frames,
                                n_states};
  for (Index frame = 0; frame < n_frames; ++frame) {
    std::fill_n(emissions[frame], n_states, std::log(probabilities[frame][0]));
    for (Index state = 1; state < n_states; state += 2)
      emissions[frame][state] = std::log(probabilities[frame][labels[state / 2]]);
  }
  // Whether a path may omit the blank before `state`.
  const auto can_skip = [&](Index state) {
    return state % 2 == 1 && state > 1 && state < n_states &&
           labels[state / 2] != labels[state / 2 - 1];
  };

  // The posteriors replace the forward variables.
  const Matrix<float> alphas =
      posteriors_ = {ensure_capacity(posterior_buffer_, n_frames * n_states), n_frames, n_states};
  for (Index state = 0; state < n_states; ++state)
    alphas[0][state] = state < 2 ? emissions[0][state] : -kInfinity;
  for (Index frame = 1; frame < n_frames; ++frame) {
    const float* previous = alphas[frame - 1];
    for (Index state = 0; state < n_states; ++state) {
      float sum = state ? add_logs(previous[state], previous[state - 1]) : previous[0];
      if (can_skip(state)) sum = add_logs(sum, previous[state - 2]);
      alphas[frame][state] = sum + emissions[frame][state];
    }
  }
  const float* last = alphas[n_frames - 1] + n_states - 1;
  const float total = labels.empty() ? last[0] : add_logs(last[0], last[-1]);
  if (total == -kInfinity) return total;

  betas_.assign(n_states + 2, -kInfinity);
  std::fill(&betas_[std::max<Index>(0, n_states - 2)], &betas_[n_states], 0.f);
  for (Index frame = n_frames - 1; frame >= 0; --frame) {
    for (Index state = 0; state < n_states; ++state) {
      const float log_posterior = alphas[frame][state] + betas_[state] - total;
      posteriors_[frame][state] = log_posterior > -kNegligibleGap ? std::exp(log_posterior) : 0;
      betas_[state] += emissions[frame][state];
    }
    for (Index state = 0; state < n_states; ++state) {
      betas_[state] = add_logs(betas_[state], betas_[state + 1]);
      if (can_skip(state + 2)) betas_[state] = add_logs(betas_[state], betas_[state + 2]);
    }
  }
  return total;
}

float CtcAligner::compute_center(Index index) const {
  float mass = 0, moment = 0;
  for (Index frame = 0; frame < posteriors_.rows; ++frame) {
    mass += get_posterior(frame, 2 * index + 1);
    moment += get_posterior(frame, 2 * index + 1) * frame;
  }
  return moment * safe_reciprocal(mass);
}

}  // namespace ivnet
