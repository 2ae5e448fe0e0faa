// The linear layer above the third S layer. It gives each frame's class probabilities.
#pragma once

#include "engine/text/prototype_layer.hpp"

namespace ivnet {

// The first two classes. The characters follow.
inline constexpr int kBlankClass = 0;
inline constexpr int kUnknownClass = 1;
// The output layer reads the cells of the previous, the current and the next frame.
inline constexpr int kTaps = 3;
// After the logits come an Adjustment of the line's grid, and 1 for print or 0 for handwriting.
// The weights give them divided by kRegressionScale.
inline constexpr int kPrintOutput = 4;
inline constexpr int kRegressionOutputs = kPrintOutput + 1;
inline constexpr float kRegressionScale = 0.02f;

class FrameClassifier {
 public:
  struct Scratch {
    SparseResponses responses;
    Buffer<float> products, outputs;
  };

  // `weights` is cells × taps × outputs.
  FrameClassifier(PrototypeLayer prototypes, Matrix<const float> weights,
                  std::span<const float> biases);

  Index embedding_size() const { return prototypes_.embedding_size(); }
  Index cell_count() const { return prototypes_.cell_count(); }
  Index block_count() const { return ceil_div(cell_count(), kCellsPerBlock); }
  Index output_count() const { return n_outputs_; }
  Index class_count() const { return n_outputs_ - kRegressionOutputs; }
  // A row for each cell and a last one for the biases, padded to whole vectors.
  Matrix<float> weights() { return {weights_.data(), cell_count() + 1, row_width_}; }

  // Returns a row for each frame, in `scratch`: the class probabilities, then the regressions.
  Matrix<float> classify_frames(Embeddings embeddings, Scratch& scratch) const;

 private:
  PrototypeLayer prototypes_;
  Index n_outputs_, row_width_;
  Buffer<float> weights_;
};

}  // namespace ivnet
