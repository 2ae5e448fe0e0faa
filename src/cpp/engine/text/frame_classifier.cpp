#include "engine/text/frame_classifier.hpp"

#include "engine/base/dispatch.hpp"

namespace ivnet {
namespace {

// A floor on a class's log odds against the best one. It keeps every text possible.
constexpr float kMinLogOdds = -20;

void apply_softmax(std::span<float> logits) {
  const float max_logit = kernels().reduce_max(logits.data(), logits.size());
  const float min_odds = std::exp(kMinLogOdds);
  float sum = 0;
  for (float& value : logits)
    sum += value = value - max_logit > kMinLogOdds ? std::exp(value - max_logit) : min_odds;
  for (float& value : logits) value /= sum;
}

}  // namespace

FrameClassifier::FrameClassifier(PrototypeLayer prototypes, Matrix<const float> weights,
                                 std::span<const float> biases)
    : prototypes_(std::move(prototypes)),
      n_outputs_(std::ssize(biases)),
      row_width_(round_up(weights.columns, kernels().lanes)),
      weights_((weights.rows + 1) * row_width_, 0) {
  require(weights.rows == cell_count() && weights.columns == kTaps * n_outputs_ &&
              class_count() > kUnknownClass,
          "the output layer does not match the cells");
  const auto is_bounded = [](float value) { return std::abs(value) <= 1e6f; };
  require(
      std::ranges::all_of(weights.values(), is_bounded) && std::ranges::all_of(biases, is_bounded),
      "the output layer's weights must be between -1,000,000 and 1,000,000");
  for (Index cell = 0; cell < weights.rows; ++cell)
    std::copy_n(weights[cell], weights.columns, &weights_[cell * row_width_]);
  std::ranges::copy(biases, &weights_[cell_count() * row_width_]);
}

Matrix<float> FrameClassifier::classify_frames(Embeddings embeddings, Scratch& scratch) const {
  prototypes_.compute_responses(embeddings, scratch.responses);
  const Index n_frames = embeddings.rows;
  // Row frame + 1 holds a frame's contribution to each tap, between two rows of zeros.
  scratch.products.assign((n_frames + 2) * row_width_, 0);
  const Matrix<float> products{scratch.products.data(), n_frames + 2, row_width_};
  for (Index block = 0; block < block_count(); ++block) {
    for (Index frame = 0; frame < n_frames; ++frame) {
      kernels().add_weighted_rows(scratch.responses.get_vector(block, frame),
                                  &weights_[block * kCellsPerBlock * row_width_], row_width_,
                                  products[frame + 1]);
    }
  }
  const Matrix<float> outputs{ensure_capacity(scratch.outputs, n_frames * n_outputs_), n_frames,
                              n_outputs_};
  for (Index frame = 0; frame < n_frames; ++frame) {
    float* const out = outputs[frame];
    std::copy_n(&weights_[cell_count() * row_width_], n_outputs_, out);
    for (int tap = 0; tap < kTaps; ++tap)
      std::transform(out, out + n_outputs_, products[frame + tap] + tap * n_outputs_, out,
                     std::plus());
    apply_softmax({out, out + class_count()});
    for (Index i = class_count(); i < n_outputs_; ++i) out[i] *= kRegressionScale;
  }
  return outputs;
}

}  // namespace ivnet
