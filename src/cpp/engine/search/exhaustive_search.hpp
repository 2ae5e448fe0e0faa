// The paper's search: every point, line and plane of each class, at every position (section 3.4).
#pragma once

#include <map>

#include "engine/search/class_columns.hpp"
#include "engine/search/class_subsets.hpp"
#include "engine/search/top_layer.hpp"

namespace ivnet {

// Throws if the classes have so many references that their subsets would exhaust memory.
void check_subset_count(std::span<const Index> class_sizes, int order);

class ExhaustiveSearch {
 public:
  // The references of one subset, padded with -1.
  using SubsetIndices = std::array<Index, 3>;
  struct ViolationReport {
    // Subsets that score above a sample's own class, each with the first such sample.
    std::map<SubsetIndices, Index> violations;
    // Samples that no single reference classifies correctly. Eliminating a subset may affect them.
    std::vector<Index> samples_to_recheck;
  };

  // Each row of `eliminated` is the references of one subset, padded with -1. `class_factors` is
  // empty, or multiplies each class's distances.
  ExhaustiveSearch(Executor& executor, Window window, Matrix<const float> references, Labels labels,
                   Index classes, int order, bool extrapolate, Matrix<const Index> eliminated,
                   std::vector<float> class_factors);

  const ClassColumns& columns() const { return columns_; }
  Index classes() const { return columns().classes(); }
  int order() const { return order_; }
  Index lines() const { return n_lines_; }
  Index planes() const { return n_planes_; }

  // Writes 2 - 2 s_max for each sample and class: the squared distance between unit vectors.
  void compute_distances(Executor& executor, const Query& query) const;
  // Writes s_max for each row and class, given each row's similarity to every reference.
  void search(Executor& executor, Matrix<const float> similarities, Matrix<float> out) const;
  // One pass of the adjusting phase (section 2.4).
  ViolationReport find_violations(Executor& executor, Matrix<const float> samples,
                                  Labels labels) const;

 private:
  struct Block;

  SubsetIndices get_references(Index label, Members members) const;
  std::vector<double> compute_gram(Index label, Matrix<const float> references) const;
  void search_rows(Block& block, Index rows, std::span<const Index> sources) const;
  template <class Visit>
  void for_each_sample(Executor& executor, Matrix<const float> samples,
                       const Exclusions& exclusions, Visit visit) const;

  ClassColumns columns_;
  int order_;
  Index n_lines_ = 0, n_planes_ = 0;
  TopLayer top_;
  std::vector<ClassSubsets> subsets_;
  std::vector<float> class_factors_;
};

}  // namespace ivnet
