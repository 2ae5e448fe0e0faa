// A stack or list of NumPy images as the engine's views.
#pragma once

#include "bindings/base/arrays.hpp"
#include "engine/imaging/image.hpp"

namespace ivnet::bindings {

// Keeps the pixels alive for as long as the views are in use.
class Images {
 public:
  explicit Images(const py::object& images) {
    if (py::isinstance<py::array>(images)) {
      add_images(images, 1);
    } else {
      for (py::handle image : images) add_images(py::reinterpret_borrow<py::object>(image), 0);
    }
  }

  std::span<const ImageView> views() const { return views_; }
  Index size() const { return std::ssize(views_); }

 private:
  // Converts the pixels to the narrowest PixelType that holds them.
  static std::pair<py::array, PixelType> convert_pixels(const py::object& pixels) {
    if (py::isinstance<py::array_t<std::uint8_t>>(pixels)) {
      return {Array<std::uint8_t>(pixels), PixelType::kByte};
    }
    if (fits_float32(py::array(pixels))) return {Array<float>(pixels), PixelType::kFloat};
    return {Array<double>(pixels), PixelType::kDouble};
  }

  void add_images(const py::object& pixels, int stack_axes) {
    const auto [array, type] = convert_pixels(pixels);
    arrays_.push_back(array);
    const auto n_axes = array.ndim() - stack_axes;
    require(n_axes == 2 || n_axes == 3,
            "an image must have two axes, or three with a channel axis");
    const Index height = array.shape(stack_axes), width = array.shape(stack_axes + 1);
    const Index channels = n_axes == 3 ? array.shape(stack_axes + 2) : 1;
    require(channels == 1 || channels == 3 || channels == 4,
            "an image must have 1, 3 or 4 channels");
    require(height > 0 && width > 0, "an image has no pixels");
    require(height * width <= kMaxPixels, "an image has more than 67,108,864 pixels");
    const Index bytes = height * width * channels * array.itemsize();
    for (Index image = 0; image < (stack_axes ? array.shape(0) : 1); ++image) {
      views_.push_back({static_cast<const char*>(array.data()) + image * bytes, type,
                        static_cast<int>(height), static_cast<int>(width),
                        static_cast<int>(channels)});
    }
  }

  std::vector<py::array> arrays_;
  std::vector<ImageView> views_;
};

}  // namespace ivnet::bindings
