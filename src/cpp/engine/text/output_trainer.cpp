#include "engine/text/output_trainer.hpp"

#include "engine/base/dispatch.hpp"
#include "engine/text/ctc.hpp"

namespace ivnet {
namespace {

// Most frames are classified well. Those whose errors are all below this are skipped.
constexpr float kMinError = 0.003f;
// A regression's loss is quadratic up to this error, and linear beyond it.
constexpr float kHuberThreshold = 0.1f;
constexpr float kWarmupFraction = 0.05f;

// One line of a batch: its responses, and the gradient for each frame's row of products.
struct LineGradient {
  FrameClassifier::Scratch scratch;
  CtcAligner aligner;
  Buffer<float> rows;
  std::vector<Index> frames;  // Those with a significant gradient.

  void compute(const FrameClassifier& classifier, const TrainingLines& lines, Index line,
               Index width) {
    frames.clear();
    const Matrix<float> errors = classifier.classify_frames(lines.get_embeddings(line), scratch);
    const Labels classes = lines.get_classes(line);
    if (aligner.align_labels(errors, classes) == -kInfinity) return;
    rows.assign((errors.rows + 2) * width, 0);
    for (Index frame = 0; frame < errors.rows; ++frame) {
      float* const error = errors[frame];
      for (Index state = 0; state <= 2 * std::ssize(classes); ++state)
        error[state % 2 ? classes[state / 2] : kBlankClass] -= aligner.get_posterior(frame, state);
      const float* target =
          lines.targets.rows ? lines.targets[lines.frame_offsets[line] + frame] : nullptr;
      for (int i = 0; i < kRegressionOutputs; ++i) {
        float& value = error[classifier.class_count() + i];
        value = !target ? 0
                        : target[kRegressionOutputs] *
                              std::clamp((value - target[i]) / kHuberThreshold, -1.f, 1.f);
      }
      const auto is_significant = [](float value) { return std::abs(value) > kMinError; };
      if (std::none_of(error, error + errors.columns, is_significant)) continue;
      for (int tap = 0; tap < kTaps; ++tap) {
        std::copy_n(error, errors.columns, &rows[(frame + tap) * width + tap * errors.columns]);
        const Index source = frame + tap - 1;
        if (source > (frames.empty() ? -1 : frames.back()) && source < errors.rows)
          frames.push_back(source);
      }
    }
  }
};

}  // namespace

void train_output_layer(Executor& executor, FrameClassifier& classifier, const TrainingLines& lines,
                        std::span<const Index> order, TrainingOptions options) {
  const Matrix<float> weights = classifier.weights();
  const Index width = weights.columns, n_steps = ceil_div(std::ssize(order), options.batch_size);
  const Index n_outputs = classifier.output_count(), bias_row = classifier.cell_count();
  Buffer<float> gradients(weights.values().size(), 0), means = gradients, variances = gradients;
  std::vector<LineGradient> slots(options.batch_size);
  for (Index step = 0; step < n_steps; ++step) {
    const std::span batch(slots.data(), std::min<Index>(options.batch_size, order.size()));
    executor.for_each(std::ssize(batch),
                      [&](Index i) { batch[i].compute(classifier, lines, order[i], width); });
    order = order.subspan(batch.size());

    const float schedule =
        std::min((step + 1) / (1 + kWarmupFraction * n_steps), 1 - 1.f * step / n_steps);
    // Adam's corrections for the moments' initial zeros.
    const float mean_scale = 1 - std::pow(kAdamMeanDecay, step + 1.f),
                deviation_scale = std::sqrt(1 - std::pow(kAdamVarianceDecay, step + 1.f));
    const auto update_rows = [&](Index first, Index end) {
      const Index start = first * width;
      kernels().apply_adam_step({weights[first], &gradients[start], &means[start],
                                 &variances[start], (end - first) * width,
                                 options.learning_rate * schedule * deviation_scale / mean_scale,
                                 options.epsilon * deviation_scale});
    };
    executor.for_each(classifier.block_count(), [&](Index block) {
      const Index first = block * kCellsPerBlock;
      for (const LineGradient& line : batch) {
        for (Index frame : line.frames) {
          kernels().add_outer_product(line.scratch.responses.get_vector(block, frame),
                                      &line.rows[(frame + 1) * width], width,
                                      &gradients[first * width]);
        }
      }
      update_rows(first, std::min(first + kCellsPerBlock, bias_row));
    });
    float* const bias_gradients = &gradients[bias_row * width];
    for (const LineGradient& line : batch) {
      for (Index frame : line.frames) {
        const float* center_tap = &line.rows[(frame + 1) * width + n_outputs];
        std::transform(center_tap, center_tap + n_outputs, bias_gradients, bias_gradients,
                       std::plus());
      }
    }
    update_rows(bias_row, bias_row + 1);
  }
}

void align_lines(Executor& executor, const FrameClassifier& classifier, const TrainingLines& lines,
                 float* losses, float* centers) {
  executor.for_each(
      lines.size(), [] { return std::pair<FrameClassifier::Scratch, CtcAligner>(); },
      [&](Index line, auto& state) {
        auto& [scratch, aligner] = state;
        const Labels classes = lines.get_classes(line);
        losses[line] = -aligner.align_labels(
            classifier.classify_frames(lines.get_embeddings(line), scratch), classes);
        for (Index i = 0; i < std::ssize(classes); ++i) {
          centers[lines.text_offsets[line] + i] =
              losses[line] < kInfinity ? aligner.compute_center(i) : 0;
        }
      });
}

}  // namespace ivnet
