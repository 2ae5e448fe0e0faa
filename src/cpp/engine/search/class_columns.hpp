// Assigns each reference a column of a product, so that each class's columns are adjacent.
#pragma once

#include <algorithm>
#include <numeric>

#include "engine/base/memory.hpp"

namespace ivnet {

class ClassColumns {
 public:
  ClassColumns(Labels labels, Index classes, Index n_references) : references_(labels.size()) {
    require(n_references == size(), "each reference needs one label");
    require(classes > 0 && classes < INT32_MAX && !labels.empty(),
            "`labels` must not be empty, and `classes` must be positive");
    offsets_.resize(classes + 1);
    for (std::int32_t label : labels) {
      require(label >= 0 && label < classes, "a reference's label is out of range");
      ++offsets_[label + 1];
    }
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    std::vector<Index> next = offsets_;
    for (Index reference = 0; reference < size(); ++reference) {
      columns_.push_back(next[labels[reference]]++);
      references_[columns_.back()] = reference;
    }
  }

  Index size() const { return std::ssize(references_); }
  Index classes() const { return std::ssize(offsets_) - 1; }
  Index first(Index label) const { return offsets_[label]; }
  Index end(Index label) const { return offsets_[label + 1]; }
  Index count(Index label) const { return end(label) - first(label); }
  Index get_label(Index column) const {
    return std::ranges::upper_bound(offsets_, column) - offsets_.begin() - 1;
  }
  std::span<const Index> references() const { return references_; }
  Index get_column(Index reference) const {
    require(reference >= 0 && reference < size(), "a reference index is out of range");
    return columns_[reference];
  }

 private:
  std::vector<Index> offsets_, references_, columns_;
};

// The references that each sample must ignore, as in leave-one-out scoring.
class Exclusions {
 public:
  Exclusions() = default;
  // Each row of `pairs` is a sample and a reference.
  Exclusions(Matrix<const Index> pairs, Index samples, const ClassColumns& columns) {
    require(pairs.columns == 2, "each exclusion must be a pair of a sample and a reference");
    if (pairs.rows > 0) columns_.resize(samples);
    for (Index row = 0; row < pairs.rows; ++row) {
      require(pairs[row][0] >= 0 && pairs[row][0] < samples,
              "an excluded sample index is out of range");
      columns_[pairs[row][0]].push_back(columns.get_column(pairs[row][1]));
    }
  }

  // Overwrites the sample's excluded entries in `row`, which holds columns [first, end).
  void apply_mask(Index sample, float* row, Index first, Index end, float fill) const {
    if (columns_.empty()) return;
    for (Index column : columns_[sample]) {
      if (column >= first && column < end) row[column - first] = fill;
    }
  }

 private:
  std::vector<std::vector<Index>> columns_;
};

// The inputs and outputs of one search.
struct Query {
  Matrix<const float> samples;
  Exclusions exclusions;
  Matrix<float> distances;  // The squared distance from each sample to each class.
  // If not null: the references and weights that explain each sample's best class and runner-up.
  // A row has 2 × order entries. Unused entries have the reference -1 and the weight 0.
  Matrix<Index> neighbors{};
  Matrix<float> weights{};
};

// The labels of the two nearest classes, the lower first in a tie. The second is -1 for one class.
inline std::pair<Index, Index> find_two_nearest(const float* distances, Index classes) {
  Index best = 0, second = -1;
  for (Index label = 1; label < classes; ++label) {
    if (distances[label] < distances[best]) {
      second = best;
      best = label;
    } else if (second < 0 || distances[label] < distances[second]) {
      second = label;
    }
  }
  return {best, second};
}

}  // namespace ivnet
