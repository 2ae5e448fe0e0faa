#include "engine/text/decoder.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>

namespace ivnet {
namespace {

constexpr Index kMaxTexts = 8;
// Labels that are tried at one frame.
constexpr Index kMaxLabels = 48;
// The wide search runs if the constraints leave the narrow one no text above this probability.
constexpr double kMinNarrowProbability = 1e-3;

std::uint64_t extend_hash(std::uint64_t hash, int label) {
  hash = (hash + label + 1u) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

std::uint64_t hash_text(Labels labels) {
  return std::accumulate(labels.begin(), labels.end(), std::uint64_t{0}, extend_hash);
}

void check_odds(float odds) { require(odds > 0 && odds <= 1e3f, "odds must be in (0, 1000]"); }

}  // namespace

LanguageModel::LanguageModel(Matrix<const float> bigram_odds, int space_label)
    : size_(bigram_odds.rows),
      space_(std::max(space_label, -1)),
      bigram_odds_(bigram_odds.data, bigram_odds[size_]) {
  require(bigram_odds.columns == size_, "`bigram_odds` must be square");
  std::ranges::for_each(bigram_odds_, check_odds);
}

void LanguageModel::add_text(Labels labels, float odds) {
  check_odds(odds);
  text_odds_[hash_text(labels)] = odds;
}

float LanguageModel::get_text_odds(Labels labels) const {
  const auto entry = text_odds_.find(hash_text(labels));
  return entry == text_odds_.end() ? 1 : entry->second;
}

Automaton::Automaton(std::vector<Index> arc_offsets, std::vector<std::int32_t> arc_labels,
                     std::vector<std::int32_t> arc_targets, std::vector<bool> accepting_states)
    : offsets(std::move(arc_offsets)),
      labels(std::move(arc_labels)),
      targets(std::move(arc_targets)),
      accepting(std::move(accepting_states)) {
  const auto is_state = [&](Index state) { return state >= 0 && state < std::ssize(accepting); };
  require(!accepting.empty() && offsets.size() == accepting.size() + 1 && offsets[0] == 0 &&
              std::ranges::is_sorted(offsets) && offsets.back() == std::ssize(labels) &&
              labels.size() == targets.size() && std::ranges::all_of(targets, is_state),
          "the automaton's arcs do not match its states");
  for (Index label : labels) {
    require(label >= 0, "the automaton has a negative label");
    is_used.resize(std::max(std::ssize(is_used), label + 1));
    is_used[label] = true;
  }
}

int Automaton::get_next_state(int state, int label) const {
  if (state < 0) return -1;
  const auto end = labels.begin() + offsets[state + 1];
  const auto arc = std::lower_bound(labels.begin() + offsets[state], end, label);
  return arc != end && *arc == label ? targets[arc - labels.begin()] : -1;
}

// Fills the candidates with the beam's prefixes and their extensions, one frame later.
void Decoder::extend_beam(std::span<const float> frame, Pruning pruning) {
  const auto get_probability = [&](int label) { return label < 0 ? 0 : frame[label + 1]; };
  const int space = language_.space_label();
  labels_.clear();
  for (int label = 0; label + 1 < std::ssize(frame); ++label) {
    if (get_probability(label) > pruning.min_ratio) labels_.push_back(label);
  }
  std::ranges::stable_sort(labels_, std::greater(), get_probability);
  labels_.resize(std::min(std::ssize(labels_), kMaxLabels));

  candidates_ = beam_;
  for (Prefix& prefix : candidates_) {
    // A leading or repeated space is a blank.
    const bool absorbs_space = prefix.label < 0 || prefix.label == space;
    const double total = prefix.blank + prefix.nonblank;
    prefix.nonblank *= absorbs_space ? 0 : get_probability(prefix.label);
    prefix.blank = total * (frame[0] + (absorbs_space ? get_probability(space) : 0));
  }
  const double min_score = pruning.min_ratio * beam_[0].get_score();
  for (const Prefix& prefix : beam_) {
    for (int label : labels_) {
      if (prefix.get_score() * get_probability(label) < min_score) break;
      if (label == space && (prefix.label < 0 || prefix.label == space)) continue;
      const int state = automaton_ ? automaton_->get_next_state(prefix.state, label) : 0;
      // A space may still end the text, so its prefix is kept in the state -1, which has no arcs.
      if (state < 0 && label != space) continue;
      const double probability =
          (prefix.blank + (label == prefix.label ? 0 : prefix.nonblank)) * get_probability(label);
      const std::uint64_t hash = extend_hash(prefix.hash, label);
      const auto existing = std::ranges::find(beam_, hash, &Prefix::hash);
      if (existing != beam_.end()) {
        candidates_[existing - beam_.begin()].nonblank += probability;
      } else {
        candidates_.push_back({0, probability,
                               prefix.odds * language_.get_bigram_odds(prefix.label, label), hash,
                               prefix.node, -1, label, state});
      }
    }
  }
}

// Moves the best candidates to the beam. The limit per state leaves room for every state's best.
void Decoder::prune_beam(Pruning pruning) {
  std::ranges::sort(candidates_, std::greater(), [](const Prefix& prefix) {
    return std::pair(prefix.get_score(), prefix.hash);
  });
  beam_.clear();
  for (Prefix& prefix : candidates_) {
    if (std::ssize(beam_) == pruning.width ||
        prefix.get_score() < pruning.min_ratio * candidates_[0].get_score())
      break;
    if (std::ranges::count(beam_, prefix.state, &Prefix::state) == pruning.width_per_state)
      continue;
    if (prefix.node < 0) {
      prefix.node = std::ssize(nodes_);
      nodes_.push_back({prefix.parent_node, prefix.label});
    }
    beam_.push_back(prefix);
  }
}

std::vector<ScoredText> Decoder::search_texts(Matrix<const float> probabilities, Pruning pruning) {
  nodes_.assign(1, {-1, -1});
  beam_.assign(1, {1, 0, 1, 0, -1, 0, -1, 0});
  for (Index frame = 0; frame < probabilities.rows; ++frame) {
    extend_beam(probabilities.slice(frame, frame + 1).values(), pruning);
    prune_beam(pruning);
  }
  std::vector<ScoredText> texts;
  double total_probability = 0, total_score = 0;
  for (const Prefix& prefix : beam_) {
    std::vector<std::int32_t> labels;
    for (int node = prefix.node; node > 0; node = nodes_[node].parent)
      labels.push_back(nodes_[node].label);
    std::ranges::reverse(labels);
    if (!labels.empty() && labels.back() == language_.space_label()) labels.pop_back();
    if (automaton_) {
      int state = 0;
      for (int label : labels) state = automaton_->get_next_state(state, label);
      if (!automaton_->accepting[state]) continue;
    }
    const double score = prefix.get_score() * language_.get_bigram_odds(prefix.label, -1) *
                         language_.get_text_odds(labels);
    total_probability += prefix.blank + prefix.nonblank;
    total_score += score;
    add_text(texts, labels, score);
  }
  // The odds only redistribute the probability among the texts.
  for (ScoredText& text : texts) text.probability *= total_probability / (total_score + 1e-300);
  std::ranges::stable_sort(texts, std::greater(), &ScoredText::probability);
  texts.resize(std::min(std::ssize(texts), kMaxTexts));
  return texts;
}

std::vector<ScoredText> Decoder::decode(Matrix<const float> probabilities) {
  const bool is_constrained = automaton_;
  auto texts = search_texts(probabilities, {is_constrained ? 24 : 12, 12, 1e-4});
  if (is_constrained && (texts.empty() || texts[0].probability < kMinNarrowProbability))
    texts = search_texts(probabilities, {96, 6, 1e-13});
  return texts;
}

void add_text(std::vector<ScoredText>& texts, const std::vector<std::int32_t>& labels,
              double probability) {
  const auto text = std::ranges::find(texts, labels, &ScoredText::labels);
  if (text == texts.end()) {
    texts.push_back({labels, probability});
  } else {
    text->probability += probability;
  }
}

}  // namespace ivnet
