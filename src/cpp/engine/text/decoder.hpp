// CTC prefix beam search (Hannun and others, 2014), optionally constrained by an automaton.
#pragma once

#include <unordered_map>

#include "engine/base/memory.hpp"

namespace ivnet {

// State s has the arcs [offsets[s], offsets[s + 1]), sorted by label. The initial state is 0.
struct Automaton {
  Automaton(std::vector<Index> arc_offsets, std::vector<std::int32_t> arc_labels,
            std::vector<std::int32_t> arc_targets, std::vector<bool> accepting_states);

  // The state after `label`, or -1.
  int get_next_state(int state, int label) const;
  bool has_label(Index label) const { return label < std::ssize(is_used) && is_used[label]; }

  std::vector<Index> offsets;
  std::vector<std::int32_t> labels, targets;
  std::vector<bool> accepting, is_used;
};

// Factors on the probability of a text.
class LanguageModel {
 public:
  // `bigram_odds` is empty, or has a row and a column for each label, after those for the start
  // and the end of a text. `space_label` is -1 if there is none. Spaces only ever separate words.
  LanguageModel(Matrix<const float> bigram_odds, int space_label);

  void add_text(Labels labels, float odds);
  bool fits_labels(Index count) const { return (!size_ || size_ == count + 1) && space_ < count; }
  int space_label() const { return space_; }
  float get_bigram_odds(int left, int right) const {
    return size_ ? bigram_odds_[(left + 1) * size_ + right + 1] : 1;
  }
  float get_text_odds(Labels labels) const;

 private:
  Index size_;
  int space_;
  std::vector<float> bigram_odds_;
  std::unordered_map<std::uint64_t, float> text_odds_;  // By the hash of the text.
};

struct ScoredText {
  std::vector<std::int32_t> labels;
  double probability;
};

// Adds `probability` to the text with `labels`, which is appended if it is missing.
void add_text(std::vector<ScoredText>& texts, const std::vector<std::int32_t>& labels,
              double probability);

class Decoder {
 public:
  // Borrows both arguments. If `automaton` is null, any text is allowed.
  Decoder(const LanguageModel& language, const Automaton* automaton)
      : language_(language), automaton_(automaton) {}

  // Returns the best texts, by decreasing probability. Each row of `probabilities` is a frame;
  // column 0 is the blank, and column i + 1 is label i.
  std::vector<ScoredText> decode(Matrix<const float> probabilities);

 private:
  struct Prefix {
    // The probabilities of the paths that end in a blank and in `label`, and the bigrams' factor.
    double blank, nonblank, odds;
    std::uint64_t hash;
    int parent_node, node, label, state;

    double get_score() const { return (blank + nonblank) * odds; }
  };
  struct Node {
    int parent, label;
  };
  struct Pruning {
    Index width, width_per_state;
    double min_ratio;  // Of a prefix's score to the best one's.
  };

  void extend_beam(std::span<const float> frame, Pruning pruning);
  void prune_beam(Pruning pruning);
  std::vector<ScoredText> search_texts(Matrix<const float> probabilities, Pruning pruning);

  const LanguageModel& language_;
  const Automaton* automaton_;
  std::vector<Prefix> beam_, candidates_;
  std::vector<Node> nodes_;
  std::vector<int> labels_;
};

}  // namespace ivnet
