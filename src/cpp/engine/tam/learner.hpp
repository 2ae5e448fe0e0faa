// The TAM network's learning: vigilance, node growth and eqs. 3 to 5.
//
// Learning is sequential, but it runs in blocks. All threads match a block of samples with the
// nodes as they were at its start. Only nodes that then change are matched again. The result is the
// same, bit for bit, as learning one sample at a time.
#pragma once

#include "engine/tam/class_layer.hpp"

namespace ivnet {

struct TamParams {
  double alpha;
  double smoothing;                // λ^(1/M)
  double inhibition_rate;          // b^(rate)
  double match_ratio;              // OC
  double min_feedback;             // Nodes with a smaller y* do not learn.
  std::vector<double> vigilances;  // The values of ρ to try after 0; the last is ρ^(max).
  Index max_nodes_per_class;
};

class TamLearner {
 public:
  // The paper's w, p, b and n, and the class for which a node was added, have a row for each node.
  TamLearner(MapShape shape, Matrix<const float> w, Matrix<const float> p, Matrix<const float> b,
             std::span<const double> n, Labels initial_labels, TamParams params)
      : shape_(shape), class_layer_(p), params_(std::move(params)) {
    require(p.rows == w.rows && b.rows == w.rows && b.columns == shape.maps &&
                std::ssize(n) == w.rows && std::ssize(initial_labels) == w.rows,
            "the nodes' arrays differ in shape");
    require(!params_.vigilances.empty() && params_.max_nodes_per_class > 0,
            "`vigilances` must not be empty, and `max_nodes_per_class` must be positive");
    for (double vigilance : params_.vigilances) {
      // The limit keeps ρ² within 2^30, so that inhibit_node cannot overflow.
      require(vigilance >= 0 && vigilance <= 32'768, "a vigilance must be between 0 and 32,768");
      squared_vigilances_.push_back(static_cast<float>(vigilance * vigilance));
    }
    weights_.reserve(w.rows * packed_size_);
    for (Index node = 0; node < w.rows; ++node) {
      append_node(w[node], initial_labels[node], n[node]);
      std::copy_n(b[node], shape.maps, inhibition(node));
    }
  }

  MapShape shape() const { return shape_; }
  Index classes() const { return class_layer_.classes(); }
  Index nodes() const { return std::ssize(node_indices_); }
  const std::vector<double>& experience() const { return experience_; }
  const std::vector<std::int32_t>& initial_labels() const { return initial_labels_; }

  void copy_node(Index node, float* w, float* p, float* b) {
    for (Index map = 0; map < shape_.maps; ++map) {
      const float* source = weights(node) + get_packed_offset(map);
      for (Index bin = 0; bin < shape_.bins; ++bin) *w++ = source[bin * lanes_];
    }
    std::copy_n(class_layer_.class_weights(node), classes(), p);
    std::copy_n(inhibition(node), shape_.maps, b);
  }

  // `predictions` receives each sample's outputs z from just before it is learned, or zeros if its
  // class has no node yet.
  void learn(Executor& executor, TamSamples samples, Labels labels, TamOutputs predictions) {
    // Longer blocks read the weights less often, but more nodes change within them.
    constexpr Index kBlockSamples = 32;
    shape_.check_samples(samples);
    require(std::ssize(labels) == samples.rows, "each sample needs one label");
    for (Index label : labels) require(label >= 0 && label < classes(), "unknown class");
    std::ranges::fill(predictions.probabilities.values(), 0);
    std::ranges::fill(predictions.log_sums.values(), -kInfinity);
    for (Index first = 0; first < samples.rows; first += kBlockSamples) {
      const Index count = std::min(kBlockSamples, samples.rows - first);
      load_block(executor, {samples.slice(first, first + count), samples.is_tabular});
      for (Index row = 0; row < count; ++row) {
        const std::int32_t label = labels[first + row];
        compute_matches(row, 1, stale_matches_.nodes);
        if (class_node_counts_[label] > 0) {
          class_layer_.forward(matches_.view(row), {}, response_);
          predictions.write(first + row, response_);
        }
        learn_sample(row, label);
        executor.poll_interrupt();
      }
    }
  }

 private:
  // A set of node indices, in order of insertion.
  struct NodeSet {
    void insert(Index node) {
      if (node >= std::ssize(contains)) contains.resize(node + 1);
      if (!contains[node]) nodes.push_back(static_cast<std::int32_t>(node));
      contains[node] = true;
    }
    void clear() {
      for (Index node : nodes) contains[node] = false;
      nodes.clear();
    }

    std::vector<std::int32_t> nodes;
    std::vector<char> contains;
  };

  float* sample(Index row) { return &block_[row * packed_size_]; }
  float* weights(Index node) { return &weights_[node * packed_size_]; }
  float* inhibition(Index node) { return &inhibition_[node * padded_maps_]; }
  Index get_packed_offset(Index map) const {
    return map / lanes_ * lanes_ * shape_.bins + map % lanes_;
  }

  // Converts maps × bins to layout_. A padding lane holds the map (1, 0, 0, …) in both samples and
  // nodes. Its factor in eq. 1 is then exactly 1, and learning does not change it.
  void pack_maps(const float* maps, float* packed) const {
    for (Index map = 0; map < padded_maps_; ++map) {
      float* destination = packed + get_packed_offset(map);
      for (Index bin = 0; bin < shape_.bins; ++bin) {
        destination[bin * lanes_] = map < shape_.maps ? *maps++ : bin == 0;
      }
    }
  }

  void append_node(const float* maps, std::int32_t label, double experience) {
    require(label >= 0 && label < classes(), "a node's initial label belongs to no class");
    const Index node = nodes();
    weights_.resize((node + 1) * packed_size_);
    pack_maps(maps, weights(node));
    inhibition_.resize((node + 1) * padded_maps_, 0);
    experience_.push_back(experience);
    initial_labels_.push_back(label);
    node_indices_.push_back(static_cast<std::int32_t>(node));
    ++class_node_counts_[label];
    stale_matches_.insert(node);
    stale_denominators_.insert(node);
  }

  void compute_matches(Index first_row, Index count, Labels indices) {
    kernels().tam.match({layout_, sample(first_row), count, weights_.data(), indices.data(),
                         std::ssize(indices), matches_.view(first_row)});
  }

  // Packs and normalizes the samples, and matches them with all nodes.
  void load_block(Executor& executor, TamSamples samples) {
    constexpr Index kMinWorkPerTask = Index{1} << 22;  // In multiply-adds.
    ensure_capacity(block_, samples.rows * packed_size_);
    Buffer<float> encoded(samples.is_tabular ? shape_.size() : 0);
    for (Index row = 0; row < samples.rows; ++row) {
      if (samples.is_tabular)
        kernels().tam.encode(samples[row], shape_.maps, shape_.bins, encoded.data());
      pack_maps(samples.is_tabular ? encoded.data() : samples[row], sample(row));
      require(kernels().tam.normalize(sample(row), layout_), kInvalidMap);
    }
    matches_.reserve(samples.rows, nodes() + samples.rows);
    // One long range for each thread, so that a node's weights tend to stay in one core's cache.
    const Index work = samples.rows * nodes() * packed_size_;
    const Index tasks = std::clamp<Index>(work / kMinWorkPerTask, 1, executor.size());
    executor.for_each(tasks, [&](Index task) {
      const Index first = task * nodes() / tasks, end = (task + 1) * nodes() / tasks;
      compute_matches(0, samples.rows, Labels(node_indices_).subspan(first, end - first));
    });
    stale_matches_.clear();
  }

  // If the class has a node, response_ must hold the sample's response at ρ = 0.
  void learn_sample(Index row, std::int32_t label) {
    const Index levels = std::ssize(squared_vigilances_), n_nodes = class_node_counts_[label];
    // A class's first sample always gets a node, even if the outputs happen to be tied.
    if (n_nodes > 0) {
      // A class at its limit of nodes learns from every sample, without raising the vigilance.
      if (meets_match_criterion(label) || n_nodes >= params_.max_nodes_per_class)
        return update_nodes(row, label, 0);
      for (Index level = 0; level < levels; ++level) {
        forward_at_vigilance(level, row);
        if (meets_match_criterion(label))
          return update_nodes(row, label, squared_vigilances_[level]);
      }
    }
    const std::vector<float> uniform(shape_.size(), 1.f / static_cast<float>(shape_.bins));
    append_node(uniform.data(), label, 0);
    class_layer_.add_node();
    compute_matches(row, 1, Labels(node_indices_).last(1));
    forward_at_vigilance(levels - 1, row);
    update_nodes(row, label, squared_vigilances_.back());
  }

  // The match criterion: z_K* / z_K ≥ OC.
  bool meets_match_criterion(std::int32_t label) const {
    const float* z = response_.outputs.data();
    return z[label] >= params_.match_ratio * kernels().reduce_max(z, classes());
  }

  void forward_at_vigilance(Index level, Index row) {
    const Index levels = std::ssize(squared_vigilances_);
    const bool is_reallocated = denominators_.reserve(levels, nodes());
    for (Index node : is_reallocated ? node_indices_ : stale_denominators_.nodes) {
      kernels().tam.inhibit(inhibition(node), shape_.maps, squared_vigilances_.data(), levels,
                            denominators_.view(0, node));
    }
    stale_denominators_.clear();
    class_layer_.forward(matches_.view(row), denominators_.view(level), response_);
  }

  void update_nodes(Index row, std::int32_t label, float squared_vigilance) {
    const double alpha = params_.alpha, smoothing = params_.smoothing;
    const double total = response_.outputs[label];
    for (Index entry = 0; entry < response_.n_active; ++entry) {
      const Index node = response_.active_nodes[entry];
      float* p = class_layer_.class_weights(node);
      const double contribution = double{response_.activities[entry]} * p[label];
      if (!(contribution > params_.min_feedback * total)) continue;
      const double feedback = std::min(1.0, contribution / total);  // y*
      double& n = experience_[node];
      n += alpha * feedback * (1 - n);

      // Eq. 3, with (α − n) for the printed (α − 1), which makes the rate negative.
      const double rate = alpha * feedback * (1 - smoothing) / ((alpha - n) * smoothing + n);
      const auto weight_rate = static_cast<float>(std::min(1.0, rate));
      const auto inhibition_rate = static_cast<float>(params_.inhibition_rate * feedback);
      kernels().tam.update({layout_, sample(row), weights(node), inhibition(node), weight_rate,
                            inhibition_rate, squared_vigilance});
      const auto class_rate = static_cast<float>(alpha * feedback / (alpha + n));  // Eq. 4
      for (Index k = 0; k < classes(); ++k)
        p[k] += class_rate * (static_cast<float>(k == label) - p[k]);
      stale_matches_.insert(node);
      stale_denominators_.insert(node);
    }
  }

  MapShape shape_;
  Index lanes_ = kernels().lanes, padded_maps_ = round_up(shape_.maps, lanes_);
  Index packed_size_ = padded_maps_ * shape_.bins;
  MapLayout layout_{padded_maps_ / lanes_, shape_.bins};
  ClassLayer class_layer_;
  TamParams params_;
  Buffer<float> squared_vigilances_, weights_, inhibition_, block_;
  std::vector<double> experience_;
  std::vector<std::int32_t> initial_labels_;
  std::vector<std::int32_t> node_indices_;  // 0, 1, 2, …
  std::vector<Index> class_node_counts_ = std::vector<Index>(classes());
  ExtendedFloatMatrix matches_;       // The block's samples × nodes.
  ExtendedFloatMatrix denominators_;  // Vigilances × nodes; they do not depend on the sample.
  NodeSet stale_matches_, stale_denominators_;
  TamResponse response_;
};

}  // namespace ivnet
