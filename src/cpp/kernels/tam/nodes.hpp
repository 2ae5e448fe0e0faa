// The TAM network's inner loops (Hayashi and Williamson, eqs. 1 to 5).
//
// Eq. 1 multiplies one factor for each map, and a few dozen of them underflow a float. So products
// keep their exponent in an integer, which needs no logarithm or exponential.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

// A node with about 2^-32 of the largest activity, or less, counts as inactive.
constexpr int kActivityRangeBits = 32;
// Samples, and nodes, in a square tile of matches. The tile's sums fit in the registers.
constexpr int kMatchTile = kRegisters == 32 ? 4 : 3;
constexpr int kMantissaBits = 23, kExponentBias = 127;

IVNET_INLINE Floats power_of_two(Ints exponents) {
  return (Floats)((exponents + kExponentBias) << kMantissaBits);
}

// A product in each lane. A factor of zero counts as 2^-127.
struct ExtendedProduct {
  Floats mantissas = splat(1);
  Ints exponents{};

  IVNET_INLINE void multiply(Floats factors) {
    const Ints bits = (Ints)(mantissas * factors);
    exponents += (bits >> kMantissaBits) - kExponentBias;
    mantissas = (Floats)((bits & ((1 << kMantissaBits) - 1)) | (Ints)splat(1));
  }
};

// exp(-x) for x ≥ 0.
IVNET_INLINE Floats exp_negative(Floats x) {
  constexpr float kLog2 = 0.69314718f;
  constexpr float kMaxArgument = 21;  // Beyond this, exp(-x) is flushed to 0.
  const Ints exponent = __builtin_convertvector(min(splat(kMaxArgument), x) / kLog2 + 0.5f, Ints);
  const Floats remainder = __builtin_convertvector(exponent, Floats) * kLog2 - x;
  Floats series = splat(1);
  IVNET_UNROLL for (int term = 6; term > 0; --term) series = 1 + series * remainder * (1.f / term);
  return x < kMaxArgument ? series * power_of_two(-exponent) : Floats{};
}

// Encodes each value in [0, 1] as a Gaussian over the bins. The maps do not yet sum to 1.
void encode_values(const float* values, Index count, Index bins, float* maps) {
  const Floats bin_centers = __builtin_convertvector(lane_indices(), Floats) + 0.5f;
  for (Index map = 0; map < count; ++map, maps += bins) {
    const float center = values[map] * static_cast<float>(bins);
    for (Index i = 0; i < bins; i += kLanes) {
      const Floats distance = (center - static_cast<float>(i)) - bin_centers;
      store_first(maps + i, exp_negative(0.5f * distance * distance), bins - i);
    }
  }
}

// Scales each map to sum to 1. A map of zeros becomes uniform.
bool normalize_maps(float* sample, MapLayout layout) {
  Ints invalid{};
  for (Index group = 0; group < layout.groups; ++group, sample += layout.bins * kLanes) {
    Floats totals{}, minima{};
    for (Index bin = 0; bin < layout.bins; ++bin) {
      totals += load(sample + bin * kLanes);
      minima = min(minima, load(sample + bin * kLanes));
    }
    invalid |= (minima < 0) | ~(totals <= __FLT_MAX__);
    const Ints empty = totals < __FLT_MIN__;
    const Floats scales = 1 / totals, uniform = splat(1.f / static_cast<float>(layout.bins));
    for (Index bin = 0; bin < layout.bins; ++bin) {
      store(sample + bin * kLanes, empty ? uniform : load(sample + bin * kLanes) * scales);
    }
  }
  return nonzero_mask(invalid) == 0;
}

// Multiplies each product's lanes together, sharing shuffles among the products. The result for
// product i ends in lane i % kLanes of product i / kLanes.
template <int Count, int Width = kLanes>
IVNET_INLINE void multiply_lanes(ExtendedProduct* products) {
  IVNET_UNROLL for (int i = 0; i < Count; i += 2) {
    const ExtendedProduct a = products[i], b = products[min(i + 1, Count - 1)];
    products[i / 2] = {
        deinterleave<0>(a.mantissas, b.mantissas) * deinterleave<1>(a.mantissas, b.mantissas),
        deinterleave<0>(a.exponents, b.exponents) + deinterleave<1>(a.exponents, b.exponents)};
  }
  if constexpr (Width > 2) multiply_lanes<(Count + 1) / 2, Width / 2>(products);
}

// All tile shapes do the same operations for a sample and a node, so results are bit-identical.
template <int Samples, int Nodes>
void match_tile(const MatchArgs& args, Index first_sample, const std::int32_t* nodes) {
  const Index group_size = args.layout.bins * kLanes, size = args.layout.groups * group_size;
  const float* samples = args.samples + first_sample * size;
  const float* weights[Nodes];
  IVNET_UNROLL for (int n = 0; n < Nodes; ++n) weights[n] = args.weights + nodes[n] * size;

  ExtendedProduct products[Samples * Nodes];
  for (Index group = 0; group < size; group += group_size) {
    Floats sums[Samples][Nodes] = {};
    for (Index i = group; i < group + group_size; i += kLanes) {
      IVNET_UNROLL for (int s = 0; s < Samples; ++s) {
        const Floats f = load(samples + s * size + i);
        IVNET_UNROLL for (int n = 0; n < Nodes; ++n) sums[s][n] += f * load(weights[n] + i);
      }
    }
    IVNET_UNROLL for (int s = 0; s < Samples; ++s) {
      IVNET_UNROLL for (int n = 0; n < Nodes; ++n) products[s * Nodes + n].multiply(sums[s][n]);
    }
  }
  multiply_lanes<Samples * Nodes>(products);
  IVNET_UNROLL for (int pair = 0; pair < Samples * Nodes; ++pair) {
    const Index i = (first_sample + pair / Nodes) * args.out.stride + nodes[pair % Nodes];
    args.out.mantissas[i] = products[pair / kLanes].mantissas[pair % kLanes];
    args.out.exponents[i] = products[pair / kLanes].exponents[pair % kLanes];
  }
}

// Eq. 1's numerators: Π_i Σ_h f_ih w_jih for each sample and listed node.
void match_nodes(const MatchArgs& args) {
  for (Index node = 0; node < args.n_nodes; node += kMatchTile) {
    with_constant<kMatchTile>(args.n_nodes - node, [&](auto nodes) {
      Index sample = 0;
      for (; sample + kMatchTile <= args.n_samples; sample += kMatchTile) {
        match_tile<kMatchTile, nodes.value>(args, sample, args.nodes + node);
      }
      for (; sample < args.n_samples; ++sample) {
        match_tile<1, nodes.value>(args, sample, args.nodes + node);
      }
    });
  }
}

// Eq. 1's denominator Π_i (1 + ρ² b_ji) for one node, at each ρ.
void inhibit_node(const float* inhibition, Index maps, const float* squared_vigilances, Index count,
                  ExtendedFloats out) {
  for (Index i = 0; i < count; i += kLanes) {
    const Floats squared = load_first(squared_vigilances + i, count - i);
    const auto factor = [&](Index map) { return 1 + squared * inhibition[map]; };
    ExtendedProduct product;
    Index map = 0;
    // Four factors cannot overflow, because the engine keeps ρ² b below 2^30.
    for (; map + 4 <= maps; map += 4) {
      product.multiply((factor(map) * factor(map + 1)) * (factor(map + 2) * factor(map + 3)));
    }
    for (; map < maps; ++map) product.multiply(factor(map));
    for (int lane = 0; lane < min<Index>(kLanes, count - i); ++lane) {
      out.mantissas[(i + lane) * out.stride] = product.mantissas[lane];
      out.exponents[(i + lane) * out.stride] = product.exponents[lane];
    }
  }
}

// Eq. 1's y_j, all scaled by the power of two that brings the largest into [1, 2).
int activate_nodes(ExtendedFloats matches, ExtendedFloats inhibition, Index count, float* out) {
  constexpr std::int32_t kNoNodeExponent = -(1 << 30);
  const auto get_activity = [&](Index i) {
    ExtendedProduct y{load(matches.mantissas + i), load<Ints>(matches.exponents + i)};
    const Ints is_node = lane_indices() < static_cast<std::int32_t>(count - i);
    y.exponents &= is_node;
    if (inhibition.mantissas) {
      y.mantissas /= load(inhibition.mantissas + i);
      y.exponents -= load<Ints>(inhibition.exponents + i) & is_node;
    }
    y.multiply(splat(1));
    y.exponents = is_node ? y.exponents : kNoNodeExponent + Ints{};
    return y;
  };
  Ints max_exponents = kNoNodeExponent + Ints{};
  for (Index i = 0; i < count; i += kLanes)
    max_exponents = max(max_exponents, get_activity(i).exponents);
  std::int32_t max_exponent = kNoNodeExponent;
  for (int lane = 0; lane < kLanes; ++lane) max_exponent = max(max_exponent, max_exponents[lane]);
  for (Index i = 0; i < count; i += kLanes) {
    const ExtendedProduct y = get_activity(i);
    const Ints shifts = max(y.exponents - max_exponent, -kActivityRangeBits + Ints{});
    store(out + i, shifts > -kActivityRangeBits ? y.mantissas * power_of_two(shifts) : Floats{});
  }
  return max_exponent;
}

// Eq. 2: z_k = Σ_j y_j p_jk over the listed nodes.
void count_votes(const std::int32_t* nodes, const float* activities, Index count,
                 const float* class_weights, Index width, float* out) {
  for (Index i = 0; i < width; i += 2 * kLanes) {
    with_constant<2>((width - i) / kLanes, [&](auto vectors) IVNET_INLINED {
      Floats sums[4][vectors.value] = {};
      const auto add = [&](Index entry, int chain) IVNET_INLINED {
        IVNET_UNROLL for (int v = 0; v < vectors.value; ++v) sums[chain][v] +=
            activities[entry] * load(class_weights + nodes[entry] * width + i + v * kLanes);
      };
      Index entry = 0;
      for (; entry + 4 <= count; entry += 4) {
        IVNET_UNROLL for (int chain = 0; chain < 4; ++chain) add(entry + chain, chain);
      }
      for (; entry < count; ++entry) add(entry, 0);
      IVNET_UNROLL for (int v = 0; v < vectors.value; ++v)
          store(out + i + v * kLanes, (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]));
    });
  }
}

// Eqs. 3 and 5 for one node. x_ji is computed from the weights before the update.
void update_node(const NodeUpdate& args) {
  const NodeUpdate node = args;  // A local copy, which stores cannot alias.
  Index i = 0;
  for (Index group = 0; group < node.layout.groups; ++group) {
    Floats match{};
    for (Index bin = 0; bin < node.layout.bins; ++bin, i += kLanes) {
      const Floats f = load(node.sample + i), w = load(node.weights + i);
      match += f * w;
      store(node.weights + i, w + node.weight_rate * (f - w));
    }
    const Floats b = load(node.inhibition + group * kLanes);
    const Floats x = match / (1 + node.squared_vigilance * b);
    store(node.inhibition + group * kLanes, b + node.inhibition_rate * (x - b));
  }
}

}  // namespace
}  // namespace ivnet
