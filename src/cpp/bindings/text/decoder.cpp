#include "engine/text/decoder.hpp"

#include "bindings/base/arrays.hpp"

namespace ivnet::bindings {
namespace {

LanguageModel make_language_model(const Array<float>& bigram_odds,
                                  const Array<std::int32_t>& labels,
                                  const Array<Index>& text_starts, const Array<float>& text_odds,
                                  int space_label) {
  const auto offsets = as_offsets(text_starts, labels.size());
  const auto odds = as_span(text_odds);
  require(offsets.size() == odds.size() + 1, "`text_odds` must have a value for each text");
  LanguageModel language(as_matrix(bigram_odds), space_label);
  for (std::size_t i = 0; i < odds.size(); ++i)
    language.add_text(as_span(labels).subspan(offsets[i], offsets[i + 1] - offsets[i]), odds[i]);
  return language;
}

auto decode_line(const Array<float>& probabilities, const LanguageModel& language,
                 const Automaton* automaton) {
  const auto frames = as_matrix(probabilities);
  require(language.fits_labels(frames.columns - 1),
          "`language_model` must match the probabilities");
  require(std::ranges::all_of(frames.values(), [](float x) { return x >= 0 && x <= 1; }),
          "the probabilities must be between 0 and 1");
  std::vector<std::pair<std::vector<std::int32_t>, double>> texts;
  for (const ScoredText& text : Decoder(language, automaton).decode(frames))
    texts.emplace_back(text.labels, text.probability);
  return texts;
}

}  // namespace

void bind_decoder(py::module_& module) {
  py::class_<Automaton>(module, "Automaton")
      .def(py::init([](const Array<Index>& offsets, const Array<std::int32_t>& labels,
                       const Array<std::int32_t>& targets, const Array<bool>& accepting) {
             return Automaton(to_vector(offsets), to_vector(labels), to_vector(targets),
                              to_vector(accepting));
           }),
           "starts"_a, "labels"_a, "targets"_a, "accepting"_a);
  py::class_<LanguageModel>(module, "LanguageModel")
      .def(py::init(&make_language_model), "bigram_odds"_a, "labels"_a, "text_starts"_a,
           "text_odds"_a, "space_label"_a);
  module.def("decode_line", decode_line, "probabilities"_a, "language_model"_a, "automaton"_a);
}

}  // namespace ivnet::bindings
