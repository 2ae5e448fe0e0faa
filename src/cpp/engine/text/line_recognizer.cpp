#include "engine/text/line_recognizer.hpp"

#include <numeric>
#include <utility>

namespace ivnet {
namespace {

// A frame of an unknown character counts as a blank, with its probability multiplied by this.
constexpr float kUnknownFactor = 0.2f;
// The same for a character that the constraints exclude.
constexpr float kExcludedFactor = 0.08f;
// The references decide among the classes above a probability, which is then divided by a power of
// the squared distance. Isolated windows train the output layer poorly, so they have more weight.
constexpr float kMinCompetitorProbability = 0.05f;
constexpr double kReferenceExponent = 3;
constexpr float kMinWindowProbability = 0.0005f;
constexpr double kWindowExponent = 10;
constexpr float kOverlapCost = 60;  // In nats, for two characters at the same frame.
constexpr float kMinDistance = 0.01f;
constexpr double kMinProbability = 1e-20;
// A correction is smoothed over one text height, and toward the line's mean by this weight.
constexpr float kLineWideWeight = 0.03f;
// With less evidence than this many characters, a correction shrinks toward none.
constexpr float kPriorCharacterCount = 0.05f;
// Within a gap, columns differ by less than this, apart from a margin of rows.
constexpr float kGapThreshold = 0.17f;
constexpr int kGapMargin = 7;
// The odds of a space are multiplied by a power of its gap's width over a neutral width. That is a
// multiple of the median nearby gap, which is offset by a fraction of the text's height.
constexpr float kGapExponent = 6, kGapOffset = 0.02f;
constexpr Index kGapRadius = 3;
constexpr float kNeutralHandwrittenGap = 3, kNeutralPrintedGap = 1.7f;
constexpr float kMinSpaceOdds = 1e-3f, kMaxSpaceOdds = 6;
constexpr Index kMaxKnots = 128;
// A character's box, in text heights from its center.
constexpr float kBoxHalfHeight = 0.6f;
constexpr float kMaxBoxHalfWidth = 0.45f;

// The width in text heights of the longest run of columns in (first, end) without a vertical edge.
// A ruling line has none.
float measure_gap(const LineImage& image, Index first, Index end) {
  const Matrix<const float> pixels = image.view();
  float width = 0, start = image.columns[first].x;
  for (Index i = first + 1; i < end; ++i) {
    for (int row = kGapMargin; row < kLineHeight - kGapMargin; ++row) {
      if (std::abs(pixels[i][row] - pixels[i - 1][row]) > kGapThreshold) start = image.columns[i].x;
    }
    width = std::max(width, image.columns[i].x - start);
  }
  return width / (kTextHeight * image.columns[first].dy);
}

// The classifier sees too little of a line to tell a space from wide letter spacing. So this
// weights each space by the gap between the characters around it, relative to the line's other
// gaps.
void weight_spaces(Matrix<float> probabilities, const LineImage& image,
                   const SlidingWindowEncoder& encoder, Index space, float print_fraction) {
  std::vector<Index> peaks;
  std::vector<float> gaps;
  for (Index frame = 0, previous = 0; frame < probabilities.rows; ++frame) {
    const float* row = probabilities[frame];
    const Index best = std::max_element(row, row + probabilities.columns) - row;
    const Index column = encoder.get_frame_column(frame);
    if (std::exchange(previous, best) == best || best == 0 || best == space ||
        column >= std::ssize(image.columns))
      continue;
    if (!peaks.empty())
      gaps.push_back(measure_gap(image, encoder.get_frame_column(peaks.back()), column));
    peaks.push_back(frame);
  }
  if (gaps.size() < 2) return;
  const float neutral_ratio = std::lerp(kNeutralHandwrittenGap, kNeutralPrintedGap, print_fraction);
  for (Index i = 0; i < std::ssize(gaps); ++i) {
    // A printed prompt and the handwriting after it differ in their spacing.
    std::vector<float> nearby(gaps.begin() + std::max<Index>(0, i - kGapRadius),
                              gaps.begin() + std::min(std::ssize(gaps), i + kGapRadius + 1));
    std::ranges::sort(nearby);
    const float neutral_width = neutral_ratio * (nearby[(nearby.size() - 1) / 2] + kGapOffset);
    const float odds =
        std::clamp(std::pow(gaps[i] / neutral_width, kGapExponent), kMinSpaceOdds, kMaxSpaceOdds);
    for (Index frame = peaks[i]; frame < peaks[i + 1]; ++frame) {
      float* const row = probabilities[frame];
      const float scale = (row[0] + row[space]) / (row[0] + odds * row[space]);
      row[0] *= scale;
      row[space] *= odds * scale;
    }
  }
}

// Lowers the odds of each frame's characters if a nearby frame is less probably blank.
void suppress_non_maxima(Matrix<float> probabilities, float min_pitch) {
  std::vector<float> blanks;
  for (Index frame = 0; frame < probabilities.rows; ++frame)
    blanks.push_back(probabilities[frame][0]);
  const Index radius = static_cast<Index>(min_pitch);
  const auto is_stronger = [&](Index other, Index frame) {
    return other >= 0 && other < probabilities.rows &&
           std::pair(blanks[other], other) < std::pair(blanks[frame], frame);
  };
  const auto is_peak = [&](Index frame) {
    return !is_stronger(frame - 1, frame) && !is_stronger(frame + 1, frame);
  };
  for (Index frame = 0; frame < probabilities.rows; ++frame) {
    float overlap = is_peak(frame) ? 0 : 1;
    for (Index other = frame - radius; other <= frame + radius; ++other) {
      if (is_stronger(other, frame) && is_peak(other))
        overlap = std::max(overlap, 1 - std::abs(other - frame) / min_pitch);
    }
    const std::span row = probabilities.slice(frame, frame + 1).values();
    for (float& value : row.subspan(1)) value *= std::exp(-kOverlapCost * overlap * overlap);
    const float total = std::accumulate(row.begin(), row.end(), 0.f);
    for (float& value : row) value = std::max<float>(kMinProbability, value / total);
  }
}

}  // namespace

LineRecognizer::LineRecognizer(const LineRecognizerParams& params)
    : params_(params),
      n_labels_(std::ranges::count_if(params.class_labels, [](int label) { return label >= 0; })),
      decoder_(*params.language, params.automaton) {}

void LineRecognizer::merge_classes(Matrix<const float> outputs, RecognizedLine& line) const {
  const Automaton* automaton = params_.automaton;
  line.probabilities.assign(outputs.rows * (n_labels_ + 1), 0);
  for (Index frame = 0; frame < outputs.rows; ++frame) {
    float* const out = &line.probabilities[frame * (n_labels_ + 1)];
    const float* probability = outputs[frame] + kUnknownClass;
    float unknown = *probability, inactive = 0, excluded = 0,
          total = outputs[frame][kBlankClass] + unknown;
    for (int label : params_.class_labels) {
      const bool is_excluded = label >= 0 && automaton && !automaton->has_label(label);
      (label < 0 ? inactive : is_excluded ? excluded : out[label + 1]) += *++probability;
      total += label < 0 ? 0 : *probability;
    }
    // An inactive class does not compete with the labels. It only turns a blank into an unknown.
    const float blank = outputs[frame][kBlankClass];
    const float unread = blank * inactive / (blank + inactive);
    unknown += unread;
    out[0] = blank - unread + kUnknownFactor * unknown + kExcludedFactor * excluded;
    for (Index i = 0; i <= n_labels_; ++i) out[i] /= total;
    line.unknown_count += unknown / total;
    line.allowed_fraction *= 1 - (1 - kExcludedFactor) * excluded / total;
    line.empty_probability *= out[0];
  }
}

// Redistributes the probability among each frame's competing classes, by their distances.
void LineRecognizer::apply_references(RecognizedLine& line) const {
  const Index size = params_.encoder->embedding_size(), n_classes = params_.references->classes();
  const bool has_blanks = n_classes > n_labels_;
  const float min_probability = has_blanks ? kMinWindowProbability : kMinCompetitorProbability;
  const double exponent = has_blanks ? kWindowExponent : kReferenceExponent;
  std::vector<float> query(size), distances(n_classes);
  std::vector<std::pair<float*, double>> competitors;
  Executor serial(1);
  for (Index frame = 0; frame < std::ssize(line.frames); ++frame) {
    const auto get_probability = [&](Index label) -> float& {
      return line.probabilities[frame * (n_labels_ + 1) + (label + 1) % (n_labels_ + 1)];
    };
    Index n_competitors = 0;
    for (Index label = 0; label < n_classes; ++label)
      n_competitors += get_probability(label) > min_probability;
    if (n_competitors < 2) continue;
    normalize_embeddings({&line.embeddings[frame * size], 1, size}, query.data());
    params_.references->compute_distances(
        serial, {{query.data(), 1, size}, {}, {distances.data(), 1, n_classes}});
    competitors.clear();
    double mass = 0, total = 0;
    for (Index label = 0; label < n_classes; ++label) {
      float& probability = get_probability(label);
      if (probability <= min_probability || distances[label] >= kMaxDistance) continue;
      const double score = (has_blanks ? std::sqrt(probability) : probability) *
                           std::pow(distances[label] + kMinDistance, -exponent);
      competitors.emplace_back(&probability, score);
      mass += probability;
      total += score;
    }
    for (const auto& [probability, score] : competitors)
      *probability = std::max(kMinProbability, mass * score / total);
  }
}

void LineRecognizer::estimate_correction(const LineGrid& grid, Matrix<const float> outputs,
                                         RecognizedLine& line) const {
  const Index n_classes = params_.classifier->class_count();
  std::vector<std::pair<Index, float>> characters;
  float total = 0;
  for (Index frame = 0; frame < outputs.rows; ++frame) {
    float weight = 0;
    for (Index i = 0; i < n_classes; ++i) weight += params_.is_full_size[i] * outputs[frame][i];
    if (weight < 0.01f) continue;
    characters.emplace_back(frame, weight);
    total += weight;
    line.shift_error += weight * outputs[frame][n_classes];
    line.height_error += weight * outputs[frame][n_classes + 1];
    line.print_fraction += weight * std::clamp(outputs[frame][n_classes + kPrintOutput], 0.f, 1.f);
  }
  const float scale = 1 / (total + kPriorCharacterCount);
  line.shift_error = std::abs(scale * line.shift_error);
  line.height_error = std::abs(scale * line.height_error);
  line.print_fraction *= scale;

  const float left = grid.columns[0].x, width = grid.columns.back().x - left;
  const float height = kTextHeight * grid.get_middle().dy;
  line.correction.resize(std::min<float>(kMaxKnots, 2 + 2 * width / height));
  for (Index knot = 0; knot < std::ssize(line.correction); ++knot) {
    const float x = left + width * knot / (line.correction.size() - 1);
    Adjustment sum{};
    float mass = 0;
    for (const auto& [frame, weight] : characters) {
      const float distance = (line.frames[frame].x - x) / height;
      const float local = weight * (kLineWideWeight + std::exp(-0.5f * distance * distance));
      const float* output = outputs[frame] + n_classes;
      sum = {sum.shift + local * output[0], sum.log_height + local * output[1],
             sum.slant + weight * output[2], sum.log_aspect + weight * output[3]};
      mass += local;
    }
    const float local_scale = total * scale * safe_reciprocal(mass);
    const auto limit = [](float value) { return std::min(1.f, std::max(-1.f, value)); };
    line.correction[knot] = {limit(local_scale * sum.shift), limit(local_scale * sum.log_height),
                             limit(scale * sum.slant), limit(scale * sum.log_aspect)};
  }
}

RecognizedLine LineRecognizer::recognize_line(const LineGrid& grid, const LineImage& image) {
  const SlidingWindowEncoder& encoder = *params_.encoder;
  const Index n_columns = std::ssize(image.columns), n_frames = encoder.count_frames(n_columns);
  RecognizedLine line{};
  line.empty_probability = line.allowed_fraction = 1;
  for (Index frame = 0; frame < n_frames; ++frame)
    line.frames.push_back(image.columns[std::min(encoder.get_frame_column(frame), n_columns - 1)]);
  line.embeddings.resize(n_frames * encoder.embedding_size());
  encoder.encode_line(image.view(), encoder_scratch_, line.embeddings.data());
  const Matrix<const float> outputs = params_.classifier->classify_frames(
      {line.embeddings.data(), n_frames, encoder.embedding_size()}, classifier_scratch_);
  merge_classes(outputs, line);
  estimate_correction(grid, outputs, line);
  if (params_.references) apply_references(line);
  const Matrix<float> probabilities{line.probabilities.data(), n_frames, n_labels_ + 1};
  if (params_.min_pitch > 0) suppress_non_maxima(probabilities, params_.min_pitch);
  if (const int space = params_.language->space_label();
      space >= 0 && params_.ignores_letter_spacing)
    weight_spaces(probabilities, image, encoder, space + 1, line.print_fraction);
  line.texts = decoder_.decode(line.get_probabilities());
  return line;
}

float LineRecognizer::compute_likelihood(const RecognizedLine& line, Labels labels) {
  std::vector<std::int32_t> columns(labels.begin(), labels.end());
  for (std::int32_t& column : columns) ++column;
  return aligner_.align_labels(line.get_probabilities(), columns);
}

std::vector<RecognizedCharacter> LineRecognizer::locate_characters(const RecognizedLine& line,
                                                                   Labels labels) {
  compute_likelihood(line, labels);
  const Matrix<const float> probabilities = line.get_probabilities();
  std::vector<RecognizedCharacter> characters;
  std::vector<float> centers{-kInfinity};
  for (Index i = 0; i < std::ssize(labels); ++i) {
    const float center = std::min<float>(aligner_.compute_center(i), probabilities.rows - 1);
    const Index before = center, after = std::min(before + 1, probabilities.rows - 1);
    centers.push_back(std::lerp(line.frames[before].x, line.frames[after].x, center - before));
    const Index column = labels[i] + 1;
    const Index frame =
        probabilities[after][column] > probabilities[before][column] ? after : before;
    std::vector<float> competitors(probabilities[frame], probabilities[frame + 1]);
    const float probability = std::exchange(competitors[column], -1);
    const auto runner_up = std::ranges::max_element(competitors);
    characters.push_back({0, 0, 0, 0, probability, *runner_up,
                          static_cast<std::int32_t>(runner_up - competitors.begin() - 1),
                          static_cast<std::int32_t>(frame)});
  }
  centers.push_back(kInfinity);
  for (Index i = 0; i < std::ssize(characters); ++i) {
    RecognizedCharacter& character = characters[i];
    const ColumnSample column = line.frames[character.frame];
    const float x = centers[i + 1], height = kTextHeight * column.dy;
    const float pitch = std::min(x - centers[i], centers[i + 2] - x);
    const float half_width = std::clamp(0.6f * pitch, column.dy, kMaxBoxHalfWidth * height);
    character.left = x - half_width, character.right = x + half_width;
    character.top = column.y - kBoxHalfHeight * height;
    character.bottom = column.y + kBoxHalfHeight * height;
  }
  return characters;
}

}  // namespace ivnet
