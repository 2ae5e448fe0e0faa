#include "engine/text/field_reader.hpp"

#include "bindings/imaging/images.hpp"
#include "bindings/search/owning_search.hpp"
#include "bindings/text/records.hpp"

namespace ivnet::bindings {
namespace {

// The parameters that each thread's FieldReader borrows. Python keeps their pointers alive.
struct ReaderParams {
  LineRecognizerParams recognizer;
  SearchParams search;
  Index n_labels;
};

ReaderParams make_params(const SlidingWindowEncoder& encoder, const FrameClassifier& classifier,
                         const OwningNearestSearch* references, const Array<bool>& is_active,
                         const Array<bool>& is_full_size, const LanguageModel& language,
                         const Array<float>& band, int band_source, bool is_band_first,
                         bool uses_foreground, FeatureArray<RankingFeatures> ranking_weights,
                         float exit_odds, int stroke_radius, float min_pitch,
                         bool ignores_letter_spacing) {
  std::vector<std::int32_t> class_labels;
  Index n_labels = 0;
  for (bool value : as_span(is_active)) class_labels.push_back(value ? n_labels++ : -1);
  require(classifier.class_count() == is_active.size() + kUnknownClass + 1 &&
              classifier.class_count() == is_full_size.size() &&
              classifier.embedding_size() == encoder.embedding_size(),
          "the classifier does not match the encoder and the alphabet");
  require(language.fits_labels(n_labels) && (!references || references->classes() == n_labels ||
                                             references->classes() == n_labels + 1),
          "`language_model` and `references` must match the labels");
  require(min_pitch >= 0 && min_pitch <= 32, "`min_pitch` must be between 0 and 32");
  const auto is_bounded = [](float value) { return std::abs(value) <= 1e6f; };
  require(std::ranges::all_of(ranking_weights, is_bounded), "`ranking_weights` is out of range");
  const auto values = as_span(band);
  require(values.size() == 4 && values[1] > 0 &&
              std::ranges::all_of(values, [](float value) { return std::abs(value) <= 4; }),
          "`band` must be a center, a positive height, a slant and an aspect, each at most 4");
  return {{&encoder, &classifier, class_labels, to_vector(is_full_size), &language, nullptr,
           references, min_pitch, ignores_letter_spacing},
          {{values[0], values[1], values[2], values[3], to_source(band_source)},
           is_band_first,
           uses_foreground,
           ranking_weights,
           exit_odds,
           stroke_radius},
          n_labels};
}

template <class Body>
void for_each_field(const ReaderParams& params, const Images& images, int threads, Body body) {
  run_nogil(threads, [&](Executor& executor) {
    executor.for_each(
        images.size(), [&] { return FieldReader(params.recognizer, params.search); },
        [&](Index i, FieldReader& reader) { body(i, images.views()[i], reader); });
  });
}

py::tuple convert_results(const ReaderParams& params, const std::vector<FieldResult>& results) {
  std::vector<ScoredText> texts;
  std::vector<double> probabilities;
  std::vector<std::array<float, 7>> characters;
  for (const FieldResult& result : results) {
    texts.insert(texts.end(), result.texts.begin(), result.texts.end());
    for (const ScoredText& text : result.texts) probabilities.push_back(text.probability);
    for (const RecognizedCharacter& c : result.characters) {
      characters.push_back({c.left, c.top, c.right, c.bottom, c.probability,
                            c.runner_up_probability, static_cast<float>(c.runner_up)});
    }
  }
  const auto get_features = [](const FieldResult& result) {
    return std::span(&result.features, 1);
  };
  return py::make_tuple(
      compute_offsets(results, &FieldResult::texts), to_array(probabilities),
      concatenate<std::int32_t>(texts, &ScoredText::labels, 1).attr("ravel")(),
      compute_offsets(texts, &ScoredText::labels),
      concatenate<float>(results, get_features, sizeof(ConfidenceFeatures) / sizeof(float)),
      compute_offsets(results, &FieldResult::characters),
      concatenate<float>(characters, std::identity(), 7),
      concatenate<std::int8_t>(results, &FieldResult::embeddings,
                               params.recognizer.encoder->embedding_size()));
}

py::tuple read_fields(ReaderParams params, const py::object& pixels, const Automaton* automaton,
                      int threads) {
  const Images images(pixels);
  params.recognizer.automaton = automaton;
  std::vector<FieldResult> results(images.size());
  for_each_field(params, images, threads, [&](Index i, const ImageView& image, auto& reader) {
    results[i] = reader.read_field(image);
  });
  return convert_results(params, results);
}

// Returns what read_fields does, and for each hypothesis of each field its grid, its features and
// the likelihood of the field's text.
py::tuple search_lines(const ReaderParams& params, const py::object& pixels,
                       const Array<std::int32_t>& labels, const Array<Index>& text_starts,
                       int threads) {
  const Images images(pixels);
  const auto offsets = as_offsets(text_starts, labels.size());
  require(std::ssize(offsets) == images.size() + 1, "the texts do not match the images");
  for (Index label : as_span(labels))
    require(label >= 0 && label < params.n_labels, "a label is out of range");
  struct Lines {
    std::vector<LineGrid> grids;
    std::vector<RankingFeatures> features;
    std::vector<float> likelihoods;
  };
  std::vector<Lines> lines(images.size());
  std::vector<FieldResult> results(images.size());
  for_each_field(params, images, threads, [&](Index i, const ImageView& image, auto& reader) {
    const Labels text = as_span(labels).subspan(offsets[i], offsets[i + 1] - offsets[i]);
    results[i] = reader.read_field(image, text);
    for (const LineHypothesis& hypothesis : reader.hypotheses()) {
      lines[i].grids.push_back(hypothesis.grid);
      lines[i].features.push_back(hypothesis.features);
      lines[i].likelihoods.push_back(reader.recognizer().compute_likelihood(hypothesis.line, text));
    }
  });
  const Array<Index> starts = compute_offsets(lines, &Lines::grids);
  py::list grids;
  for (Lines& field : lines) {
    for (LineGrid& grid : field.grids) grids.append(std::move(grid));
  }
  return py::make_tuple(
      convert_results(params, results),
      py::make_tuple(
          starts, grids,
          concatenate<float>(lines, &Lines::features, sizeof(RankingFeatures) / sizeof(float)),
          concatenate<float>(lines, &Lines::likelihoods, 1).attr("ravel")()));
}

}  // namespace

void bind_field_reader(py::module_& module) {
  py::class_<ReaderParams>(module, "FieldReader")
      .def(py::init(&make_params), "encoder"_a, "classifier"_a, "references"_a, "is_active"_a,
           "is_full_size"_a, "language_model"_a, "band"_a, "band_source"_a, "is_band_first"_a,
           "uses_foreground"_a, "ranking_weights"_a, "exit_odds"_a, "stroke_radius"_a,
           "min_pitch"_a, "ignores_letter_spacing"_a, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>(), py::keep_alive<1, 4>(), py::keep_alive<1, 7>())
      .def("read_fields", read_fields, "images"_a, "automaton"_a, "threads"_a)
      .def("search_lines", search_lines, "images"_a, "labels"_a, "text_starts"_a, "threads"_a);
}

}  // namespace ivnet::bindings
