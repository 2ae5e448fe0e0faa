// The TAM network's inputs, and its class layer, which turns the nodes' products into eq. 2.
#pragma once

#include <numbers>
#include <numeric>

#include "engine/base/dispatch.hpp"
#include "engine/base/matmul.hpp"

namespace ivnet {

// This many maps keep the sum of a product's exponents well within 32 bits.
inline constexpr Index kMaxMaps = Index{1} << 16;
inline constexpr Index kMaxBins = Index{1} << 16;
inline constexpr char kInvalidMap[] =
    "a map contains a negative value, NaN, infinity or a value too large for float32";

// Each row holds maps × bins values. If `is_tabular`, it holds one value in [0, 1] for each map.
struct TamSamples : Matrix<const float> {
  bool is_tabular;
};

struct MapShape {
  MapShape(Index n_maps, Index n_bins) : maps(n_maps), bins(n_bins) {
    require(maps > 0 && bins > 0, "the TAM network needs at least one map and one bin");
    require(maps <= kMaxMaps && bins <= kMaxBins,
            "the TAM network takes at most 65,536 maps or columns, of at most 65,536 bins");
  }
  Index size() const { return maps * bins; }
  void check_samples(TamSamples samples) const {
    require(samples.columns == (samples.is_tabular ? maps : size()),
            "the samples do not match the network's maps");
  }

  Index maps, bins;
};

// Rows of ExtendedFloats, each padded to whole vectors.
class ExtendedFloatMatrix {
 public:
  // Returns true if the matrix had to grow, which loses its contents.
  bool reserve(Index rows, Index columns) {
    if (rows <= rows_ && columns <= stride_) return false;
    rows_ = std::max(rows, rows_);
    if (columns > stride_) stride_ = get_padded_stride(std::max(columns, 2 * stride_));
    mantissas_.assign(rows_ * stride_, 1);
    exponents_.assign(rows_ * stride_, 0);
    return true;
  }
  // The part of the matrix that starts at (row, column).
  ExtendedFloats view(Index row, Index column = 0) {
    const Index offset = row * stride_ + column;
    return {mantissas_.data() + offset, exponents_.data() + offset, stride_};
  }

 private:
  Index rows_ = 0, stride_ = 0;
  Buffer<float> mantissas_;
  Buffer<std::int32_t> exponents_;
};

// The network's response to one sample. The values are divided by 2^exponent.
struct TamResponse {
  int exponent = 0;
  Index n_active = 0;
  Buffer<std::int32_t> active_nodes;
  Buffer<float> activities;  // y of the active nodes.
  Buffer<float> outputs;     // z
  Buffer<float> all_activities;
};

// Each sample's outputs z, scaled to sum to 1, and the logarithm of their sum before that.
struct TamOutputs {
  Matrix<double> probabilities, log_sums;

  void write(Index row, const TamResponse& response) const {
    const float* z = response.outputs.data();
    const double sum = std::accumulate(z, z + probabilities.columns, 0.0), scale = 1 / sum;
    for (Index k = 0; k < probabilities.columns; ++k) probabilities[row][k] = z[k] * scale;
    *log_sums[row] = std::log(sum) + response.exponent * std::numbers::ln2;
  }
};

class ClassLayer {
 public:
  // `p` is nodes × classes.
  explicit ClassLayer(Matrix<const float> p)
      : classes_(p.columns), stride_(round_up(classes_, kernels().lanes)), p_(p.rows * stride_, 0) {
    require(classes_ > 0, "the TAM network needs at least one class");
    for (Index node = 0; node < p.rows; ++node) std::copy_n(p[node], classes_, class_weights(node));
  }

  Index classes() const { return classes_; }
  Index nodes() const { return std::ssize(p_) / stride_; }
  float* class_weights(Index node) { return &p_[node * stride_]; }

  // The new node has uniform class weights.
  void add_node() {
    p_.resize(p_.size() + stride_, 0);
    std::fill_n(class_weights(nodes() - 1), classes_, 1.f / static_cast<float>(classes_));
  }

  // Eqs. 1 and 2. `matches` are the numerators and `inhibition` the denominators, null at ρ = 0.
  void forward(ExtendedFloats matches, ExtendedFloats inhibition, TamResponse& response) const {
    const Kernels& kernel = kernels();
    const Index count = nodes(), capacity = count + kMaxLanes;
    float* all = ensure_capacity(response.all_activities, capacity);
    float* activities = ensure_capacity(response.activities, capacity);
    std::int32_t* active = ensure_capacity(response.active_nodes, capacity);
    response.exponent = kernel.tam.activate(matches, inhibition, count, all);
    response.n_active = kernel.select_nonzero(all, count, active, activities);
    kernel.tam.count_votes(active, activities, response.n_active, p_.data(), stride_,
                           ensure_capacity(response.outputs, stride_));
  }

 private:
  Index classes_, stride_;
  Buffer<float> p_;
};

}  // namespace ivnet
