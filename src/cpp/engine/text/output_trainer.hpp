// Fits a frame classifier's output layer to the CTC loss. No gradient reaches the cells below it.
#pragma once

#include "engine/text/frame_classifier.hpp"

namespace ivnet {

struct TrainingLines {
  Embeddings embeddings;
  std::span<const Index> frame_offsets;
  Labels classes;
  std::span<const Index> text_offsets;
  // Empty, or for each frame the targets of the regressions, and then their weight.
  Matrix<const float> targets;

  Index size() const { return std::ssize(frame_offsets) - 1; }
  Embeddings get_embeddings(Index line) const {
    return embeddings.slice(frame_offsets[line], frame_offsets[line + 1]);
  }
  Labels get_classes(Index line) const {
    return classes.subspan(text_offsets[line], text_offsets[line + 1] - text_offsets[line]);
  }
};

struct TrainingOptions {
  Index batch_size;
  float learning_rate;  // Its peak. It rises briefly, and then falls linearly to 0.
  float epsilon;        // Adam's. Gradients below it take proportionally smaller steps.
};

// Presents the lines at `order` with Adam. The result does not depend on the number of threads.
void train_output_layer(Executor& executor, FrameClassifier& classifier, const TrainingLines& lines,
                        std::span<const Index> order, TrainingOptions options);

// Writes each line's CTC loss, and the mean frame within its line of each class of its text.
void align_lines(Executor& executor, const FrameClassifier& classifier, const TrainingLines& lines,
                 float* losses, float* centers);

}  // namespace ivnet
