// The neocognitron below its top layer. One thread runs an image through every layer while it is in
// cache, so a response does not depend on the rest of the batch.
#pragma once

#include <functional>
#include <optional>

#include "engine/imaging/normalizer.hpp"
#include "engine/network/layers.hpp"

namespace ivnet {

struct Stage {
  SLayer s_layer;
  CellPlanes planes;
  CLayer c_layer;
};

// Maps a response x to (x / ‖x‖) · components + offset. A blank image's embedding is zero.
struct Projection {
  PackedMatrix components;
  std::vector<float> offset;
};

struct LayerResponse {
  Index width, planes;
  std::vector<float> cells;  // The plane is the last axis.
};

class Network {
 public:
  struct Scratch {
    struct StageScratch {
      SLayer::Input input;
      SCellBuffers s_buffers;
      Buffer<float> c_scratch;
      int extra_rows;
    };

    int extra_rows;
    ImageNormalizer::Scratch normalizer;
    Buffer<float> input, contrast, top_energy, responses;
    std::vector<StageScratch> stages;
  };

  // Writes the normalized image of the given index.
  using LoadInput = std::function<void(Index, ImageNormalizer::Scratch&, float* out)>;

  // `contrast` holds the a_G of eq. 15 for each plane of U_G. U_G is not padded, so it is
  // contrast_window - 1 cells narrower than the normalized image.
  Network(ImageNormalizer normalizer, Matrix<const float> contrast, int contrast_window,
          bool rectified, std::vector<Stage> stages, std::optional<Projection> projection);

  const ImageNormalizer& normalizer() const { return normalizer_; }
  Index input_size() const { return normalizer_.size() * normalizer_.size(); }
  Index output_size() const { return projection_ ? projection_->components.columns() : top_size(); }

  // Writes the output for one image to each row of `out`.
  void forward(Executor& executor, const LoadInput& load_input, Matrix<float> out) const;
  // A line image is a normalized image with more rows. This many give one row of the last layer.
  int total_row_stride() const;
  Index count_top_rows(Index n_rows) const;
  Index top_row_size() const { return top_width_ * top_planes_; }
  // Writes the rows of the last layer, without any projection.
  void forward_line(Matrix<const float> line_image, Scratch& scratch, float* top) const;
  // The responses of the input layer, U_G, and each stage's S and C layers.
  std::vector<LayerResponse> trace_layers(std::span<const float> normalized) const;

 private:
  Index top_size() const { return top_width_ * top_row_size(); }
  int count_extra_rows(Index n_rows) const;
  void prepare_scratch(int extra_rows, Scratch& scratch) const;
  void extract_contrast(Scratch& scratch, LayerOutput out) const;
  // Computes all layers from scratch.input, and writes the last one to `top`.
  void propagate(Scratch& scratch, float* top, std::vector<LayerResponse>* trace = nullptr) const;
  void project(Executor& executor, Matrix<const float> responses, Matrix<float> out) const;

  ImageNormalizer normalizer_;
  FilterBank contrast_;
  Rectification rectification_;
  int contrast_width_;
  Index top_width_, top_planes_;
  std::vector<Stage> stages_;
  std::optional<Projection> projection_;
};

}  // namespace ivnet
