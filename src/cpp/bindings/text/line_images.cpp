#include "bindings/imaging/images.hpp"
#include "bindings/text/records.hpp"
#include "engine/text/field_image.hpp"
#include "engine/text/window_encoder.hpp"

namespace ivnet::bindings {
namespace {

LineGrid make_grid(const Array<float>& columns, int source) {
  const auto samples = as_records<ColumnSample>(columns);
  const auto is_invalid_step = [](const ColumnSample& a, const ColumnSample& b) {
    return !(a.x < b.x && b.x - a.x < 1e6f && a.dy > 0);
  };
  require(
      samples.size() >= 2 && std::ranges::adjacent_find(samples, is_invalid_step) == samples.end(),
      "a grid needs two or more columns, with increasing x and positive dy");
  check_finite(as_matrix(columns).values());
  return {to_source(source), {samples.begin(), samples.end()}};
}

// Throws for any image that a reader would reject.
void check_fields(const py::object& pixels, int threads) {
  const Images images(pixels);
  run_nogil(threads, [&](Executor& executor) {
    executor.for_each(
        images.size(), [] { return FieldImage(1); },
        [&](Index i, FieldImage& image) {
          image.load(images.views()[i]);
          image.find_lines();
        });
  });
}

// The lines of image i are grids[offsets[i]:offsets[i + 1]], each adjusted by its row of `knots`.
py::tuple sample_lines(const py::object& pixels, const Array<Index>& image_offsets,
                       const std::vector<const LineGrid*>& grids, const Array<float>& knots,
                       int stroke_radius, int threads) {
  const Images images(pixels);
  const auto offsets = as_offsets(image_offsets, grids.size());
  const auto adjustments = as_records<Adjustment>(knots);
  require(std::ssize(offsets) == images.size() + 1 && knots.ndim() == 3 &&
              knots.shape(0) == std::ssize(grids) && knots.shape(1) > 0 &&
              !std::ranges::count(grids, nullptr),
          "the grids do not match the images and the knots");
  require(std::ranges::all_of(as_rows(knots).values(), [](float x) { return std::abs(x) <= 4; }),
          "the knots must be between -4 and 4");
  const Index n_knots = knots.shape(1);
  std::vector<LineImage> lines(grids.size());
  run_nogil(threads, [&](Executor& executor) {
    executor.for_each(
        images.size(), [&] { return FieldImage(stroke_radius); },
        [&](Index i, FieldImage& image) {
          image.load(images.views()[i]);
          for (Index line = offsets[i]; line < offsets[i + 1]; ++line) {
            const auto line_knots = adjustments.subspan(line * n_knots, n_knots);
            const bool is_identity = std::ranges::count(line_knots, Adjustment{}) == n_knots;
            lines[line] = image.sample_line(is_identity ? *grids[line]
                                                        : adjust_grid(*grids[line], line_knots));
          }
        });
  });
  return py::make_tuple(concatenate<float>(lines, &LineImage::pixels, kLineHeight),
                        concatenate<float>(lines, &LineImage::columns, 4),
                        compute_offsets(lines, &LineImage::columns));
}

// Calls write(line image, scratch, output) for each line. Returns the outputs and their offsets.
template <class T, class Write>
py::tuple map_lines(const SlidingWindowEncoder& encoder, const Array<float>& line_pixels,
                    const Array<Index>& line_offsets, Index width, int threads, Write write) {
  const auto rows = as_matrix(line_pixels);
  const auto lines = as_offsets(line_offsets, rows.rows);
  std::vector<Index> offsets{0};
  for (std::size_t i = 1; i < lines.size(); ++i)
    offsets.push_back(offsets.back() + encoder.count_frames(lines[i] - lines[i - 1]));
  Output<T> out({offsets.back(), width});
  run_nogil(threads, [&](Executor& executor) {
    executor.for_each(
        std::ssize(lines) - 1, [] { return SlidingWindowEncoder::Scratch(); },
        [&](Index i, auto& scratch) {
          write(rows.slice(lines[i], lines[i + 1]), scratch, out.view[offsets[i]]);
        });
  });
  return py::make_tuple(out.array, to_array(offsets));
}

py::tuple compute_windows(const SlidingWindowEncoder& encoder, const Array<float>& pixels,
                          const Array<Index>& offsets, int threads) {
  return map_lines<float>(encoder, pixels, offsets, encoder.window_size(), threads,
                          [&](auto line, auto& scratch, float* out) {
                            std::ranges::copy(encoder.compute_windows(line, scratch).values(), out);
                          });
}

py::tuple encode_lines(const SlidingWindowEncoder& encoder, const Array<float>& pixels,
                       const Array<Index>& offsets, int threads) {
  return map_lines<std::int8_t>(
      encoder, pixels, offsets, encoder.embedding_size(), threads,
      [&](auto line, auto& scratch, std::int8_t* out) { encoder.encode_line(line, scratch, out); });
}

}  // namespace

void bind_line_images(py::module_& module) {
  module.attr("LINE_HEIGHT") = kLineHeight;
  module.attr("TEXT_HEIGHT") = kTextHeight;
  module.attr("MAX_LINE_LENGTH") = kMaxLineLength;
  py::class_<LineGrid>(module, "LineGrid")
      .def(py::init(&make_grid), "columns"_a, "source"_a)
      .def_property_readonly("source",
                             [](const LineGrid& grid) { return static_cast<int>(grid.source); })
      .def_property_readonly("columns",
                             [](const LineGrid& grid) {
                               return to_array({&grid.columns[0].x, std::ssize(grid.columns), 4});
                             })
      .def("is_same_line", is_same_line, "other"_a);
  module.def(
      "quantize_directions",
      [](const Array<float>& vectors) {
        const auto rows = as_matrix(vectors);
        Output<std::int8_t> out({rows.rows, rows.columns});
        for (Index row = 0; row < rows.rows; ++row)
          quantize_direction({rows[row], rows[row + 1]}, out.view[row]);
        return out.array;
      },
      "vectors"_a);
  module.def("check_fields", check_fields, "images"_a, "threads"_a);
  module.def("sample_lines", sample_lines, "images"_a, "starts"_a, "grids"_a, "knots"_a,
             "stroke_radius"_a, "threads"_a);
  py::class_<SlidingWindowEncoder>(module, "SlidingWindowEncoder")
      .def(py::init([](Network network, PackedMatrix components, int window_rows, float bias,
                       const std::optional<std::pair<PackedMatrix, Array<float>>>& projection,
                       Index local_size) {
             std::optional<Projection> packed;
             if (projection) packed = {projection->first, to_vector(projection->second)};
             return SlidingWindowEncoder(std::move(network), std::move(components), window_rows,
                                         bias, std::move(packed), local_size);
           }),
           "network"_a, "components"_a, "window_rows"_a, "bias"_a, "projection"_a, "local_size"_a)
      .def("compute_windows", compute_windows, "pixels"_a, "starts"_a, "threads"_a)
      .def("encode_lines", encode_lines, "pixels"_a, "starts"_a, "threads"_a);
}

}  // namespace ivnet::bindings
