// Matrix multiplication: weights packed for the kernel, and the tiling that keeps them in cache.
#pragma once

#include "engine/base/executor.hpp"

namespace ivnet {

// Maximum inner dimension of a product. It keeps offsets in a panel or an input within 32 bits.
inline constexpr Index kMaxDim = Index{1} << 24;

// Quantized weights have 8 bits and a scale for each column. Inputs have 7 bits and a scale for
// each row; they are non-negative for kInt8, and one bit is the sign for kInt8Signed.
enum class Precision { kFloat, kInt8, kInt8Signed };

// Quantized values in one 32-bit word.
inline constexpr int kWordBytes = 4;
// Maximum inner dimension of a quantized product, so that its sums fit in 32 bits.
inline constexpr Index kMaxQuantizedDim = Index{1} << 16;

constexpr QuantizationRange get_input_range(Precision precision) {
  return precision == Precision::kInt8Signed ? QuantizationRange{63, 64}
                                             : QuantizationRange{127, 0};
}

// A borrowed matrix in any layout, such as a transposed one.
struct StridedMatrix {
  StridedMatrix(const float* first, Index n_rows, Index n_columns, Index y_step, Index x_step)
      : data(first), rows(n_rows), columns(n_columns), row_stride(y_step), column_stride(x_step) {}
  StridedMatrix(Matrix<const float> matrix)
      : StridedMatrix(matrix.data, matrix.rows, matrix.columns, matrix.columns, 1) {}

  StridedMatrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  // Writes rows [top, bottom) of columns [left, right), `stride` apart.
  void copy_block(Index top, Index bottom, Index left, Index right, float* out, Index stride) const;
  // Pointers to rows [top, bottom), which are copied to `buffer` unless each is contiguous.
  std::vector<const float*> get_row_pointers(Index top, Index bottom, Buffer<float>& buffer) const;

  const float* data;
  Index rows, columns, row_stride, column_stride;
};

// A dim × columns matrix of weights, laid out as PanelView describes. Columns can be appended.
class PackedMatrix {
 public:
  explicit PackedMatrix(Index dim, Precision precision = Precision::kFloat);

  // Column j is the first `dim` values of row(j), multiplied elementwise by any `factors`.
  template <class Row>
  static PackedMatrix from_columns(Executor& executor, Index dim, Index columns, Row row,
                                   const float* factors = nullptr,
                                   Precision precision = Precision::kFloat) {
    PackedMatrix packed(executor, dim, columns, precision);
    executor.for_each(packed.panel_count(), [&](Index panel) {
      const Index first = panel * packed.width_, end = std::min(columns, first + packed.width_);
      std::vector<const float*> sources;
      for (Index column = first; column < end; ++column) sources.push_back(row(column));
      packed.pack_panel(panel, sources, factors);
    });
    return packed;
  }
  static PackedMatrix from_rows(Executor& executor, StridedMatrix matrix,
                                Precision precision = Precision::kFloat);

  Index dim() const { return dim_; }
  Index columns() const { return columns_; }
  Index width() const { return width_; }
  Index panel_count() const { return ceil_div(columns_, width_); }
  Precision precision() const { return precision_; }
  bool is_quantized() const { return precision_ != Precision::kFloat; }
  PanelView view() const {
    return {data_.data(), n_words_, columns_, is_quantized() ? scales_.data() : nullptr};
  }
  // Each column's correction for the inputs' zero point.
  const std::int32_t* offsets() const { return offsets_.data(); }
  // The squared norm of the column after quantization.
  float squared_norm(Index column) const { return squared_norms_[column]; }

  // New columns are zero.
  void resize(Index columns);
  // The column's words are width() apart.
  float* column(Index index) { return &data_[index / width_ * width_ * n_words_ + index % width_]; }

 private:
  // Zeroes a large matrix in parallel, because the first write to each page is slow.
  PackedMatrix(Executor& executor, Index dim, Index columns, Precision precision);

  void pack_panel(Index panel, std::span<const float* const> columns, const float* factors);
  void quantize_panel(Index panel, std::span<const float* const> columns, const float* factors);

  Precision precision_;
  Index dim_, n_words_, width_, columns_ = 0;
  Buffer<float> data_, scales_, squared_norms_;
  Buffer<std::int32_t> offsets_;
};

// Computes products on one thread, and reuses its scratch memory between them.
class MatmulWorkspace {
 public:
  // Sets the left operand for the following calls. Only the inputs in `runs` are used; if it is
  // empty, as it must be for quantized `weights`, whole rows are. `weights` must outlive the calls.
  MatmulWorkspace& load(std::span<const float* const> rows, const PackedMatrix& weights,
                        std::span<const Run> runs = {});

  // Returns the rows' products with columns [first, end), plus any `bias` (padded to kMaxLanes).
  // The result starts at column `first`, has stride() floats per row, and a later call reuses it.
  float* multiply(Index first, Index end, const float* bias = nullptr);
  Index stride() const { return stride_; }

  // The same for whole panels, written to `out`. Its rows and columns are padded to whole tiles.
  void multiply_into(Index first_panel, Index end_panel, const float* bias, float* out,
                     Index out_stride);

 private:
  const PackedMatrix* weights_ = nullptr;
  Index n_rows_ = 0, stride_ = 0;
  std::vector<const float*> rows_;
  std::vector<Run> runs_, block_runs_;
  Buffer<std::int32_t> index_scratch_;
  Buffer<float> quantized_, scales_, out_;
};

// A row stride that is an odd multiple of kMaxLanes. Powers of two would cause cache conflicts.
inline Index get_padded_stride(Index columns) { return round_up(columns, kMaxLanes) | kMaxLanes; }

std::vector<const float*> get_row_pointers(Matrix<const float> matrix);

// out = left · weights. Unlike a BLAS, it gives the same bits for any number of threads.
void multiply(Executor& executor, StridedMatrix left, const PackedMatrix& weights,
              Matrix<float> out);

}  // namespace ivnet
