// The default search: the distance to the affine hull of each class's nearest references.
//
// Most classes are far from a sample, so there are two passes. The first scores every reference
// coarsely, and keeps each class's nearest distance. The second finds the neighbors within a
// shortlist of the nearest classes.
#pragma once

#include "engine/search/ivf_index.hpp"

namespace ivnet {

class NearestSearch {
 public:
  struct Options {
    float inverse_temperature;  // Probability ∝ (squared distance)^-inverse_temperature.
    // The number of leading dimensions that the first pass compares. If that is not all of them,
    // the vectors are embeddings, and both passes are quantized.
    Index prefix_dim;
    std::vector<float> class_factors;  // Each multiplies one class's squared distance.
  };

  // Borrows `params.references`.
  NearestSearch(Executor& executor, HullParams params, Labels labels, Options options);

  const ClassColumns& columns() const { return get_first_pass().columns(); }
  Index classes() const { return std::ssize(options_.class_factors); }
  int order() const { return params_.order; }

  void compute_distances(Executor& executor, const Query& query) const;

 private:
  struct Block;

  const CoarseSearch& get_first_pass() const {
    return ivf_index_ ? ivf_index_->coarse() : prefix_search_ ? *prefix_search_ : *full_search_;
  }

  HullParams params_;
  Options options_;
  std::optional<IvfIndex> ivf_index_;  // If present, it replaces both of the next two.
  std::optional<CoarseSearch> full_search_, prefix_search_;
};

}  // namespace ivnet
