#include "engine/network/network.hpp"

namespace ivnet {
namespace {

// Images that share each pass over the projection's weights.
constexpr Index kImagesPerProjection = 32;
constexpr Index kImagesPerTask = 4;  // Without a projection.
constexpr int kContrastPlanes = 2;

LayerResponse copy_response(LayerOutput layer, Index width, Index planes) {
  LayerResponse response{width, planes, {}};
  for (Index y = 0; y < width; ++y) {
    const float* row = layer.cells + y * layer.row_stride;
    response.cells.insert(response.cells.end(), row, row + width * planes);
  }
  return response;
}

LayerResponse copy_response(const Activations& activations, const Stage& stage) {
  const Index width = stage.s_layer.width(), even_width = stage.s_layer.even_width();
  const Index planes = stage.planes.size();
  LayerResponse response{width, planes, std::vector<float>(width * width * planes)};
  for_each_response(activations, planes, [&](int cell, int plane, float u) {
    response.cells[(cell / even_width * width + cell % even_width) * planes + plane] = u;
  });
  return response;
}

}  // namespace

Network::Network(ImageNormalizer normalizer, Matrix<const float> contrast, int contrast_window,
                 bool rectified, std::vector<Stage> stages, std::optional<Projection> projection)
    : normalizer_(std::move(normalizer)),
      contrast_(contrast, contrast_window, normalizer_.size()),
      rectification_(rectified ? Rectification::kPositive : Rectification::kNone),
      contrast_width_(normalizer_.size() - contrast_window + 1),
      top_width_(contrast_width_),
      top_planes_(kContrastPlanes),
      stages_(std::move(stages)),
      projection_(std::move(projection)) {
  require(contrast.rows == kContrastPlanes, "the contrast layer must have two planes");
  require(contrast_window > 0 && contrast_width_ > 0, "the contrast window must fit the input");
  for (const auto& [s_layer, planes, c_layer] : stages_) {
    require(s_layer.in_width() == top_width_ && s_layer.in_planes() == top_planes_,
            "a stage does not match the layer below it");
    top_width_ = c_layer.width();
    top_planes_ = planes.size();
  }
  if (!projection_) return;
  require(projection_->components.dim() == top_size() && output_size() > 0 &&
              std::ssize(projection_->offset) == output_size(),
          "the projection does not match the top layer");
}

// Reuses the memory that `scratch` has from lines of other lengths.
void Network::prepare_scratch(int extra_rows, Scratch& scratch) const {
  scratch.extra_rows = extra_rows;
  scratch.input.assign(normalizer_.size() * (normalizer_.size() + extra_rows) + kMaxLanes, 0);
  scratch.contrast.resize(Index{kContrastPlanes} * contrast_width_ *
                          (contrast_width_ + extra_rows));
  scratch.stages.resize(stages_.size());
  auto stage = scratch.stages.begin();
  for (const auto& [s_layer, planes, c_layer] : stages_) {
    require(extra_rows <= c_layer.max_extra_rows(), "a line image exceeds `max_extra_rows`");
    s_layer.clear_input(extra_rows, stage->input);
    stage->s_buffers.resize(std::ssize(stage->input.v), planes.size(), s_layer.window().dim());
    stage->c_scratch.clear();
    stage++->extra_rows = extra_rows;
    extra_rows = c_layer.count_rows(extra_rows) - c_layer.width();
  }
  scratch.top_energy.resize(top_width_ * (top_width_ + extra_rows));
}

// Eq. 15.
void Network::extract_contrast(Scratch& scratch, LayerOutput out) const {
  const int width = contrast_width_, rows = width + scratch.extra_rows;
  const Index area = width * rows;
  const PlanarOutput planes{scratch.contrast.data(), rows, width, width, area};
  contrast_.apply(scratch.input.data(), planes, rectification_);
  for (Index y = 0; y < rows; ++y) {
    const float* first = &scratch.contrast[y * width];
    const float* second = first + area;
    float* cells = out.cells + y * out.row_stride;
    float* energy = out.energy + y * out.energy_stride;
#pragma omp simd
    for (int x = 0; x < width; ++x) {
      cells[2 * x] = first[x];
      cells[2 * x + 1] = second[x];
      energy[x] = first[x] * first[x] + second[x] * second[x];
    }
  }
}

void Network::propagate(Scratch& scratch, float* top, std::vector<LayerResponse>* trace) const {
  const auto get_input = [&](std::size_t stage) -> LayerOutput {
    if (stage == stages_.size())
      return {top, scratch.top_energy.data(), top_row_size(), top_width_};
    return stages_[stage].s_layer.get_interior(scratch.stages[stage].input);
  };
  extract_contrast(scratch, get_input(0));
  if (trace) trace->push_back(copy_response(get_input(0), contrast_width_, kContrastPlanes));
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    const auto& [s_layer, planes, c_layer] = stages_[index];
    auto& [input, s_buffers, c_scratch, extra_rows] = scratch.stages[index];
    s_layer.compute_v_cells(input);
    const SCellArgs s_args = s_layer.make_args(input, planes, s_buffers);
    const CCellArgs c_args = c_layer.make_args(extra_rows, c_scratch, get_input(index + 1));
    Activations activations = s_buffers.make_view();
    if (c_layer.is_dense()) {
      kernels().compute_dense_stage(s_args, c_args, trace ? &activations : nullptr);
    } else {
      kernels().compute_sparse_stage(s_args, c_args, activations);
    }
    if (!trace) continue;
    trace->push_back(copy_response(activations, stages_[index]));
    trace->push_back(copy_response(c_args.out, c_layer.width(), planes.size()));
  }
}

void Network::project(Executor& executor, Matrix<const float> responses, Matrix<float> out) const {
  multiply(executor, responses, projection_->components, out);
  for (Index row = 0; row < responses.rows; ++row) {
    const float scale = safe_reciprocal(compute_l2_norm(responses[row], responses.columns));
    // A blank image stays at the origin, far from every character.
    std::transform(
        out[row], out[row + 1], projection_->offset.data(), out[row],
        [=](float value, float offset) { return scale > 0 ? value * scale + offset : 0; });
  }
}

void Network::forward(Executor& executor, const LoadInput& load_input, Matrix<float> out) const {
  require(count_top_rows(0) == top_width_, "a network with a row stride takes only line images");
  executor.for_each_range(
      out.rows, projection_ ? kImagesPerProjection : kImagesPerTask,
      [&] {
        Scratch scratch;
        prepare_scratch(0, scratch);
        return scratch;
      },
      [&](Index first, Index end, Scratch& scratch) {
        Matrix<float> outputs = out.slice(first, end);
        if (projection_) {
          outputs = {ensure_capacity(scratch.responses, outputs.rows * top_size()), outputs.rows,
                     top_size()};
        }
        for (Index i = first; i < end; ++i) {
          load_input(i, scratch.normalizer, scratch.input.data());
          propagate(scratch, outputs[i - first]);
        }
        // A single image leaves the other threads idle, so they can share its projection.
        Executor serial(1);
        if (projection_) project(out.rows == 1 ? executor : serial, outputs, out.slice(first, end));
      });
}

int Network::total_row_stride() const {
  int step = 1;
  for (const Stage& stage : stages_) step *= stage.c_layer.row_stride();
  return step;
}

int Network::count_extra_rows(Index n_rows) const {
  require(n_rows <= kMaxLayerCells, "a line image has too many rows for the network");
  return round_up(std::max<Index>(0, n_rows - normalizer_.size()), total_row_stride());
}

Index Network::count_top_rows(Index n_rows) const {
  int extra_rows = count_extra_rows(n_rows);
  for (const Stage& stage : stages_)
    extra_rows = stage.c_layer.count_rows(extra_rows) - stage.c_layer.width();
  return top_width_ + extra_rows;
}

void Network::forward_line(Matrix<const float> line_image, Scratch& scratch, float* top) const {
  require(line_image.columns == normalizer_.size(), "the line images do not match the input layer");
  prepare_scratch(count_extra_rows(line_image.rows), scratch);
  std::ranges::copy(line_image.values(), scratch.input.data());
  propagate(scratch, top);
}

std::vector<LayerResponse> Network::trace_layers(std::span<const float> normalized) const {
  require(std::ssize(normalized) == input_size(), "the image does not match the input layer");
  Scratch scratch;
  prepare_scratch(0, scratch);
  Buffer<float> top(count_top_rows(0) * top_row_size());
  std::vector<LayerResponse> trace{{normalizer_.size(), 1, {normalized.begin(), normalized.end()}}};
  std::ranges::copy(normalized, scratch.input.data());
  propagate(scratch, top.data(), &trace);
  return trace;
}

}  // namespace ivnet
