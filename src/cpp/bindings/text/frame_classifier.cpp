#include "bindings/base/arrays.hpp"
#include "engine/text/output_trainer.hpp"

namespace ivnet::bindings {
namespace {

TrainingLines as_training_lines(const FrameClassifier& classifier,
                                const Array<std::int8_t>& embeddings, const Array<Index>& starts,
                                const Array<std::int32_t>& classes,
                                const Array<Index>& text_starts) {
  const TrainingLines lines{as_matrix(embeddings),
                            as_offsets(starts, as_matrix(embeddings).rows),
                            as_span(classes),
                            as_offsets(text_starts, classes.size()),
                            {}};
  require(lines.text_offsets.size() == lines.frame_offsets.size(),
          "the texts do not match the lines");
  for (Index label : lines.classes)
    require(label > kBlankClass && label < classifier.class_count(), "a class is out of range");
  return lines;
}

py::tuple fit_output_layer(FrameClassifier classifier, const Array<std::int8_t>& embeddings,
                           const Array<Index>& starts, const Array<std::int32_t>& classes,
                           const Array<Index>& text_starts,
                           const std::optional<Array<float>>& targets, const Array<Index>& order,
                           Index batch_size, float learning_rate, float epsilon, int threads) {
  TrainingLines lines = as_training_lines(classifier, embeddings, starts, classes, text_starts);
  if (targets) {
    lines.targets = as_matrix(*targets);
    require(lines.targets.rows == lines.embeddings.rows &&
                lines.targets.columns == kRegressionOutputs + 1,
            "`targets` needs six values for each frame");
  }
  for (Index line : as_span(order))
    require(line >= 0 && line < lines.size(), "an index in `order` is out of range");
  require(batch_size > 0 && batch_size <= 1024 && epsilon > 0,
          "`batch_size` must be between 1 and 1024, and `epsilon` positive");
  run_nogil(threads, [&](Executor& executor) {
    train_output_layer(executor, classifier, lines, as_span(order),
                       {batch_size, learning_rate, epsilon});
  });
  const Index n_cells = classifier.cell_count(), n_outputs = classifier.output_count();
  Output<float> weights({n_cells, kTaps, n_outputs});
  for (Index cell = 0; cell < n_cells; ++cell)
    std::copy_n(classifier.weights()[cell], kTaps * n_outputs, weights.view[cell]);
  return py::make_tuple(weights.array, Array<float>(n_outputs, classifier.weights()[n_cells]));
}

py::tuple align_texts(const FrameClassifier& classifier, const Array<std::int8_t>& embeddings,
                      const Array<Index>& starts, const Array<std::int32_t>& classes,
                      const Array<Index>& text_starts, int threads) {
  const auto lines = as_training_lines(classifier, embeddings, starts, classes, text_starts);
  Output<float> losses({lines.size()}), centers({classes.size()});
  run_nogil(threads, [&](Executor& executor) {
    align_lines(executor, classifier, lines, losses.view.data, centers.view.data);
  });
  return py::make_tuple(losses.array, centers.array);
}

Array<float> classify_frames(const FrameClassifier& classifier,
                             const Array<std::int8_t>& embeddings) {
  FrameClassifier::Scratch scratch;
  const Matrix<const float> outputs = classifier.classify_frames(as_matrix(embeddings), scratch);
  return to_array(outputs);
}

}  // namespace

void bind_frame_classifier(py::module_& module) {
  py::class_<FrameClassifier>(module, "FrameClassifier")
      .def(py::init([](const Array<std::int8_t>& prototypes, const Array<float>& thresholds,
                       const Array<float>& weights, const Array<float>& biases) {
             return FrameClassifier({as_matrix(prototypes), as_span(thresholds)}, as_rows(weights),
                                    as_span(biases));
           }),
           "prototypes"_a, "thresholds"_a, "weights"_a, "biases"_a)
      .def("classify_frames", classify_frames, "embeddings"_a)
      .def("align_texts", align_texts, "embeddings"_a, "starts"_a, "classes"_a, "text_starts"_a,
           "threads"_a)
      .def("fit_output_layer", fit_output_layer, "embeddings"_a, "starts"_a, "classes"_a,
           "text_starts"_a, "targets"_a, "order"_a, "batch_size"_a, "learning_rate"_a, "epsilon"_a,
           "threads"_a);
}

}  // namespace ivnet::bindings
