// The interface between the engine and the kernels. Each instruction set compiles table.cpp once.
// Only plain data crosses this boundary, so no vector type or library code can leave that file.
#pragma once

#include <cstdint>

namespace ivnet {

using Index = std::int64_t;

inline constexpr float kInfinity = __builtin_inff();
// Floats in the widest vector (AVX-512). Rows that receive whole vectors are padded to this.
inline constexpr int kMaxLanes = 16;
// Input rows in one tile of a product. They share each weight that is loaded.
inline constexpr int kTileRows = 4;
// Inputs that the subset search scores at once, one in each vector lane.
inline constexpr int kSearchRows = 64;
// Maximum number of references that span one affine hull.
inline constexpr int kMaxOrder = 256;

// `length` consecutive inputs from offset `input`, multiplied by the weight rows from `weight`.
struct Run {
  std::int32_t input, weight, length;
};

// A dim × columns matrix, split into panels of Kernels::panel_width columns. Each panel is
// contiguous and row-major.
//
// If the matrix is quantized, each 32-bit word holds four int8 weights of one column, and each
// input word four values in [0, 127]. `dim` and runs then count words.
struct PanelView {
  const float* data;
  Index dim, columns;
  const float* scales;  // Quantization scale of each column; null for float weights.
};

// Maps a row's maximum magnitude to `max_level`, and 0 to `zero_point`.
struct QuantizationRange {
  int max_level, zero_point;
};

struct QuantizedRow {
  float scale;  // The value of one quantization level.
  float sum;    // In quantization levels.
  float squared_norm;
};

struct MatmulArgs {
  const float* const* rows;  // Padded to whole tiles.
  Index n_rows;
  const Run* runs;
  int n_runs;
  PanelView weights;
  Index first_panel, end_panel;
  const float* initial;  // Initial values of the sums, laid out like `out`; null for zeros.
  Index initial_stride;
  const float* row_scales;      // Quantization scale of each input row.
  const std::int32_t* offsets;  // Null, or each column's zero-point correction.
  float* out;                   // Column 0 is the first column of `first_panel`.
  Index out_stride;
  std::int32_t* index_scratch;  // Scratch: 2 * tiles * (total run length + kMaxLanes + 1).
};

struct SparseVector {
  const std::int32_t* indices;
  const float* values;
  Index count;
};

// Matches frames with one block of quantized prototypes. Every product must fit in 16 bits.
struct PrototypeArgs {
  const std::int32_t* inputs;  // Each frame's words. The frames are padded to whole tiles.
  const float* input_scales;
  Index n_frames, n_words;
  Index first_word, end_word;   // Every weight outside this range is zero.
  const std::int32_t* weights;  // Whole panels, as in a PanelView.
  const std::int32_t* offsets;  // Each cell's zero-point correction.
  const float* thresholds;
  Index n_cells;
  float* out;  // frames × cells: the product times the input's scale, less the threshold.
};

inline constexpr float kAdamMeanDecay = 0.9f;
inline constexpr float kAdamVarianceDecay = 0.99f;

struct AdamArgs {
  float *weights, *gradients, *means, *variances;
  Index count;  // A multiple of the lanes.
  float rate, epsilon;
};

// A destination with one plane for each filter. `data` is the first plane's first pixel.
struct PlanarOutput {
  float* data;
  int height, width;
  Index row_stride, plane_stride;
};

// kPositive writes max(sum, 0). kBothSigns also writes max(-sum, 0), to as many further planes.
enum class Rectification { kNone, kPositive, kBothSigns };

struct FilterArgs {
  const float* in;  // Zero-padded; readable for kMaxLanes beyond its last pixel.
  Index in_stride;
  const std::int32_t* tap_offsets;
  const float* weights;  // planes × taps
  int planes, taps;
  Rectification rectification;
  PlanarOutput out;
};

// The outputs of an S layer, as a list of the vectors in which at least one cell responds.
struct Activations {
  float* values;  // count × lanes
  std::int32_t* cells;
  std::int32_t* first_planes;
  Index count;
};

struct SCellArgs {
  const float* in;  // The first cell's window. The plane is the last axis.
  Index in_row_stride, in_cell_stride;
  const Run* runs;
  int n_runs;
  PanelView weights;
  const float* plane_scales;
  const float* v;  // Outputs of the V-cells, indexed like the cells; 0 beyond the plane's edge.
  int width;       // Even; cell (y, x) has the index y * width + x.
  int first_row, end_row;
  float threshold, in_scale;  // `in_scale` is the quantization scale of `in`.
  bool divisive;
  std::int32_t* index_scratch;  // Scratch, as for a product of one tile.
};

// Where a layer writes its outputs (plane last) and each position's sum of squares over planes.
struct LayerOutput {
  float *cells, *energy;
  Index row_stride, energy_stride;
};

// A connection from an S-cell to the C-cell whose sum is at `offset` from the S-cell's `origin`.
struct Tap {
  std::int32_t offset;
  float weight;
};

// An S-cell's base offset in a plane of C-cell sums, and the index of its first Tap.
struct FanOut {
  std::int32_t origin, first_tap;
};

// C-cells in one register tile of a dense stage. 5 divides the last layer's width.
inline constexpr int kGatheredCells = 5;
inline constexpr int kMaxDenseStride = 4;

struct CCellArgs {
  int planes, rows, width;
  int window, padding, stride, row_stride;  // In cells of the S layer.
  bool sqrt_activation;                     // Otherwise, the activation is ψ.
  // Zeroed scratch: for each vector of planes, sums_area vectors in rows of sums_width.
  float* sums;
  Index sums_area;
  int sums_width, margin;
  // For a sparse stage: a FanOut for each S-cell.
  const FanOut* fan_outs;
  const Tap* taps;
  int taps_per_cell;
  // For a dense stage: the connections, whose rows are zero-padded to a multiple of 2 * stride.
  const float* a;
  int a_stride;
  float* ring;  // Zeroed scratch: for each vector of planes, ring_rows × ring_width vectors.
  Index ring_rows, ring_width;  // `ring_rows` is a power of two greater than `window`.
  LayerOutput out;
};

// `Size` references of one class, and the inverse Cholesky factor of their Gram matrix. The
// factor's first row is always (1), so it is not stored.
template <int Size>
struct Subset {
  std::int32_t members[Size];
  float factor[Size * (Size + 1) / 2 - 1];
};

template <int Size>
struct SubsetKernels {
  // Updates max_scores[row], a squared similarity. `similarities` is members × kSearchRows.
  void (*search)(const Subset<Size>*, Index count, const float* similarities, bool extrapolate,
                 float* max_scores);
  // Writes each subset's squared similarity to one input, or 0 if the subset is not eligible.
  void (*score_each)(const Subset<Size>*, Index count, const float* similarities, bool extrapolate,
                     float* scores);
};

struct Hull {
  const float* x;
  const float* const* references;
  int count;
  float* weights;  // Output: `count` weights that sum to 1.
  float distance;  // Output.
};

struct HullArgs {
  Hull* hulls;
  Index count, dim;
  float ridge;
  // Aligned scratch. For up to n references: (n + 4) * (padded dim + 2 * (n + 4) * kMaxLanes).
  float* scratch;
};

// Maps a grid point (u, v) to the pixel (xu * u + xv * v + x, yu * u + yv * v + y).
struct Affine {
  float xu, xv, x, yu, yv, y;
};

struct WarpArgs {
  const float* image;
  int height, width;
  Affine map;
  const float *u, *v;
  int rows, columns;  // Of the grid.
  float* out;
};

// Indices of the most similar reference in a sample's own class, and in any other class.
struct BestMatches {
  Index own, competitor;  // -1 where there is none.
};

struct PoolArgs {
  PlanarOutput contours;  // Rows are zero-padded to a multiple of kMaxLanes.
  int orientations, grid;
  float scale;
  // Each pixel's weight in each cell, as pixels × the grid padded to whole vectors.
  const float *row_weights, *column_weights;
  float* scratch;  // orientations × grid × (contours.row_stride + padded grid)
  float* out;      // grid × grid × orientations
};

// Positive numbers as mantissa * 2^exponent. A product over many maps would underflow a float.
struct ExtendedFloats {
  float* mantissas;
  std::int32_t* exponents;
  Index stride;  // Between the rows of a matrix.
};

// While it learns, the TAM network keeps a sample's maps, and a node's weights, as groups × bins ×
// lanes, with one map in each lane.
struct MapLayout {
  Index groups, bins;
};

struct MatchArgs {
  MapLayout layout;
  const float* samples;
  Index n_samples;
  const float* weights;
  const std::int32_t* nodes;
  Index n_nodes;
  ExtendedFloats out;  // samples × all nodes
};

// Maps in one call of match_sparse, which bounds its scratch memory.
inline constexpr int kMapsPerStep = 64;
// Vectors of nodes in one panel, whose sums must stay in registers.
inline constexpr int kMaxNodeVectors = 10;

// Links the samples with equal values in one tabular column, so that its factor is computed once.
struct DuplicateLink {
  bool is_duplicate;  // An earlier sample has this value.
  std::int16_t next;  // The next sample that has it, or 0.
};

struct SparseMap {
  std::int32_t sample;
  float min_value;
};

// Each map has whole vectors of `excess` over its minimum, and a mask of each vector's non-zeros.
struct MapList {
  SparseMap* maps;
  unsigned* masks;
  float* excess;
};

// Multiplies the nodes' products by the factors of up to kMapsPerStep maps.
struct SparseMatchArgs {
  const float* samples;  // Each is maps × bins, at any scale.
  Index n_samples, sample_stride, maps, bins;
  const float* weights;       // maps × panels × bins × panel_width
  Index panels, panel_width;  // A panel is at most kMaxNodeVectors vectors of nodes.
  bool is_first;              // These are the first maps, so the products start from 1.
  ExtendedFloats products;    // samples × nodes
  Index* skipped;     // Count of each sample's uniform maps, whose factors 1 / bins are omitted.
  Index list_stride;  // At least n_samples.
  const DuplicateLink* duplicates;  // maps × list_stride
  MapList scratch;                  // maps × list_stride entries
};

struct NodeUpdate {
  MapLayout layout;
  const float* sample;
  float *weights, *inhibition;
  float weight_rate, inhibition_rate, squared_vigilance;
};

struct TamKernels {
  void (*encode)(const float* values, Index count, Index bins, float* maps);
  // `normalize` and `match_sparse` return false if a map has a negative value or no finite sum.
  bool (*normalize)(float* sample, MapLayout);
  bool (*match_sparse)(const SparseMatchArgs&);
  void (*match)(const MatchArgs&);
  // Writes the first column of `out`, which has a row for each vigilance.
  void (*inhibit)(const float* inhibition, Index maps, const float* squared_vigilances, Index count,
                  ExtendedFloats out);
  // `inhibition` may hold null pointers. `out` and both inputs are padded to kMaxLanes.
  // Returns the power of two by which `out` was divided.
  int (*activate)(ExtendedFloats matches, ExtendedFloats inhibition, Index count, float* out);
  // `width` is a multiple of the lanes.
  void (*count_votes)(const std::int32_t* nodes, const float* activities, Index count,
                      const float* class_weights, Index width, float* out);
  void (*update)(const NodeUpdate&);
};

struct Kernels {
  const char* name;
  int lanes, panel_width;

  void (*multiply_tiles)(const MatmulArgs&);
  // `out` holds `count` bytes, padded to kMaxLanes.
  QuantizedRow (*quantize_row)(const float* values, Index count, QuantizationRange, void* out);
  void (*apply_filters)(const FilterArgs&);
  void (*compute_v_cells)(float* energies, Index count, float threshold);
  void (*compute_s_cells)(const SCellArgs&, Activations&);
  void (*compute_sparse_stage)(const SCellArgs&, const CCellArgs&, Activations&);
  // For subtractive inhibition. S-cell outputs are stored only if `trace` is not null.
  void (*compute_dense_stage)(const SCellArgs&, const CCellArgs&, Activations* trace);
  void (*warp_image)(const WarpArgs&);
  void (*dilate_rows)(float* values, Index rows, Index columns, Index shift);
  SubsetKernels<2> lines;
  SubsetKernels<3> planes;
  void (*solve_hulls)(const HullArgs&);
  void (*pool_contours)(const PoolArgs&);
  TamKernels tam;
  void (*match_prototypes)(const PrototypeArgs&);
  // out += x · matrix, and matrix += x ⊗ y. The matrix's `width` is a multiple of the lanes.
  void (*add_weighted_rows)(SparseVector x, const float* matrix, Index width, float* out);
  void (*add_outer_product)(SparseVector x, const float* y, Index width, float* matrix);
  void (*apply_adam_step)(const AdamArgs&);

  float (*dot)(const float* a, const float* b, Index count);
  float (*weighted_dot)(const float* a, const float* b, const float* weights, Index count);
  float (*squared_distance)(const float* a, const float* b, Index count);
  float (*reduce_max)(const float* values, Index count);
  BestMatches (*find_best_matches)(const float* values, const std::int32_t* labels, Index count,
                                   std::int32_t label);
  // Writes the ascending indices of the `k` largest values and of all within `tolerance` of them,
  // and possibly a few more. Returns their count. `out` holds count + kMaxLanes.
  Index (*select_top_k)(const float* values, Index count, int k, float tolerance,
                        std::int32_t* out);
  // The same for the values above `bound`.
  Index (*select_above)(const float* values, Index count, float bound, std::int32_t* out);
  // Writes the indices of the `k` largest values in descending order of value. The sort is stable.
  void (*argsort_top_k)(const float* values, Index count, int k, std::int32_t* out);
  // Writes the non-zeros' indices and values, in order. Both outputs hold count + kMaxLanes.
  Index (*select_nonzero)(const float* values, Index count, std::int32_t* indices, float* nonzeros);
  // The same for the positive values.
  Index (*select_positive)(const float* values, Index count, std::int32_t* indices, float* out);
};

}  // namespace ivnet
