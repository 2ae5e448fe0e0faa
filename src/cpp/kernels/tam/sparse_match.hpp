// Eq. 1's numerators for prediction, with nodes in the vector lanes.
//
// A node's weights sum to 1 in each map, so Σ_h f_h w_h = m + Σ_h (f_h − m) w_h, where m is the
// map's minimum. Only bins above m are multiplied. A uniform map gives every node the same factor,
// so it is skipped.
#pragma once

#include "kernels/tam/nodes.hpp"

namespace ivnet {
namespace {

// Eight factors of at least 2^-30 take a product from 2^120 to 2^-120, still a normal float.
constexpr float kMinFactor = 0x1p-30f;
constexpr int kHeadroomBits = 120;
constexpr int kFactorsPerRescale = 8;

IVNET_INLINE MapList get_map_entry(const SparseMatchArgs& args, Index entry, Index bins) {
  const Index vectors = (bins + kLanes - 1) / kLanes;
  return {args.scratch.maps + entry, args.scratch.masks + entry * vectors,
          args.scratch.excess + entry * vectors * kLanes};
}

// Writes a sample's map to `out`, and returns whether any bin exceeds the map's minimum.
IVNET_INLINE bool sparsify_map(const float* map, Index bins, Index sample, MapList out,
                               bool& valid) {
  Floats sums = load_first(map, bins), minima = load_first_or(map, bins, kInfinity);
  for (Index i = kLanes; i < bins; i += kLanes) {
    sums += load_first(map + i, bins - i);
    minima = min(minima, load_first_or(map + i, bins - i, kInfinity));
  }
  const float total = sum_lanes(sums);
  const float min_value = reduce(minima, [](auto a, auto b) { return min(a, b); });
  const float scale = total < __FLT_MIN__ ? 0 : 1 / total;
  valid &= (min_value >= 0) & (total <= __FLT_MAX__);
  unsigned combined_mask = 0;
  for (Index i = 0; i < bins; i += kLanes) {
    const Floats excess = (load_first_or(map + i, bins - i, min_value) - min_value) * scale;
    store(out.excess + i, excess);
    *out.masks = greater_mask(excess, Floats{});
    combined_mask |= *out.masks++;
  }
  *out.maps = {static_cast<std::int32_t>(sample), min_value * scale + kMinFactor};
  return combined_mask != 0;
}

template <int Vectors>
void multiply_by_map(MapList list, Index count, Index bins, const float* weights, float* products,
                     Index product_stride, const DuplicateLink* duplicates) {
  constexpr int kWidth = Vectors * kLanes;
  for (Index entry = 0; entry < count; ++entry) {
    const SparseMap map = list.maps[entry];
    Floats sums[Vectors];
    IVNET_UNROLL for (int v = 0; v < Vectors; ++v) sums[v] = splat(map.min_value);
    for (Index i = 0; i < bins; i += kLanes, list.excess += kLanes) {
      for (unsigned mask = *list.masks++; mask != 0; mask &= mask - 1) {
        const int lane = __builtin_ctz(mask);
        const float* row = weights + (i + lane) * kWidth;
        const Floats value = splat(list.excess[lane]);
        IVNET_UNROLL for (int v = 0; v < Vectors; ++v) sums[v] += value * load(row + v * kLanes);
      }
    }
    int sample = map.sample;
    do {
      float* product = products + sample * product_stride;
      IVNET_UNROLL for (int v = 0; v < Vectors; ++v) {
        store(product + v * kLanes, load(product + v * kLanes) * sums[v]);
      }
    } while ((sample = duplicates[sample].next));
  }
}

// Renormalizes the products, then moves kHeadroomBits from exponents to mantissas.
IVNET_INLINE void rescale_products(const SparseMatchArgs& args, Index first_node, bool is_first) {
  for (Index sample = 0; sample < args.n_samples; ++sample) {
    const Index first = sample * args.products.stride + first_node;
    for (Index i = first; i < first + args.panel_width; i += kLanes) {
      ExtendedProduct product{splat(1), Ints{}};
      if (!is_first) {
        product.exponents = load<Ints>(args.products.exponents + i);
        product.multiply(load(args.products.mantissas + i));
      }
      store(args.products.mantissas + i, product.mantissas * power_of_two(kHeadroomBits + Ints{}));
      store(args.products.exponents + i, product.exponents - kHeadroomBits);
    }
  }
}

bool match_sparse(const SparseMatchArgs& shared_args) {
  const SparseMatchArgs args = shared_args;
  Index counts[kMapsPerStep] = {};
  bool valid = true;
  const auto sparsify_all = [&](Index bins) IVNET_INLINED {
    for (Index sample = 0; sample < args.n_samples; ++sample) {
      const float* source = args.samples + sample * args.sample_stride;
      Index skipped = 0;
      for (Index map = 0; map < args.maps; ++map, source += bins) {
        const MapList next = get_map_entry(args, map * args.list_stride + counts[map], bins);
        const bool is_nonuniform = sparsify_map(source, bins, sample, next, valid);
        counts[map] +=
            is_nonuniform & !args.duplicates[map * args.list_stride + sample].is_duplicate;
        skipped += !is_nonuniform;
      }
      args.skipped[sample] += skipped;
    }
  };
  // Prediction usually has 16 bins, so that case is compiled with loops of a known length.
  args.bins == 16 ? sparsify_all(16) : sparsify_all(args.bins);

  for (Index panel = 0; panel < args.panels; ++panel) {
    for (Index map = 0; map < args.maps; ++map) {
      if (map % kFactorsPerRescale == 0)
        rescale_products(args, panel * args.panel_width, args.is_first && map == 0);
      with_constant<kMaxNodeVectors>(args.panel_width / kLanes, [&](auto vectors) {
        multiply_by_map<vectors.value>(
            get_map_entry(args, map * args.list_stride, args.bins), counts[map], args.bins,
            args.weights + (map * args.panels + panel) * args.bins * args.panel_width,
            args.products.mantissas + panel * args.panel_width, args.products.stride,
            args.duplicates + map * args.list_stride);
      });
    }
  }
  return valid;
}

}  // namespace
}  // namespace ivnet
