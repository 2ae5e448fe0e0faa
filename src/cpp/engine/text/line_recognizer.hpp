// Recognizes one line image: its frames' probabilities, its best texts, and its misalignment.
#pragma once

#include "engine/search/nearest_search.hpp"
#include "engine/text/ctc.hpp"
#include "engine/text/decoder.hpp"
#include "engine/text/field_image.hpp"
#include "engine/text/frame_classifier.hpp"

namespace ivnet {

struct LineRecognizerParams {
  const SlidingWindowEncoder* encoder;
  const FrameClassifier* classifier;
  // The label of each character class in the texts, or -1 if it is inactive.
  std::vector<std::int32_t> class_labels;
  // Whether each class is a full-size character, at which the adjustment is reliable.
  std::vector<bool> is_full_size;
  const LanguageModel* language;
  const Automaton* automaton;  // Null allows any text.
  // Null, or interpolating vectors whose classes are the labels. Those of a model that was trained
  // on isolated windows have one more class, the blank.
  const NearestSearch* references;
  // In frames. Nearer characters inhibit each other. An output layer that CTC trained needs 0.
  float min_pitch;
  bool ignores_letter_spacing;  // Whether evenly spaced characters are one word.
};

struct RecognizedLine {
  std::vector<ColumnSample> frames;  // The column at the center of each.
  std::vector<std::int8_t> embeddings;
  std::vector<float> probabilities;  // For each frame: the blank, then each label.
  std::vector<ScoredText> texts;
  std::vector<Adjustment> correction;  // Knots that would center and scale the text.
  double empty_probability;
  double allowed_fraction;  // The factor by which excluded characters lower every text.
  float unknown_count;
  float shift_error, height_error;  // The magnitudes of the characters' mean adjustment.
  float print_fraction;

  Matrix<const float> get_probabilities() const {
    const Index rows = std::ssize(frames);
    return {probabilities.data(), rows, rows ? std::ssize(probabilities) / rows : 0};
  }
};

struct RecognizedCharacter {
  float left, top, right, bottom, probability, runner_up_probability;
  std::int32_t runner_up;  // Its label, or -1 for the blank.
  std::int32_t frame;
};

class LineRecognizer {
 public:
  // Borrows `params`.
  explicit LineRecognizer(const LineRecognizerParams& params);

  RecognizedLine recognize_line(const LineGrid& grid, const LineImage& image);
  // The log probability of `labels`, without the language model.
  float compute_likelihood(const RecognizedLine& line, Labels labels);
  std::vector<RecognizedCharacter> locate_characters(const RecognizedLine& line, Labels labels);

 private:
  void merge_classes(Matrix<const float> outputs, RecognizedLine& line) const;
  void apply_references(RecognizedLine& line) const;
  void estimate_correction(const LineGrid& grid, Matrix<const float> outputs,
                           RecognizedLine& line) const;

  const LineRecognizerParams& params_;
  Index n_labels_;
  SlidingWindowEncoder::Scratch encoder_scratch_;
  FrameClassifier::Scratch classifier_scratch_;
  Decoder decoder_;
  CtcAligner aligner_;
};

}  // namespace ivnet
