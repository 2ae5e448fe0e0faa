#include "bindings/imaging/images.hpp"
#include "engine/tam/gabor_layer.hpp"
#include "engine/tam/learner.hpp"
#include "engine/tam/predictor.hpp"

namespace ivnet::bindings {
namespace {

GaborLayer make_gabor_layer(const Array<float>& filters) {
  require(filters.ndim() == 3 && filters.shape(0) <= 256 && filters.shape(1) <= 256,
          "Gabor filters must have shape (orientations, size, size), each at most 256");
  return {as_rows(filters), filters.shape(1)};
}

Array<float> compute_contours(const GaborLayer& layer, const py::object& pixels, int threads) {
  const Images images(pixels);
  require(images.size() > 0, "there are no images");
  const ImageView first = images.views()[0];
  layer.check_size(first);
  for (const ImageView& image : images.views()) {
    require(image.height == first.height && image.width == first.width,
            "contours need images of one size");
  }
  return compute_array(
      {images.size(), layer.orientations(), first.height, first.width}, threads,
      [&](Executor& executor, auto out) { layer.compute_contours(executor, images.views(), out); });
}

Array<float> compute_level_maps(const GaborLayer& layer, const py::object& pixels, int threads) {
  const Images images(pixels);
  return compute_array({images.size(), layer.orientations(), GaborLayer::kLevels}, threads,
                       [&](Executor& executor, auto out) {
                         layer.compute_level_maps(executor, images.views(), out);
                       });
}

Array<float> compute_cell_maps(const GaborLayer& layer, const py::object& pixels, int grid,
                               int threads) {
  require(grid > 0 && grid <= 64, "`grid` must be between 1 and 64");
  const Images images(pixels);
  return compute_array({images.size(), grid * grid, layer.orientations()}, threads,
                       [&](Executor& executor, auto out) {
                         layer.compute_cell_maps(executor, images.views(), grid, out);
                       });
}

MapShape get_map_shape(const Array<float>& weights) {
  require(weights.ndim() == 3, "the weights must be nodes × maps × bins");
  return {weights.shape(1), weights.shape(2)};
}

// Returns the arrays that write(executor, samples, outputs) fills.
template <class Write>
py::tuple compute_tam_outputs(const Array<float>& array, Index classes, int threads, Write write) {
  const TamSamples samples{as_rows(array), array.ndim() == 2};
  Output<double> probabilities({samples.rows, classes}), log_sums({samples.rows});
  const TamOutputs out{probabilities.view, log_sums.view};
  run_nogil(threads, [&](Executor& executor) { write(executor, samples, out); });
  return py::make_tuple(probabilities.array, log_sums.array);
}

TamPredictor make_tam_predictor(const Array<float>& w, const Array<float>& p) {
  return {get_map_shape(w), as_rows(w), as_matrix(p)};
}

py::tuple predict_tam(const TamPredictor& predictor, const Array<float>& samples, int threads) {
  return compute_tam_outputs(
      samples, predictor.classes(), threads,
      [&](Executor& executor, auto rows, auto out) { predictor.predict(executor, rows, out); });
}

Exclusive<TamLearner> make_tam_learner(const Array<float>& w, const Array<float>& p,
                                       const Array<float>& b, const Array<double>& n,
                                       const Array<std::int32_t>& initial_labels, double alpha,
                                       double smoothing, double inhibition_rate, double match_ratio,
                                       double min_feedback, const std::vector<double>& vigilances,
                                       Index max_nodes) {
  const TamParams params{alpha,        smoothing,  inhibition_rate, match_ratio,
                         min_feedback, vigilances, max_nodes};
  return Exclusive(TamLearner(get_map_shape(w), as_rows(w), as_matrix(p), as_matrix(b), as_span(n),
                              as_span(initial_labels), params));
}

py::tuple learn_tam(Exclusive<TamLearner>& self, const Array<float>& samples,
                    const Array<std::int32_t>& labels, int threads) {
  const auto learner = self.borrow();
  return compute_tam_outputs(samples, learner->classes(), threads,
                             [&](Executor& executor, auto rows, auto out) {
                               learner->learn(executor, rows, as_span(labels), out);
                             });
}

py::tuple get_tam_nodes(Exclusive<TamLearner>& self) {
  const auto learner = self.borrow();
  const Index nodes = learner->nodes(), maps = learner->shape().maps, bins = learner->shape().bins;
  Output<float> w({nodes, maps, bins}), p({nodes, learner->classes()}), b({nodes, maps});
  for (Index i = 0; i < nodes; ++i) learner->copy_node(i, w.view[i], p.view[i], b.view[i]);
  return py::make_tuple(w.array, p.array, b.array, to_array(learner->experience()),
                        to_array(learner->initial_labels()));
}

}  // namespace

void bind_tam(py::module_& module) {
  module.attr("MAX_MAPS") = kMaxMaps;

  py::class_<GaborLayer>(module, "GaborLayer")
      .def(py::init(&make_gabor_layer), "filters"_a)
      .def("compute_contours", compute_contours, "images"_a, "threads"_a)
      .def("compute_level_maps", compute_level_maps, "images"_a, "threads"_a)
      .def("compute_cell_maps", compute_cell_maps, "images"_a, "grid"_a, "threads"_a);

  py::class_<TamPredictor>(module, "TamPredictor")
      .def(py::init(&make_tam_predictor), "weights"_a, "class_weights"_a)
      .def("predict", predict_tam, "samples"_a, "threads"_a);

  py::class_<Exclusive<TamLearner>>(module, "TamLearner")
      .def(py::init(&make_tam_learner), "weights"_a, "class_weights"_a, "inhibition"_a,
           "experience"_a, "initial_labels"_a, py::kw_only(), "alpha"_a, "smoothing"_a,
           "inhibition_rate"_a, "match_ratio"_a, "min_feedback"_a, "vigilances"_a,
           "max_nodes_per_class"_a)
      .def("learn", learn_tam, "samples"_a, "labels"_a, "threads"_a)
      .def("get_nodes", get_tam_nodes);
}

}  // namespace ivnet::bindings
