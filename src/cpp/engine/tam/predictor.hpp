// A trained TAM network, packed for prediction.
#pragma once

#include <array>
#include <bit>
#include <utility>

#include "engine/tam/class_layer.hpp"

namespace ivnet {

class TamPredictor {
 public:
  // `w` is nodes × (maps * bins), and `p` nodes × classes.
  TamPredictor(MapShape shape, Matrix<const float> w, Matrix<const float> p)
      : shape_(shape), class_layer_(p) {
    require(w.rows > 0 && p.rows == w.rows, "each node needs weights and class weights");
    const Index lanes = kernels().lanes, vectors = ceil_div(w.rows, lanes);
    panel_width_ = ceil_div(vectors, ceil_div(vectors, kMaxNodeVectors)) * lanes;
    panels_ = ceil_div(w.rows, panel_width_);
    weights_.resize(shape.size() * panels_ * panel_width_);
    float* destination = weights_.data();
    for (Index map = 0; map < shape.size(); map += shape.bins) {
      for (Index first = 0; first < w.rows; first += panel_width_) {
        for (Index bin = map; bin < map + shape.bins; ++bin) {
          for (Index node = first; node < first + panel_width_; ++node) {
            *destination++ = node < w.rows ? w[node][bin] : 0;
          }
        }
      }
    }
  }

  Index classes() const { return class_layer_.classes(); }

  void predict(Executor& executor, TamSamples samples, TamOutputs out) const {
    // Samples that share one pass over the weights; a panel of their products stays in the L1
    // cache. Larger passes over tabular samples find more duplicate values.
    const Index samples_per_pass = samples.is_tabular ? 96 : 48;
    shape_.check_samples(samples);
    const double log_bins = std::log(shape_.bins);
    executor.for_each_range(
        samples.rows, samples_per_pass, [] { return Scratch{}; },
        [&](Index first, Index end, Scratch& scratch) {
          compute_matches({samples.slice(first, end), samples.is_tabular}, scratch);
          for (Index row = first; row < end; ++row) {
            class_layer_.forward(scratch.matches.view(row - first), {}, scratch.response);
            out.write(row, scratch.response);
            *out.log_sums[row] -= scratch.skipped[row - first] * log_bins;
          }
        });
  }

 private:
  struct Scratch {
    Buffer<float> encoded, excess;
    Buffer<unsigned> masks;
    Buffer<SparseMap> sparse_maps;
    Buffer<DuplicateLink> duplicates;
    Buffer<Index> skipped;
    ExtendedFloatMatrix matches;
    TamResponse response;
  };

  // Links the rows that have equal values in one column. A hash collision only misses a link.
  static void link_duplicates(Matrix<const float> rows, Index column, DuplicateLink* duplicates) {
    std::array<std::int16_t, 256> last_rows;
    last_rows.fill(-1);
    for (std::int16_t row = 0; row < rows.rows; ++row) {
      const float value = rows[row][column];
      const int previous =
          std::exchange(last_rows[std::bit_cast<std::uint32_t>(value) * 0x9e3779b1 >> 24], row);
      duplicates[row].is_duplicate = previous >= 0 && rows[previous][column] == value;
      if (duplicates[row].is_duplicate) duplicates[previous].next = row;
    }
  }

  void compute_matches(TamSamples samples, Scratch& scratch) const {
    const Index count = samples.rows, bins = shape_.bins, lanes = kernels().lanes;
    const Index list_stride = count | 1;  // An odd stride avoids cache conflicts between lists.
    scratch.skipped.assign(count, 0);
    scratch.matches.reserve(count, panels_ * panel_width_);
    for (Index first = 0; first < shape_.maps; first += kMapsPerStep) {
      const Index maps = std::min<Index>(kMapsPerStep, shape_.maps - first);
      const Index vectors = maps * list_stride * ceil_div(bins, lanes);
      scratch.duplicates.assign(maps * list_stride, {});
      if (samples.is_tabular) {
        for (Index map = 0; map < maps; ++map)
          link_duplicates(samples, first + map, &scratch.duplicates[map * list_stride]);
        float* encoded = ensure_capacity(scratch.encoded, count * maps * bins);
        for (Index row = 0; row < count; ++row) {
          kernels().tam.encode(samples[row] + first, maps, bins, encoded + row * maps * bins);
        }
      }
      const bool valid = kernels().tam.match_sparse(
          {.samples = samples.is_tabular ? scratch.encoded.data() : samples.data + first * bins,
           .n_samples = count,
           .sample_stride = samples.is_tabular ? maps * bins : samples.columns,
           .maps = maps,
           .bins = bins,
           .weights = &weights_[first * bins * panels_ * panel_width_],
           .panels = panels_,
           .panel_width = panel_width_,
           .is_first = first == 0,
           .products = scratch.matches.view(0),
           .skipped = scratch.skipped.data(),
           .list_stride = list_stride,
           .duplicates = scratch.duplicates.data(),
           .scratch = {ensure_capacity(scratch.sparse_maps, maps * list_stride),
                       ensure_capacity(scratch.masks, vectors),
                       ensure_capacity(scratch.excess, vectors * lanes)}});
      require(valid, kInvalidMap);
    }
  }

  MapShape shape_;
  ClassLayer class_layer_;
  Index panel_width_, panels_;
  Buffer<float> weights_;  // maps × panels × bins × panel_width_
};

}  // namespace ivnet
