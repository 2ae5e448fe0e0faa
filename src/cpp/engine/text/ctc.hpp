// Connectionist temporal classification (Graves, Fernández, Gomez and Schmidhuber, 2006).
#pragma once

#include "engine/base/memory.hpp"

namespace ivnet {

// The forward-backward algorithm. State 2i + 1 is label i, and the even states are the blank.
class CtcAligner {
 public:
  // Returns the log probability of `labels`, or -infinity if they need more frames. Each row of
  // `probabilities` is a frame, and column 0 is the blank.
  float align_labels(Matrix<const float> probabilities, Labels labels);

  // These describe the last alignment, which must have a finite result.
  float get_posterior(Index frame, Index state) const { return posteriors_[frame][state]; }
  // The mean frame of a label.
  float compute_center(Index index) const;

 private:
  Matrix<float> posteriors_;
  Buffer<float> posterior_buffer_, emissions_, betas_;
};

}  // namespace ivnet
