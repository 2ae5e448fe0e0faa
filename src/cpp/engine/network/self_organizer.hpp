// Unsupervised growth of an intermediate S layer (appendix A.4.1).
#pragma once

#include "engine/network/layers.hpp"

namespace ivnet {

class SelfOrganizer {
 public:
  // `layer` has the learning threshold θ(L), and cells compete within the radius `hypercolumn`. A
  // new plane's seed has at least `min_relative_norm` times the pattern's largest ‖x‖.
  SelfOrganizer(Executor& executor, SLayer layer, float hypercolumn, float min_relative_norm,
                Index max_planes)
      : layer_(std::move(layer)),
        min_relative_norm_(min_relative_norm),
        max_planes_(max_planes),
        planes_(executor, layer_.window(), {nullptr, 0, layer_.window().dim()}) {
    layer_.clear_input(0, input_);
    max_responses_.resize(input_.v.size());
    winner_planes_.resize(input_.v.size());
    require(hypercolumn > 0 && hypercolumn <= kMaxLayerWidth,
            "a hypercolumn's radius must be in (0, 512]");
    const int radius = static_cast<int>(hypercolumn);
    for (int y = -radius; y <= radius; ++y) {
      for (int x = -radius; x <= radius; ++x) {
        if (x * x + y * y < hypercolumn * hypercolumn) hypercolumn_.emplace_back(y, x);
      }
    }
    // Sorted by distance, because near cells end most comparisons early.
    std::ranges::stable_sort(hypercolumn_, {}, [](auto offset) {
      return offset.first * offset.first + offset.second * offset.second;
    });
  }

  Matrix<const float> sums() const { return planes_.sums(); }

  // Learns from each row in turn. A row is one response of the layer below.
  void partial_fit(Executor& executor, Matrix<const float> patterns) {
    require(patterns.columns == layer_.in_planes() * layer_.in_width() * layer_.in_width(),
            "the patterns do not match the layer");
    for (Index pattern = 0; pattern < patterns.rows; ++pattern) {
      load_pattern(patterns[pattern]);
      find_winners(executor);
      const Index planes = planes_.size();
      while (planes_.size() < max_planes_) {
        const int cell = find_new_seed_cell();
        if (cell < 0) break;
        planes_.reinforce(planes_.add_plane(), layer_.get_window(input_, cell));
        find_winners(executor);
        // If θ is within rounding error of 1, more planes would not help.
        if (max_responses_[cell] == 0) break;
      }
      reinforce_seed_cells(planes);
    }
  }

 private:
  void load_pattern(const float* pattern) {
    const LayerOutput out = layer_.get_interior(input_);
    const Index width = layer_.in_width(), planes = layer_.in_planes();
    const auto dot = kernels().dot;
    for (Index y = 0; y < width; ++y) {
      const float* row = pattern + y * width * planes;
      std::copy_n(row, width * planes, out.cells + y * out.row_stride);
      for (Index x = 0; x < width; ++x) {
        out.energy[y * out.energy_stride + x] = dot(row + x * planes, row + x * planes, planes);
      }
    }
    layer_.compute_v_cells(input_);
  }

  void find_winners(Executor& executor) {
    // Multiply-adds for each plane, below which a second thread costs more than it saves.
    constexpr Index kMinParallelWork = 200'000;
    const Index width = layer_.even_width(), dim = layer_.window().dim();
    if (planes_.size() >= band_capacity_) {
      band_capacity_ = round_up(planes_.size() + 1, 4 * kMaxLanes);
      bands_.resize(width / 2);
      for (SCellBuffers& band : bands_) band.resize(2 * width, band_capacity_, dim);
    }
    std::ranges::fill(max_responses_, 0.f);
    Executor serial(1);
    (dim * width * width >= kMinParallelWork ? executor : serial)
        .for_each(width / 2, [&](Index band) {
          SCellArgs args = layer_.make_args(input_, planes_, bands_[band]);
          args.first_row = 2 * static_cast<int>(band);
          args.end_row = args.first_row + 2;
          Activations activations = bands_[band].make_view();
          kernels().compute_s_cells(args, activations);
          for_each_response(activations, planes_.size(), [&](int cell, int plane, float u) {
            if (u <= max_responses_[cell]) return;
            max_responses_[cell] = u;
            winner_planes_[cell] = plane;
          });
        });
    executor.poll_interrupt();
  }

  // Whether no response in the hypercolumn around `cell` exceeds `bound`.
  bool is_hypercolumn_within(int cell, float bound) const {
    const int width = layer_.even_width(), row = cell / width, column = cell % width;
    return std::ranges::all_of(hypercolumn_, [&](auto offset) {
      const int y = row + offset.first, x = column + offset.second;
      return y < 0 || x < 0 || y >= width || x >= width || max_responses_[y * width + x] <= bound;
    });
  }

  // The cell with the largest input norm among those whose whole hypercolumn outputs zero, or -1.
  int find_new_seed_cell() const {
    float max_norm =
        min_relative_norm_ * kernels().reduce_max(input_.v.data(), std::ssize(input_.v));
    int seed = -1;
    for (int cell = 0; cell < std::ssize(input_.v); ++cell) {
      if (input_.v[cell] > std::max(max_norm, 0.f) && is_hypercolumn_within(cell, 0)) {
        max_norm = input_.v[cell];
        seed = cell;
      }
    }
    return seed;
  }

  // Each of the first `planes` planes learns from its strongest winner, if it has one.
  void reinforce_seed_cells(Index planes) {
    std::vector<int> seeds(planes, -1);
    for (int cell = 0; cell < std::ssize(max_responses_); ++cell) {
      const float response = max_responses_[cell];
      if (response == 0 || winner_planes_[cell] >= planes) continue;
      int& seed = seeds[winner_planes_[cell]];
      if (seed >= 0 && max_responses_[seed] >= response) continue;
      if (is_hypercolumn_within(cell, response)) seed = cell;
    }
    for (Index plane = 0; plane < planes; ++plane) {
      if (seeds[plane] >= 0) planes_.reinforce(plane, layer_.get_window(input_, seeds[plane]));
    }
  }

  SLayer layer_;
  float min_relative_norm_;
  Index max_planes_, band_capacity_ = 0;
  CellPlanes planes_;
  SLayer::Input input_;
  std::vector<std::pair<int, int>> hypercolumn_;
  std::vector<SCellBuffers> bands_;  // A band is two rows of cells, which are one task.
  // For each position, its strongest response and the plane that gave it.
  std::vector<float> max_responses_;
  std::vector<int> winner_planes_;
};

}  // namespace ivnet
