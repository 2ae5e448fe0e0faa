// Reads one field on one thread. It recognizes line hypotheses, adding more while the result is
// uncertain, and takes a weighted vote of their texts.
#pragma once

#include <array>

#include "engine/text/line_recognizer.hpp"

namespace ivnet {

// A hypothesis's weight in the vote is the exponential of a linear function of these.
struct RankingFeatures {
  float log_probability;  // Of its best text.
  float is_empty, log_length, unknown_count, shift_error, height_error;
  float log_foreground;  // The weight of the proposal that it follows.
  float is_band, is_inverted, is_adjusted;
  float height_deviation, center_deviation;  // From the band.
  float clipped_fraction;
  // These describe the most probable text on its line, so that their weights only choose among
  // lines: legibility should select a geometry, but not a printed caption over the handwriting.
  // The height is relative to the largest text.
  float line_log_probability = 0, line_log_length = 0, line_log_height = 0, line_print_fraction = 0;
  float line_log_count = 0;  // Of the hypotheses on its line, which would otherwise add up.
};

// The evidence on which a result's confidence depends.
struct ConfidenceFeatures {
  float margin;             // The log odds of the best text.
  float unread_foreground;  // The fraction that lies outside the line that was read.
  float other_text;         // The strongest evidence of text on another line.
  float is_empty, log_length, is_voted;
};

template <class Features>
using FeatureArray = std::array<float, sizeof(Features) / sizeof(float)>;

struct SearchParams {
  Band band;
  bool is_band_first;    // Whether the band precedes the lines of connected components.
  bool uses_foreground;  // Whether the classifier expects lines of LineSource::kForeground.
  FeatureArray<RankingFeatures> ranking_weights;
  // The search ends once the best text is this many times as probable as the next. The ratio
  // decreases with each hypothesis.
  float exit_odds;
  int stroke_radius;
};

struct LineHypothesis {
  LineGrid grid;
  RecognizedLine line;
  RankingFeatures features;
  float score;
  bool is_corrected;  // Whether a later hypothesis has applied its correction.
};

struct FieldResult {
  std::vector<ScoredText> texts;  // Empty if the constraints accept none that is plausible.
  ConfidenceFeatures features;
  // For each character of the best text.
  std::vector<RecognizedCharacter> characters;
  std::vector<std::int8_t> embeddings;
};

class FieldReader {
 public:
  // Borrows both arguments.
  FieldReader(const LineRecognizerParams& recognizer_params, const SearchParams& params);

  // `expected` does not change the result. It prolongs the search until that text wins the vote.
  FieldResult read_field(const ImageView& image, std::optional<Labels> expected = {});
  // Those of the last search.
  const std::vector<LineHypothesis>& hypotheses() const { return hypotheses_; }
  LineRecognizer& recognizer() { return recognizer_; }

 private:
  struct Origin {
    bool is_band, is_inverted, is_adjusted;
  };

  void add_hypothesis(LineGrid grid, Origin origin);
  void add_band(LineSource source, bool is_inverted);
  void add_adjusted(const LineHypothesis& parent, std::span<const Adjustment> knots);
  void correct_best(bool is_band);
  bool is_best_in_band() const;
  void add_bands();
  bool explore_geometries();
  void search_lines();
  void rank_hypotheses();
  const LineHypothesis& get_best() const;
  double get_plausibility() const;
  std::vector<ScoredText> vote_texts() const;
  bool is_decided(const std::vector<ScoredText>& texts) const;
  bool try_finish();
  ConfidenceFeatures describe_result(const ScoredText& text, const LineHypothesis& winner) const;
  FieldResult build_result(std::vector<ScoredText> texts);

  const SearchParams& params_;
  bool is_constrained_;
  Index embedding_size_;
  LineRecognizer recognizer_;
  FieldImage image_;
  std::span<const LineProposal> proposals_;
  std::vector<LineHypothesis> hypotheses_;
  std::optional<Labels> expected_;
  std::optional<FieldResult> result_;
};

}  // namespace ivnet
