#include "engine/imaging/normalizer.hpp"

#include "bindings/imaging/images.hpp"
#include "engine/imaging/background.hpp"

namespace ivnet::bindings {
namespace {

Array<float> to_intensity(const py::object& pixels) {
  const Images images(py::make_tuple(pixels));
  const ImageView& image = images.views()[0];
  Output<float> out({image.height, image.width});
  run_nogil(1, [&](Executor&) { read_intensity(image, out.view.data); });
  return out.array;
}

bool is_gray_image(const py::object& pixels) {
  const Images images(py::make_tuple(pixels));
  return is_gray(images.views()[0]);
}

Array<Index> hash_images(const py::object& pixels, bool include_color, int threads) {
  const Images images(pixels);
  Output<Index> out({images.size()});
  run_nogil(threads, [&](Executor& executor) {
    executor.for_each_range(images.size(), 64, [&](Index first, Index end) {
      std::ranges::transform(
          images.views().subspan(first, end - first), out.view[first],
          [&](const ImageView& image) { return hash_image(image, include_color); });
    });
  });
  return out.array;
}

// Calls visit(index, image, scratch) for every image.
template <class Visit>
void for_each_image(const Images& images, int threads, Visit visit) {
  run_nogil(threads, [&](Executor& executor) {
    executor.for_each(
        images.size(), [] { return ImageNormalizer::Scratch(); },
        [&](Index i, ImageNormalizer::Scratch& scratch) { visit(i, images.views()[i], scratch); });
  });
}

Array<float> normalize_images(const ImageNormalizer& normalizer, const py::object& pixels,
                              int threads) {
  const Images images(pixels);
  Output<float> out({images.size(), normalizer.size(), normalizer.size()});
  for_each_image(images, threads, [&](Index i, const ImageView& image, auto& scratch) {
    normalizer.normalize_image(image, nullptr, scratch, out.view[i]);
  });
  return out.array;
}

py::tuple normalize_variants(const ImageNormalizer& normalizer, const py::object& pixels,
                             int threads) {
  const Images images(pixels);
  Output<float> variants(
      {images.size(), ImageNormalizer::kVariantCount, normalizer.size() * normalizer.size()});
  Output<float> stats({images.size(), ImageNormalizer::kVariantCount, 2});
  for_each_image(images, threads, [&](Index i, const ImageView& image, auto& scratch) {
    ImageNormalizer::ForegroundStats variant_stats[ImageNormalizer::kVariantCount];
    normalizer.normalize_variants(image, scratch, variants.view[i], variant_stats);
    std::memcpy(stats.view[i], variant_stats, sizeof variant_stats);
  });
  return py::make_tuple(variants.array, stats.array);
}

Array<float> compute_auxiliary_features(const ImageNormalizer& normalizer, const py::object& pixels,
                                        int threads) {
  const Images images(pixels);
  Output<float> out({images.size(), kColorFeatureCount + kShapeFeatureCount});
  for_each_image(images, threads, [&](Index i, const ImageView& image, auto& scratch) {
    normalizer.compute_auxiliary_features(image, scratch, out.view[i]);
  });
  return out.array;
}

Array<float> measure_borders(const py::object& pixels, int threads) {
  const Images images(pixels);
  Output<float> out({images.size(), 3});
  for_each_image(images, threads, [&](Index i, const ImageView& image, auto& scratch) {
    const auto intensity = load_intensity(image, scratch.intensity);
    const BorderStats border = compute_border_stats(intensity, scratch.border);
    std::ranges::copy(std::array{border.mean, border.median, border.mad}, out.view[i]);
  });
  return out.array;
}

}  // namespace

void bind_imaging(py::module_& module) {
  module.attr("MAX_PIXELS") = kMaxPixels;
  module.attr("COLOR_FEATURE_COUNT") = kColorFeatureCount;
  module.attr("SIZE_FEATURE_COUNT") = kShapeFeatureCount;
  module.def("compute_brightness", to_intensity, "image"_a);
  module.def("is_grey", is_gray_image, "image"_a);
  module.def("compute_hashes", hash_images, "images"_a, "include_color"_a, "threads"_a);
  module.def("compute_border_stats", measure_borders, "images"_a, "threads"_a);

  py::class_<ImageNormalizer>(module, "ImageNormalizer")
      .def(py::init<int, float, bool, bool, bool, bool, float>(), "size"_a, "pixel_spacing"_a,
           "remove_background"_a = false, "light_background"_a = false,
           "normalize_moments"_a = false, "remove_clutter"_a = false, "stroke_width"_a = 0)
      .def("compute_auxiliary_features", compute_auxiliary_features, "images"_a, "threads"_a)
      .def("normalize_variants", normalize_variants, "images"_a, "threads"_a)
      .def("normalize_images", normalize_images, "images"_a, "threads"_a);
}

}  // namespace ivnet::bindings
