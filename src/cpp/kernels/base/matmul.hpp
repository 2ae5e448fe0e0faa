// The matrix product of inputs and weights, skipping inputs that are zero.
//
// A tile is kTileRows inputs. The kernel collects the indices at which any of them is non-zero, and
// loads only those weight rows. Neighboring C-cells tend to respond together, so the list stays
// short. A skipped term is an exact zero, so a result does not depend on the rest of its tile.
//
// `Sums` is Floats, or Ints for quantized weights and inputs.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

// The widest panel for which a tile's sums and one row of weights fit in the registers.
constexpr int kPanelVectors = kRegisters == 32 ? 6 : kLanes == 8 ? 3 : 2;
constexpr int kPanelWidth = kPanelVectors * kLanes;
// The hardware prefetcher cannot predict sparse weight rows, so they are prefetched this many
// entries ahead. An index list has kMaxLanes entries of padding.
constexpr int kPrefetchDistance = 12;

QuantizedRow quantize_row(const float* values, Index count, QuantizationRange range, void* out) {
  // Float magnitudes order like their bit patterns, and an integer maximum has lower latency.
  Ints max_abs{};
  for_each_vector(
      count, [&](Index, auto read) { max_abs = max(max_abs, (Ints)read(values) & INT32_MAX); });
  const float scale = max_lanes((Floats)max_abs) / range.max_level,
              inverse = scale > 1e-30f ? 1 / scale : 0;
  // Adding 1.5 * 2^23 rounds to the nearest integer and leaves it in the low mantissa bits.
  const float shift = 0x1.8p23f + range.zero_point;
  Floats sum{}, squares{};
  for_each_vector(count, [&](Index i, auto read) {
    const Floats shifted = read(values) * inverse + shift, level = shifted - shift;
    store(static_cast<char*>(out) + i, low_bytes((Ints)shifted));
    sum += level;
    squares += level * level;
  });
  return {scale, sum_lanes(sum), scale * scale * sum_lanes(squares)};
}

struct ActiveInputs {
  std::int32_t* inputs;
  std::int32_t* weights;  // Offsets within a panel.
  int count;

  IVNET_INLINE void advance() { inputs += count, weights += count; }
};

IVNET_INLINE void find_active_inputs(const float* const* rows, const Run* runs, int n_runs,
                                     ActiveInputs& active) {
  int count = 0;
  for (const Run* run_ptr = runs; run_ptr < runs + n_runs; ++run_ptr) {
    const Run run = *run_ptr;
    for_each_vector(run.length, [&](Index i, auto read) {
      Ints combined{};
      IVNET_UNROLL for (int row = 0; row < kTileRows; ++row) {
        combined |= (Ints)read(rows[row] + run.input);
      }
      const unsigned mask = nonzero_mask(combined);
      const Ints indices = set_bit_indices(mask) + static_cast<std::int32_t>(i);
      store(active.inputs + count, indices + run.input);
      store(active.weights + count, (indices + run.weight) * kPanelWidth);
      count += count_bits(mask);
    });
  }
  active.count = count;
}

template <class Sums, int Rows, int Vectors>
IVNET_INLINE void accumulate_tile(const float* const* rows, ActiveInputs active, const float* panel,
                                  Sums (&sums)[Rows][Vectors]) {
  const float* tile[Rows];
  IVNET_UNROLL for (int row = 0; row < Rows; ++row) tile[row] = rows[row];
  for (int entry = 0; entry < active.count; ++entry) {
    const float* weight_row = panel + active.weights[entry];
    // Without this, GCC keeps an offset for each vector, and runs out of registers.
    asm("" : "+r"(weight_row));
    const Index input = active.inputs[entry];
    if (std::is_same_v<Sums, Floats> && 2 * Vectors > kPanelVectors) {
      const float* prefetch_row = panel + active.weights[entry + kPrefetchDistance];
      IVNET_UNROLL for (int i = 0; i < Vectors * kLanes; i += kMaxLanes)
          __builtin_prefetch(prefetch_row + i);
    }
    Sums weights[Vectors];
    IVNET_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load<Sums>(weight_row + v * kLanes);
    IVNET_UNROLL for (int row = 0; row < Rows; ++row) {
      const Sums x = splat_word<Sums>(tile[row] + input);
      IVNET_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[row][v] = add_products(sums[row][v], x, weights[v]);
      }
    }
  }
}

// Calls body(panel's data, its first column, Constant<its vectors>) for one panel.
template <class Body>
IVNET_INLINE void with_panel(PanelView weights, Index panel, Body body) {
  const Index column = panel * kPanelWidth;
  with_constant<kPanelVectors>((weights.columns - column + kLanes - 1) / kLanes,
                               [&](auto vectors) IVNET_INLINED {
                                 body(weights.data + column * weights.dim, column, vectors);
                               });
}

// Every tile's products with the panel that starts at `column`.
template <class Sums, int Rows, int Vectors>
void multiply_panel(const MatmulArgs& shared_args, ActiveInputs active, const std::int32_t* counts,
                    Index column) {
  const MatmulArgs args = shared_args;  // A local copy, which stores cannot alias.
  constexpr bool kIsQuantized = std::is_same_v<Sums, Ints>;
  const Index out_column = column - args.first_panel * kPanelWidth;
  const float* const panel = args.weights.data + column * args.weights.dim;
  // Replaces a null `initial` or `offsets`.
  alignas(Floats) static constexpr float kZeros[kPanelWidth] = {};
  const float* initial = args.initial ? args.initial + out_column : kZeros;
  const float* offsets =
      args.offsets ? reinterpret_cast<const float*>(args.offsets + column) : kZeros;
  float* out = args.out + out_column;
  for (Index first = 0; first < args.n_rows; first += kTileRows) {
    Sums sums[Rows][Vectors];
    IVNET_UNROLL for (int row = 0; row < Rows; ++row) {
      IVNET_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[row][v] =
            load<Sums>((kIsQuantized ? offsets : initial + row * args.initial_stride) + v * kLanes);
      }
    }
    active.count = *counts++;
    accumulate_tile(args.rows + first, active, panel, sums);
    active.advance();
    IVNET_UNROLL for (int row = 0; row < Rows;
                      ++row, initial += args.initial_stride, out += args.out_stride) {
      const Floats row_scale = splat(kIsQuantized ? args.row_scales[first + row] : 1);
      IVNET_UNROLL for (int v = 0; v < Vectors; ++v) {
        Floats sum = to_floats(sums[row][v]);
        if (kIsQuantized)
          sum = sum * row_scale * load(args.weights.scales + column + v * kLanes) +
                load(initial + v * kLanes);
        store(out + v * kLanes, sum);
      }
    }
  }
}

void multiply_tiles(const MatmulArgs& args) {
  const Index n_tiles = (args.n_rows + kTileRows - 1) / kTileRows;
  Index capacity = n_tiles * kMaxLanes;
  for (int run = 0; run < args.n_runs; ++run) capacity += n_tiles * args.runs[run].length;
  std::int32_t* const counts = args.index_scratch + 2 * capacity;
  const ActiveInputs first{args.index_scratch, args.index_scratch + capacity, 0};
  ActiveInputs active = first;
  for (Index tile = 0; tile < n_tiles; ++tile, active.advance()) {
    find_active_inputs(args.rows + tile * kTileRows, args.runs, args.n_runs, active);
    counts[tile] = active.count;
  }
  for (Index panel = args.first_panel; panel < args.end_panel; ++panel) {
    with_panel(args.weights, panel, [&](const float*, Index column, auto vectors) {
      const auto select_kernel = [&]<class Sums>(Sums) {
        return args.n_rows == 1 ? multiply_panel<Sums, 1, vectors.value>
                                : multiply_panel<Sums, kTileRows, vectors.value>;
      };
      (args.weights.scales ? select_kernel(Ints{}) : select_kernel(Floats{}))(args, first, counts,
                                                                              column);
    });
  }
}

}  // namespace
}  // namespace ivnet
