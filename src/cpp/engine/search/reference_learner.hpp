// Supervised competitive learning of reference vectors (sections 2.2 and 3.3).
//
// The learning rule is sequential, but it runs in blocks. All threads compare a block of samples
// with the references as they were at its start. One thread then corrects for those that change.
#pragma once

#include <map>

#include "engine/network/cell_planes.hpp"

namespace ivnet {

class ReferenceLearner {
 public:
  struct Params {
    bool cosine;      // If false, the similarity is 1 - d² / 2, with d the distance to the mean.
    float threshold;  // θ_L: only references more similar than this compete.
    float margin;     // The winner must beat both θ_L and every other class by this much.
    Index budget;     // The margin shrinks to 0 as the number of references approaches this.
    Index small_class_size;  // A class with fewer references keeps the full margin.
  };

  // Each reference's class, number of samples learned, and exemplar.
  struct Records {
    std::vector<std::int32_t> labels, counts;
    std::vector<Index> exemplars;  // ID of the best-matching sample in the latest epoch.
  };

  ReferenceLearner(Executor& executor, Window window, Params params, Matrix<const float> sums,
                   Records records);

  void start_epoch();
  // Returns how many samples are duplicates of references in both their own class and another.
  Index partial_fit(Executor& executor, Matrix<const float> samples, Labels labels,
                    std::span<const Index> sample_ids);

  Matrix<const float> sums() const { return references_.sums(); }
  const Records& records() const { return records_; }

 private:
  struct Match {
    Index reference = -1, position = 0;
    float similarity = -1e38f;
  };
  // Turns an inner product into a similarity: scale * product + offset.
  struct Scaling {
    float scale, offset;
  };
  struct Sample;

  void update_scaling(Index reference);
  Scaling get_input_scaling(float squared_norm) const;
  void compare_block(Executor& executor, Matrix<const float> samples, Labels labels);
  Match get_initial_match(const Sample& sample, Index reference) const;
  void rematch_changed(Match& match, const Sample& sample, bool same_class,
                       float lower_bound) const;
  bool learn_sample(const Sample& sample);
  void reinforce(Index reference, const Sample& sample, Index position);

  Params params_;
  CellPlanes references_;
  Records records_;
  std::map<std::int32_t, Index> class_sizes_;
  std::vector<float> exemplar_similarities_, scales_, offsets_;

  // The current block: similarities at each position, and each sample's maxima and best matches.
  Index n_compared_ = 0, stride_ = 0;
  std::vector<const float*> rows_;
  std::vector<float> squared_norms_;
  std::vector<std::int32_t> padded_labels_;
  Buffer<float> similarities_, maxima_;
  std::vector<BestMatches> best_matches_;
  // References changed within the block, and how far each one's similarities may have moved.
  std::vector<Index> changed_;
  std::vector<float> drift_;
};

}  // namespace ivnet
