#include "engine/network/network.hpp"

#include "bindings/imaging/images.hpp"
#include "engine/network/self_organizer.hpp"

namespace ivnet::bindings {
namespace {

Stage make_stage(const SLayer& s_layer, const Array<float>& sums, const Array<float>& a, int width,
                 int stride, bool sqrt_activation, int row_stride, int max_extra_rows,
                 bool quantized) {
  Executor executor(1);
  // Each cell's inputs must fill whole words. That excludes U_G, whose values may be negative.
  quantized &= s_layer.in_planes() % kWordBytes == 0 && s_layer.window().dim() <= kMaxQuantizedDim;
  CellPlanes planes(executor, s_layer.window(), as_matrix(sums),
                    quantized ? Precision::kInt8 : Precision::kFloat);
  CLayer c_layer(as_matrix(a), s_layer, planes.size(), width, stride,
                 row_stride ? row_stride : stride, max_extra_rows, sqrt_activation);
  return {s_layer, std::move(planes), std::move(c_layer)};
}

Network make_network(const ImageNormalizer& normalizer, const Array<float>& contrast,
                     bool rectified, std::vector<Stage> stages,
                     const std::optional<std::pair<PackedMatrix, Array<float>>>& projection) {
  require(contrast.ndim() == 3 && contrast.shape(1) <= kMaxLayerWidth,
          "the contrast filters must have shape (planes, size, size)");
  std::optional<Projection> packed;
  if (projection) packed = {projection->first, to_vector(projection->second)};
  const int window = static_cast<int>(contrast.shape(1));
  return {normalizer, as_rows(contrast), window, rectified, std::move(stages), std::move(packed)};
}

Array<float> forward_inputs(const Network& network, Index count, int threads,
                            const Network::LoadInput& load_input) {
  return compute_array({count, network.output_size()}, threads, [&](Executor& executor, auto out) {
    network.forward(executor, load_input, out);
  });
}

// Image i is distorted by row indices[i] of `shifts`. A negative index means no distortion.
Array<float> forward_images(
    const Network& network, const py::object& pixels, int threads,
    const std::optional<std::pair<Array<float>, Array<std::int32_t>>>& distortions) {
  const Images images(pixels);
  const auto shifts = distortions ? as_matrix(distortions->first) : Matrix<const float>();
  const auto indices = distortions ? as_span(distortions->second) : Labels();
  require(indices.empty() || (std::ssize(indices) == images.size() &&
                              shifts.columns == 2 * network.input_size() + 1 &&
                              std::ranges::max(indices) < shifts.rows),
          "the distortions do not match the images");
  return forward_inputs(network, images.size(), threads, [&](Index i, auto& scratch, float* out) {
    const float* shift = indices.empty() || indices[i] < 0 ? nullptr : shifts[indices[i]];
    network.normalizer().normalize_image(images.views()[i], shift, scratch, out);
  });
}

// Also returns the result of normalize_image for each image.
py::tuple forward_with_flags(const Network& network, const py::object& pixels, int threads) {
  const Images images(pixels);
  Output<bool> ambiguous({images.size()});
  const auto load_input = [&](Index i, auto& scratch, float* out) {
    *ambiguous.view[i] =
        network.normalizer().normalize_image(images.views()[i], nullptr, scratch, out);
  };
  return py::make_tuple(forward_inputs(network, images.size(), threads, load_input),
                        ambiguous.array);
}

Array<float> forward_normalized(const Network& network, const Array<float>& images, int threads) {
  const auto rows = as_matrix(images);
  require(rows.columns == network.input_size(), "the images do not match the input layer");
  return forward_inputs(network, rows.rows, threads, [&](Index i, auto&, float* out) {
    std::copy_n(rows[i], rows.columns, out);
  });
}

std::vector<Array<float>> trace_layers(const Network& network, const Array<float>& normalized) {
  std::vector<Array<float>> arrays;
  for (const auto& layer : run_nogil(
           1, [&](Executor&) { return network.trace_layers(as_matrix(normalized).values()); })) {
    arrays.emplace_back(std::vector{layer.width, layer.width, layer.planes}, layer.cells.data());
  }
  return arrays;
}

}  // namespace

void bind_network(py::module_& module) {
  py::class_<SLayer>(module, "SLayer")
      .def(py::init([](const Array<float>& c, int in_width, Index in_planes, int width,
                       float threshold, bool divisive) {
             return SLayer(as_matrix(c), in_width, in_planes, width, threshold, divisive);
           }),
           "c"_a, "in_width"_a, "in_planes"_a, "width"_a, "threshold"_a, "divisive"_a);

  py::class_<Stage>(module, "Stage")
      .def(py::init(&make_stage), "s_layer"_a, "sums"_a, "a"_a, "width"_a, "stride"_a,
           "sqrt_activation"_a, "row_stride"_a = 0, "max_extra_rows"_a = 0, "rounded"_a = false);

  py::class_<Network>(module, "Network")
      .def(py::init(&make_network), "normalizer"_a, "contrast"_a, "rectified"_a, "stages"_a,
           "projection"_a = py::none())
      .def_property_readonly("output_size", &Network::output_size)
      .def("forward", forward_images, "images"_a, "threads"_a, "distortions"_a = py::none())
      .def("forward_with_flags", forward_with_flags, "images"_a, "threads"_a)
      .def("forward_normalized", forward_normalized, "images"_a, "threads"_a)
      .def("compute_layers", trace_layers, "image"_a);

  using Organizer = Exclusive<SelfOrganizer>;
  py::class_<Organizer>(module, "SelfOrganizer")
      .def(py::init([](const SLayer& layer, float hypercolumn, float min_relative_norm,
                       Index max_planes) {
             Executor executor(1);
             return Organizer({executor, layer, hypercolumn, min_relative_norm, max_planes});
           }),
           "layer"_a, "hypercolumn"_a, "min_relative_norm"_a, "max_planes"_a)
      .def(
          "present_patterns",
          [](Organizer& self, const Array<float>& patterns, int threads) {
            const auto rows = as_matrix(patterns);
            const auto organizer = self.borrow();
            run_nogil(threads, [&](Executor& executor) { organizer->partial_fit(executor, rows); });
          },
          "patterns"_a, "threads"_a)
      .def("get_sums", [](Organizer& self) { return to_array(self.borrow()->sums()); });
}

}  // namespace ivnet::bindings
