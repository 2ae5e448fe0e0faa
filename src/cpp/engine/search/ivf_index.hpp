// An inverted file (IVF) index: each sample searches only the nearest clusters of references.
#pragma once

#include "engine/search/coarse_search.hpp"

namespace ivnet {

// The references of one class within one cluster form a segment.
class IvfIndex {
 public:
  // Returns nullopt if an index would save too little: if there are few references or many
  // duplicates, or if neighbors are scattered over many clusters, as in noise.
  static std::optional<IvfIndex> try_build(Executor& executor, Matrix<const float> references,
                                           Labels labels, Index classes);

  // Its `columns()` have a class for each segment.
  const CoarseSearch& coarse() const { return coarse_; }

  // CoarseSearch's two passes, for the samples [first, end). A class with no reference in the
  // probed clusters ranks below all that have one, by the nearest cluster that contains it.
  void update_class_maxima(const Query& query, Index first, Index end) const;
  void find_neighbors(const HullParams& params, const Exclusions& exclusions,
                      std::span<const std::span<Candidate>> shortlists) const;

 private:
  IvfIndex(CoarseSearch centroids, CoarseSearch coarse, int n_probes)
      : centroids_(std::move(centroids)), coarse_(std::move(coarse)), n_probes_(n_probes) {}

  std::span<std::int32_t> select_clusters(const float* scores, int n_probes,
                                          Buffer<std::int32_t>& buffer) const;

  CoarseSearch centroids_, coarse_;
  int n_probes_;  // Clusters that hold most of a sample's neighbors; at most kMaxOrder.
  std::vector<Index> segment_offsets_;  // Each cluster's first segment, then the total.
  std::vector<std::int32_t> labels_;    // Of each segment.
};

}  // namespace ivnet
