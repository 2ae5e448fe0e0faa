#include "engine/text/field_reader.hpp"

#include <bit>
#include <numeric>

namespace ivnet {
namespace {

constexpr Index kMaxTexts = 6;
// The last hypotheses vary the best one, in pairs.
constexpr Adjustment kVariants[][2] = {{{0, 0, 0, 0.15f}, {0, 0, 0, -0.15f}},
                                       {{0, 0.1f, -0.12f, 0}, {0, -0.1f, 0.12f, 0}}};
// Each kind of hypothesis is added only while the best one's plausibility is below its bound.
constexpr double kBandPlausibility = 0.87;
constexpr double kHalfPlausibility = 0.8;
constexpr double kInversePlausibility = 0.6;
// A line with a smaller sum of shift and height errors needs no further correction.
constexpr float kMaxAlignmentError = 0.08f;
// A line may include parts of the line above or below, which one of its halves excludes.
constexpr Adjustment kHalves[] = {{0.18f, -0.4f, 0, 0}, {-0.18f, -0.4f, 0, 0}};
// The probability that ends the search, and the logarithm of the odds that do, fall to 0 over this
// many hypotheses.
constexpr double kMinExitProbability = 0.7;
constexpr double kExitDecayCount = 10;
// An image without proposals needs no more hypotheses if it is this probably empty.
constexpr double kMinEmptyProbability = 0.95;
// The weight of a line that no proposal follows.
constexpr float kMinForegroundWeight = 0.05f;
// The texts that violate a constraint still compete for the confidence, at these odds.
constexpr double kViolationOdds = 0.2;
// Constraints do not make a text out of a field that is this many times more probably empty.
constexpr double kMaxEmptyOdds = 3000;
constexpr double kMinProbability = 1e-30;

double get_probability(const RecognizedLine& line, const std::vector<std::int32_t>& labels) {
  const auto text = std::ranges::find(line.texts, labels, &ScoredText::labels);
  return text == line.texts.end() ? 0 : text->probability;
}

// The probability of the best text, or 0 if that is empty. Like the ranking, it ignores excluded
// characters, or else a hypothesis that misses one would win.
double get_text_probability(const RecognizedLine& line) {
  return line.texts.empty() || line.texts[0].labels.empty()
             ? 0
             : line.texts[0].probability / (line.allowed_fraction + kMinProbability);
}

}  // namespace

FieldReader::FieldReader(const LineRecognizerParams& recognizer_params, const SearchParams& params)
    : params_(params),
      is_constrained_(recognizer_params.automaton),
      embedding_size_(recognizer_params.encoder->embedding_size()),
      recognizer_(recognizer_params),
      image_(params.stroke_radius) {}

void FieldReader::rank_hypotheses() {
  float max_spacing = 0;
  for (const LineHypothesis& hypothesis : hypotheses_) {
    if (!hypothesis.features.is_empty)
      max_spacing = std::max(max_spacing, hypothesis.grid.get_middle().dy);
  }
  for (LineHypothesis& hypothesis : hypotheses_) {
    RankingFeatures& features = hypothesis.features;
    float foreground = kMinForegroundWeight;
    for (const auto& [grid, weight] : proposals_) {
      if (is_same_line(grid, hypothesis.grid)) foreground = std::max(foreground, weight);
    }
    features.log_foreground = std::log(foreground);
    const LineHypothesis* leader = &hypothesis;
    const auto get_priority = [](const LineHypothesis& other) {
      return std::pair(-other.features.is_empty, other.features.log_probability);
    };
    int count = 0;
    for (const LineHypothesis& other : hypotheses_) {
      if (&other != &hypothesis && !is_same_line(other.grid, hypothesis.grid)) continue;
      ++count;
      if (get_priority(other) > get_priority(*leader)) leader = &other;
    }
    features.line_log_probability = leader->features.log_probability;
    features.line_log_length = leader->features.log_length;
    features.line_log_height =
        leader->features.is_empty ? 0 : std::log(leader->grid.get_middle().dy / max_spacing);
    features.line_print_fraction = leader->line.print_fraction;
    features.line_log_count = std::log(count);
    const auto values = std::bit_cast<FeatureArray<RankingFeatures>>(features);
    hypothesis.score =
        std::inner_product(values.begin(), values.end(), params_.ranking_weights.begin(), 0.f);
  }
}

void FieldReader::add_hypothesis(LineGrid grid, Origin origin) {
  if (params_.uses_foreground) grid.source = LineSource::kForeground;
  const LineImage image = image_.sample_line(grid);
  RecognizedLine line = recognizer_.recognize_line(grid, image);
  const ScoredText best = line.texts.empty() ? ScoredText{} : line.texts[0];
  const float height = kTextHeight * grid.get_middle().dy / image_.height(),
              center = (grid.get_middle().y + 0.5f) / image_.height();
  const RankingFeatures features{
      .log_probability = static_cast<float>(
          std::log(best.probability / (line.allowed_fraction + kMinProbability) + 1e-9)),
      .is_empty = 1.f * best.labels.empty(),
      .log_length = std::log1p(1.f * best.labels.size()),
      .unknown_count = std::log1p(line.unknown_count),
      .shift_error = line.shift_error,
      .height_error = line.height_error,
      .log_foreground = 0,
      .is_band = 1.f * origin.is_band,
      .is_inverted = 1.f * origin.is_inverted,
      .is_adjusted = 1.f * origin.is_adjusted,
      .height_deviation = std::abs(std::log(height / params_.band.height)),
      .center_deviation = std::abs(center - params_.band.center),
      .clipped_fraction = std::clamp((std::abs(center - 0.5f) - 0.5f) / height + 0.5f, 0.f, 1.f)};
  hypotheses_.emplace_back(std::move(grid), std::move(line), features, 0, false);
  rank_hypotheses();
}

void FieldReader::add_band(LineSource source, bool is_inverted) {
  Band band = params_.band;
  band.source = source;
  add_hypothesis(create_band_grid(band, image_.height(), image_.width()),
                 {true, is_inverted, false});
}

void FieldReader::add_adjusted(const LineHypothesis& parent, std::span<const Adjustment> knots) {
  add_hypothesis(adjust_grid(parent.grid, knots),
                 {parent.features.is_band > 0, parent.features.is_inverted > 0, true});
}

// Applies the best correction that is still unused, among the hypotheses of one origin.
void FieldReader::correct_best(bool is_band) {
  const auto get_priority = [&](const LineHypothesis& other) {
    return other.is_corrected || (other.features.is_band > 0) != is_band ? -kInfinity : other.score;
  };
  LineHypothesis& best = *std::ranges::max_element(hypotheses_, {}, get_priority);
  if (get_priority(best) == -kInfinity) return;
  best.is_corrected = true;
  add_adjusted(best, best.line.correction);
}

const LineHypothesis& FieldReader::get_best() const {
  return *std::ranges::max_element(hypotheses_, {}, &LineHypothesis::score);
}

// The probability per character of the best hypothesis's text, or 0 if that is empty.
double FieldReader::get_plausibility() const {
  const RecognizedLine& line = get_best().line;
  const double probability = get_text_probability(line);
  return probability > 0 ? std::pow(probability, 1. / line.texts[0].labels.size()) : 0;
}

std::vector<ScoredText> FieldReader::vote_texts() const {
  const float max_score = get_best().score;
  std::vector<ScoredText> texts;
  double total_weight = 0, empty_probability = 0, accepted_probability = 0;
  for (const LineHypothesis& hypothesis : hypotheses_) {
    const double weight = std::exp(double{hypothesis.score} - max_score);
    total_weight += weight;
    empty_probability += weight * hypothesis.line.empty_probability;
    for (const auto& [labels, probability] : hypothesis.line.texts) {
      add_text(texts, labels, weight * probability);
      accepted_probability += weight * probability;
    }
  }
  if (empty_probability > std::max(total_weight / 2, kMaxEmptyOdds * accepted_probability) ||
      accepted_probability == 0)
    return {};
  const double rest = std::max(0., total_weight - accepted_probability);
  const double total = accepted_probability + (is_constrained_ ? kViolationOdds : 1) * rest;
  for (ScoredText& text : texts) text.probability /= total;
  std::ranges::stable_sort(texts, std::greater(), &ScoredText::probability);
  texts.resize(std::min(std::ssize(texts), kMaxTexts));
  return texts;
}

bool FieldReader::is_decided(const std::vector<ScoredText>& texts) const {
  if (texts.empty() || texts[0].labels.empty()) return false;
  const double strictness = 1 - (hypotheses_.size() - 1) / kExitDecayCount;
  const double competitor = texts.size() > 1 ? texts[1].probability : 0;
  return texts[0].probability > std::max(strictness * kMinExitProbability,
                                         std::pow(params_.exit_odds, strictness) * competitor);
}

// Keeps the first decided vote as the result. Returns whether the search is over.
bool FieldReader::try_finish() {
  const std::vector<ScoredText> texts = vote_texts();
  if (!is_decided(texts)) return false;
  if (!result_) result_ = build_result(texts);
  return !expected_ || std::ranges::equal(texts[0].labels, *expected_);
}

bool FieldReader::is_best_in_band() const {
  return is_same_line(create_band_grid(params_.band, image_.height(), image_.width()),
                      get_best().grid);
}

// Reads the band, in both polarities unless the text so far is plausible and lies in it.
void FieldReader::add_bands() {
  const auto needs_band = [&](double min_plausibility) {
    return hypotheses_.empty() || get_plausibility() < min_plausibility || !is_best_in_band();
  };
  const LineSource source =
      params_.is_band_first || proposals_.empty() ? params_.band.source : proposals_[0].grid.source;
  if (!params_.is_band_first && needs_band(kBandPlausibility)) add_band(source, false);
  if (needs_band(kInversePlausibility))
    add_band(source == LineSource::kDarkText ? LineSource::kLightText : LineSource::kDarkText,
             true);
}

// Adds hypotheses of other positions, heights and polarities. Returns whether the search is over.
bool FieldReader::explore_geometries() {
  add_bands();
  const auto is_empty = [](const LineHypothesis& hypothesis) {
    return hypothesis.line.empty_probability > kMinEmptyProbability;
  };
  if (proposals_.empty() && std::ranges::all_of(hypotheses_, is_empty)) return true;
  // The band and the lines of components fail in different ways, so each gets a correction.
  const bool is_band_best = get_best().features.is_band > 0;
  correct_best(is_band_best);
  if (try_finish()) return true;
  if (get_plausibility() < kBandPlausibility) correct_best(!is_band_best);
  if (get_plausibility() < kHalfPlausibility) {
    const LineHypothesis whole = get_best();
    for (const Adjustment& half : kHalves) add_adjusted(whole, {&half, 1});
  }
  if (try_finish()) return true;
  if (get_best().line.shift_error + get_best().line.height_error > kMaxAlignmentError)
    correct_best(get_best().features.is_band > 0);
  return try_finish();
}

void FieldReader::search_lines() {
  if (params_.is_band_first) {
    add_band(params_.band.source, false);
    // Training compares the band with the proposals, so it needs both.
    if (try_finish() && !expected_) return;
  }
  proposals_ = image_.find_lines();
  for (const LineProposal& proposal : proposals_) add_hypothesis(proposal.grid, {});
  // A classifier of the foreground has learned only the proposals' geometry, and cannot correct it.
  const bool can_explore = !params_.uses_foreground || proposals_.empty();
  // Among several lines, one outside the band may be a caption of a text that no proposal follows.
  const bool may_be_caption = can_explore && proposals_.size() > 1 && !is_best_in_band();
  if (!hypotheses_.empty() && !may_be_caption && try_finish()) return;
  if (can_explore && explore_geometries()) return;
  const LineHypothesis center = get_best();
  for (const auto& pair : kVariants) {
    for (const Adjustment& variant : pair) add_adjusted(center, {&variant, 1});
    if (try_finish()) return;
  }
}

ConfidenceFeatures FieldReader::describe_result(const ScoredText& text,
                                                const LineHypothesis& winner) const {
  const auto is_unread = [&](const LineGrid& grid) {
    return text.labels.empty() || !is_same_line(grid, winner.grid);
  };
  float unread = image_.cropped_weight(), total = unread, other_text = unread;
  for (const auto& [grid, weight] : proposals_) unread += is_unread(grid) * weight, total += weight;
  for (const LineHypothesis& other : hypotheses_) {
    const float evidence =
        get_text_probability(other.line) * std::exp(other.features.log_foreground);
    other_text = std::max(other_text, is_unread(other.grid) * evidence);
  }
  const double odds = (text.probability + kMinProbability) / std::max(1e-6, 1 - text.probability);
  return {.margin = static_cast<float>(std::log(odds)),
          .unread_foreground = unread * safe_reciprocal(total),
          .other_text = other_text,
          .is_empty = 1.f * text.labels.empty(),
          .log_length = std::log1p(1.f * text.labels.size()),
          .is_voted = 1.f * (hypotheses_.size() > 1)};
}

FieldResult FieldReader::build_result(std::vector<ScoredText> texts) {
  FieldResult result{std::move(texts), {}, {}, {}};
  if (result.texts.empty()) return result;
  const ScoredText& text = result.texts[0];
  const LineHypothesis& winner = *std::ranges::max_element(hypotheses_, {}, [&](const auto& other) {
    return other.score + std::log(get_probability(other.line, text.labels));
  });
  result.features = describe_result(text, winner);
  result.characters = recognizer_.locate_characters(winner.line, text.labels);
  for (const RecognizedCharacter& character : result.characters) {
    const std::int8_t* embedding = &winner.line.embeddings[character.frame * embedding_size_];
    result.embeddings.insert(result.embeddings.end(), embedding, embedding + embedding_size_);
  }
  return result;
}

FieldResult FieldReader::read_field(const ImageView& image, std::optional<Labels> expected) {
  image_.load(image);
  proposals_ = {};
  hypotheses_.clear();
  expected_ = expected;
  result_.reset();
  search_lines();
  return result_ ? std::move(*result_) : build_result(vote_texts());
}

}  // namespace ivnet
