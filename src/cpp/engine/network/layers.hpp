// The geometry of S and C layers. Every plane is centered on the one below it, so odd and even
// sizes give the half-pitch offsets of the paper's footnote 2. A plane is square, except for the
// `extra_rows` that a text line image adds.
#pragma once

#include <bit>

#include "engine/base/filter_bank.hpp"
#include "engine/network/cell_planes.hpp"

namespace ivnet {

// The zero padding on each side of the input layer that centers the windows on it.
inline int compute_padding(Index in_width, Index width, Index window, Index stride) {
  require(in_width > 0 && width > 0 && stride > 0 &&
              std::max({in_width, width, window, stride}) <= kMaxLayerWidth,
          "a layer's width, window and stride must be between 1 and 512");
  const Index excess = (width - 1) * stride + window - in_width;
  require(excess >= 0 && excess % 2 == 0 && excess <= 2 * kMaxLayerWidth,
          "a layer's windows must cover its input, and be centered on it");
  return static_cast<int>(excess / 2);
}

// The memory that the kernel needs for `cells` S-cells in each plane, with `dim` inputs each.
struct SCellBuffers {
  void resize(Index cells, Index planes, Index dim) {
    require(cells * planes <= kMaxLayerCells, "a layer has too many cells");
    const Index entries = cells * ceil_div(planes, kernels().lanes) + 1;
    ensure_capacity(values, entries * kernels().lanes);
    ensure_capacity(cell_indices, entries);
    ensure_capacity(first_planes, entries);
    ensure_capacity(index_scratch, 2 * (dim + kMaxLanes));
  }
  Activations make_view() { return {values.data(), cell_indices.data(), first_planes.data(), 0}; }

  Buffer<float> values;
  Buffer<std::int32_t> cell_indices, first_planes, index_scratch;
};

// Calls visit(cell, plane, response) for every S-cell of the first `planes` planes that responds.
template <class Visit>
void for_each_response(const Activations& activations, Index planes, Visit visit) {
  const int lanes = kernels().lanes;
  for (Index entry = 0; entry < activations.count; ++entry) {
    for (int lane = 0; lane < lanes; ++lane) {
      const float response = activations.values[entry * lanes + lane];
      const int plane = activations.first_planes[entry] + lane;
      if (response > 0 && plane < planes) visit(activations.cells[entry], plane, response);
    }
  }
}

class SLayer {
 public:
  // The layer's input with a margin of zeros, its sums of squares, and the V-cells' outputs.
  struct Input {
    Buffer<float> cells, energy, v;
    int rows;                   // Of S-cells.
    Buffer<float> quantized{};  // `cells` in 8 bits, for quantized planes.
  };

  // Divisive inhibition is eq. 17. Otherwise the response is φ[(X, x) / ‖X‖ - θ‖x‖].
  SLayer(Matrix<const float> c, int in_width, Index in_planes, int width, float threshold,
         bool divisive)
      : in_width_(in_width),
        width_(width),
        margin_(compute_padding(in_width, width, c.rows, 1)),
        padded_width_(in_width + 2 * margin_ + width % 2),
        in_planes_(in_planes),
        threshold_(threshold),
        divisive_(divisive),
        window_(c, in_planes, padded_width_),
        v_connections_({c.data, 1, c.rows * c.rows}, c.rows, padded_width_) {
    require(threshold >= 0 && threshold < 1, "an S-cell's threshold must be in [0, 1)");
    for (const auto [input, weight, length] : window_.runs()) {
      word_runs_.push_back({input / kWordBytes, weight / kWordBytes, length / kWordBytes});
    }
  }

  int in_width() const { return in_width_; }
  Index in_planes() const { return in_planes_; }
  int width() const { return width_; }
  // Cell (y, x) has the index y * even_width() + x.
  int even_width() const { return width_ + width_ % 2; }
  const Window& window() const { return window_; }
  bool is_divisive() const { return divisive_; }

  void clear_input(int extra_rows, Input& input) const {
    const Index area = Index{padded_width_} * (padded_width_ + round_up(extra_rows, 2));
    input.cells.assign(area * in_planes_, 0);
    input.energy.assign(area + kMaxLanes, 0);
    input.v.assign(even_width() * (even_width() + round_up(extra_rows, 2)), 0);
    input.rows = width_ + extra_rows;
  }

  LayerOutput get_interior(Input& input) const {
    const Index corner = margin_ * (padded_width_ + 1);
    return {&input.cells[corner * in_planes_], &input.energy[corner], padded_width_ * in_planes_,
            padded_width_};
  }

  const float* get_window(const Input& input, int cell) const {
    return &input.cells[window_.offset(cell / even_width(), cell % even_width())];
  }

  void compute_v_cells(Input& input) const {
    // Images span [0, 1], so a V-cell's output below this is rounding noise from a uniform area.
    constexpr float kMinOutput = 1e-5f;
    const PlanarOutput out{input.v.data(), input.rows, width_, even_width(), 0};
    v_connections_.apply(input.energy.data(), out, Rectification::kNone);
    kernels().compute_v_cells(input.v.data(), std::ssize(input.v), kMinOutput);
  }

  // The kernel's arguments for all rows of S-cells. Quantizes `input` if `planes` are quantized.
  SCellArgs make_args(Input& input, const CellPlanes& planes, SCellBuffers& buffers) const {
    const bool is_quantized = planes.connections().is_quantized();
    const Index words = is_quantized ? in_planes_ / kWordBytes : in_planes_;
    float scale = 1;
    if (is_quantized) {
      const Index size = std::ssize(input.cells);
      float* bytes = ensure_capacity(input.quantized, size / kWordBytes + kMaxLanes);
      const QuantizationRange range = get_input_range(Precision::kInt8);
      scale = kernels().quantize_row(input.cells.data(), size, range, bytes).scale;
    }
    return {.in = (is_quantized ? input.quantized : input.cells).data(),
            .in_row_stride = padded_width_ * words,
            .in_cell_stride = words,
            .runs = is_quantized ? word_runs_.data() : window_.runs().data(),
            .n_runs = static_cast<int>(word_runs_.size()),
            .weights = planes.connections().view(),
            .plane_scales = planes.inverse_norms(),
            .v = input.v.data(),
            .width = even_width(),
            .first_row = 0,
            .end_row = input.rows,
            .threshold = threshold_,
            .in_scale = scale,
            .divisive = divisive_,
            .index_scratch = buffers.index_scratch.data()};
  }

 private:
  int in_width_, width_, margin_, padded_width_;
  Index in_planes_;
  float threshold_;
  bool divisive_;
  Window window_;
  FilterBank v_connections_;
  std::vector<Run> word_runs_;
};

class CLayer {
 public:
  // Output rows are `row_stride` S-cells apart. `s_layer` has at most `max_extra_rows` extra rows.
  CLayer(Matrix<const float> a, const SLayer& s_layer, Index planes, int width, int stride,
         int row_stride, int max_extra_rows, bool sqrt_activation)
      : is_dense_(!s_layer.is_divisive() && stride <= kMaxDenseStride),
        max_extra_rows_(max_extra_rows) {
    require(a.rows == a.columns && a.rows > 0, "a C-cell's connections must be square");
    args_.padding = compute_padding(s_layer.width(), width, a.rows, stride);
    require(row_stride > 0 && row_stride <= stride && (width - 1) * stride % row_stride == 0,
            "`row_stride` must evenly cover the S layer");
    require(max_extra_rows >= 0 && max_extra_rows <= 16'384,
            "`max_extra_rows` must be in [0, 16,384]");
    last_s_cell_ = s_layer.even_width() - 1 + args_.padding;
    args_.planes = static_cast<int>(planes);
    args_.width = width;
    args_.window = static_cast<int>(a.rows);
    args_.stride = stride;
    args_.row_stride = row_stride;
    args_.sqrt_activation = sqrt_activation;
    args_.margin = is_dense_ ? 0 : (args_.window - 1) / row_stride;
    args_.sums_width = args_.margin + std::max(width, last_s_cell_ / stride + 1);
    require(planes > 0 && planes * get_sums_area(max_extra_rows) <= kMaxLayerCells,
            "a layer has no planes, or too many");
    is_dense_ ? prepare_gathering(a) : prepare_scattering(a);
  }

  int width() const { return args_.width; }
  int row_stride() const { return args_.row_stride; }
  int max_extra_rows() const { return max_extra_rows_; }
  // With eq. 17, most S-cells output zero. With subtractive inhibition, many respond.
  bool is_dense() const { return is_dense_; }

  // Here and below, `extra_rows` is that of the S layer.
  int count_rows(int extra_rows) const {
    return ((args_.width - 1) * args_.stride + extra_rows) / args_.row_stride + 1;
  }

  // The kernel's arguments. `scratch` is sized by the first call, and can then be reused.
  CCellArgs make_args(int extra_rows, Buffer<float>& scratch, LayerOutput out) const {
    CCellArgs args = args_;
    args.rows = count_rows(extra_rows);
    args.sums_area = get_sums_area(extra_rows);
    const Index padded_planes = round_up(args.planes, kernels().lanes);
    const Index area = args.sums_area + args.ring_rows * args.ring_width;
    require(args.planes * area <= kMaxLayerCells, "a layer has too many cells");
    scratch.resize(padded_planes * area, 0);
    args.sums = scratch.data();
    args.ring = scratch.data() + padded_planes * args.sums_area;
    args.fan_outs = fan_outs_.data();
    args.taps = taps_.data();
    args.a = a_.data();
    args.out = out;
    return args;
  }

 private:
  Index get_sums_area(int extra_rows) const {
    const Index last_row = (last_s_cell_ + round_up(extra_rows, 2)) / args_.row_stride;
    return args_.sums_width *
           (args_.margin + std::max<Index>(count_rows(extra_rows), last_row + 1));
  }

  void prepare_gathering(Matrix<const float> a) {
    args_.a_stride = round_up(a.rows, 2 * args_.stride);
    args_.ring_rows = std::bit_ceil(args_.window + 1u);
    args_.ring_width = (round_up(args_.width, kGatheredCells) * args_.stride + args_.a_stride) | 1;
    a_.resize(a.rows * args_.a_stride);
    for (Index y = 0; y < a.rows; ++y) std::copy_n(a[y], a.rows, &a_[y * args_.a_stride]);
  }

  // An S-cell's taps depend only on its position within a row_stride × stride block.
  void prepare_scattering(Matrix<const float> a) {
    const int stride = args_.stride, row_stride = args_.row_stride, lanes = kernels().lanes;
    std::vector<std::vector<Tap>> phases(row_stride * stride);
    for (int y = 0; y < a.rows; ++y) {
      for (int x = 0; x < a.rows; ++x) {
        if (a[y][x] == 0) continue;
        auto& phase = phases[y % row_stride * stride + x % stride];
        phase.push_back({-(y / row_stride * args_.sums_width + x / stride) * lanes, a[y][x]});
        args_.taps_per_cell = std::max(args_.taps_per_cell, static_cast<int>(phase.size()));
      }
    }
    for (auto& phase : phases) {
      phase.resize(args_.taps_per_cell, {0, 0});
      taps_.insert(taps_.end(), phase.begin(), phase.end());
    }
    for (int y = args_.padding; y <= last_s_cell_ + round_up(max_extra_rows_, 2); ++y) {
      for (int x = args_.padding; x <= last_s_cell_; ++x) {
        const int row = y / row_stride + args_.margin, column = x / stride + args_.margin;
        const int phase = y % row_stride * stride + x % stride;
        fan_outs_.push_back(
            {(row * args_.sums_width + column) * lanes, phase * args_.taps_per_cell});
      }
    }
  }

  bool is_dense_;
  int max_extra_rows_;
  int last_s_cell_;   // Its row and column in the padded S layer.
  CCellArgs args_{};  // The fields that do not depend on the input.
  std::vector<FanOut> fan_outs_;
  std::vector<Tap> taps_;
  std::vector<float> a_;
};

}  // namespace ivnet
