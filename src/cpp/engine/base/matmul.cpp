#include "engine/base/matmul.hpp"

#include <cmath>
#include <cstring>

#include "engine/base/dispatch.hpp"

namespace ivnet {
namespace {

// Weight rows of a panel in one kernel call, so that they fit in the L2 cache.
constexpr std::int32_t kBlockDim = 768;
constexpr Index kRowsPerTask = 128;
constexpr Index kMaxPanelsPerTask = 8;
constexpr QuantizationRange kWeightRange{127, 0};

}  // namespace

void StridedMatrix::copy_block(Index top, Index bottom, Index left, Index right, float* out,
                               Index stride) const {
  // A transposed matrix is read in narrow bands, so that consecutive rows reuse the cache lines.
  const Index band = column_stride == 1 ? right - left : kMaxLanes;
  for (Index first = left; first < right; first += band) {
    const Index count = std::min(band, right - first);
    for (Index row = top; row < bottom; ++row) {
      const float* source = data + row * row_stride + first * column_stride;
      float* destination = out + (row - top) * stride + first - left;
      if (column_stride == 1) {
        std::copy_n(source, count, destination);
      } else {
        for (Index i = 0; i < count; ++i) destination[i] = source[i * column_stride];
      }
    }
  }
}

std::vector<const float*> StridedMatrix::get_row_pointers(Index top, Index bottom,
                                                          Buffer<float>& buffer) const {
  if (column_stride != 1)
    copy_block(top, bottom, 0, columns, ensure_capacity(buffer, (bottom - top) * columns), columns);
  std::vector<const float*> pointers;
  for (Index row = top; row < bottom; ++row)
    pointers.push_back(column_stride == 1 ? data + row * row_stride
                                          : &buffer[(row - top) * columns]);
  return pointers;
}

PackedMatrix::PackedMatrix(Index dim, Precision precision)
    : precision_(precision),
      dim_(dim),
      n_words_(is_quantized() ? ceil_div(dim, kWordBytes) : dim),
      width_(kernels().panel_width) {
  require(dim > 0 && dim <= kMaxDim, "a vector must have between 1 and 16,777,216 values");
  require(!is_quantized() || dim <= kMaxQuantizedDim,
          "a quantized vector must have at most 65,536 values");
}

PackedMatrix::PackedMatrix(Executor& executor, Index dim, Index columns, Precision precision)
    : PackedMatrix(dim, precision) {
  require(columns < INT32_MAX, "the number of vectors must fit in 32 bits");
  data_.resize(round_up(columns, width_) * n_words_);
  executor.for_each(ceil_div(columns, width_), [&](Index panel) {
    std::fill_n(column(panel * width_), width_ * n_words_, 0.f);
  });
  resize(columns);
}

PackedMatrix PackedMatrix::from_rows(Executor& executor, StridedMatrix matrix,
                                     Precision precision) {
  PackedMatrix packed(executor, matrix.rows, matrix.columns, precision);
  executor.for_each(packed.panel_count(), [&](Index panel) {
    const Index first = panel * packed.width_,
                end = std::min(first + packed.width_, matrix.columns);
    if (!packed.is_quantized())
      return matrix.copy_block(0, matrix.rows, first, end, packed.column(first), packed.width_);
    Buffer<float> columns;
    packed.quantize_panel(panel, matrix.transposed().get_row_pointers(first, end, columns),
                          nullptr);
  });
  return packed;
}

void PackedMatrix::resize(Index columns) {
  require(columns < INT32_MAX, "the number of vectors must fit in 32 bits");
  data_.resize(round_up(columns, width_) * n_words_, 0);
  const Index n_scales = is_quantized() ? round_up(columns, width_) : 0;
  for (auto* values : {&scales_, &squared_norms_}) values->resize(n_scales, 0);
  offsets_.resize(n_scales, 0);
  columns_ = columns;
}

void PackedMatrix::pack_panel(Index panel, std::span<const float* const> columns,
                              const float* factors) {
  float* out = column(panel * width_);
  if (is_quantized()) return quantize_panel(panel, columns, factors);
  for (Index row = 0; row < dim_; ++row, out += width_) {
    const float scale = factors ? factors[row] : 1;
    for (Index j = 0; j < std::ssize(columns); ++j) out[j] = scale * columns[j][row];
  }
}

void PackedMatrix::quantize_panel(Index panel, std::span<const float* const> columns,
                                  const float* factors) {
  Buffer<float> scaled(factors ? dim_ : 0), words(n_words_ + kMaxLanes);
  Index index = panel * width_;
  for (const float* values : columns) {
    if (factors) std::transform(values, values + dim_, factors, scaled.data(), std::multiplies());
    const QuantizedRow quantized =
        kernels().quantize_row(factors ? scaled.data() : values, dim_, kWeightRange, words.data());
    float* out = column(index);
    for (Index word = 0; word < n_words_; ++word)
      std::memcpy(out + word * width_, &words[word], kWordBytes);
    scales_[index] = quantized.scale;
    squared_norms_[index] = quantized.squared_norm;
    offsets_[index++] = std::isfinite(quantized.sum)
                            ? -get_input_range(precision_).zero_point * std::lround(quantized.sum)
                            : 0;
  }
}

MatmulWorkspace& MatmulWorkspace::load(std::span<const float* const> rows,
                                       const PackedMatrix& weights, std::span<const Run> runs) {
  weights_ = &weights;
  n_rows_ = std::ssize(rows);
  const Index words = weights.view().dim, padded = round_up(n_rows_, kTileRows);
  runs_.assign(runs.begin(), runs.end());
  if (runs.empty()) runs_.push_back({0, 0, static_cast<std::int32_t>(words)});
  rows_.assign(rows.begin(), rows.end());
  if (weights.is_quantized()) {
    const Index stride = round_up(words, kMaxLanes / kWordBytes);
    const QuantizationRange range = get_input_range(weights.precision());
    float* quantized_row = ensure_capacity(quantized_, n_rows_ * stride);
    scales_.assign(padded, 0);
    for (Index row = 0; row < n_rows_; ++row, quantized_row += stride) {
      scales_[row] = kernels().quantize_row(rows[row], weights.dim(), range, quantized_row).scale;
      rows_[row] = quantized_row;
    }
  }
  while (std::ssize(rows_) < padded) rows_.push_back(rows_.back());
  return *this;
}

float* MatmulWorkspace::multiply(Index first, Index end, const float* bias) {
  const Index width = weights_->width(), first_panel = first / width,
              end_panel = ceil_div(end, width);
  stride_ = get_padded_stride((end_panel - first_panel) * width);
  float* out = ensure_capacity(out_, std::ssize(rows_) * stride_);
  multiply_into(first_panel, end_panel, bias, out, stride_);
  return out + first % width;
}

void MatmulWorkspace::multiply_into(Index first_panel, Index end_panel, const float* bias,
                                    float* out, Index out_stride) {
  if (n_rows_ == 0) return;
  const Index n_tiles = std::ssize(rows_) / kTileRows;
  MatmulArgs args{
      .rows = rows_.data(),
      .n_rows = n_rows_,
      .runs = nullptr,
      .n_runs = 0,
      .weights = weights_->view(),
      .first_panel = first_panel,
      .end_panel = end_panel,
      .initial = bias ? bias + first_panel * weights_->width() : nullptr,
      .initial_stride = 0,
      .row_scales = scales_.data(),
      .offsets = weights_->precision() == Precision::kInt8Signed ? weights_->offsets() : nullptr,
      .out = out,
      .out_stride = out_stride,
      .index_scratch = ensure_capacity(index_scratch_, 2 * n_tiles * (kBlockDim + kMaxLanes + 1))};
  std::int32_t remaining = kBlockDim;
  const auto flush = [&] {
    args.runs = block_runs_.data();
    args.n_runs = static_cast<int>(block_runs_.size());
    kernels().multiply_tiles(args);
    args.initial = out;
    args.initial_stride = out_stride;
    args.offsets = nullptr;
    block_runs_.clear();
    remaining = kBlockDim;
  };
  for (Run run : runs_) {
    while (run.length > 0) {
      if (remaining == 0) flush();
      const std::int32_t length = std::min(run.length, remaining);
      block_runs_.push_back({run.input, run.weight, length});
      run = {run.input + length, run.weight + length, run.length - length};
      remaining -= length;
    }
  }
  flush();
}

std::vector<const float*> get_row_pointers(Matrix<const float> matrix) {
  std::vector<const float*> rows(matrix.rows);
  for (Index row = 0; row < matrix.rows; ++row) rows[row] = matrix[row];
  return rows;
}

void multiply(Executor& executor, StridedMatrix left, const PackedMatrix& weights,
              Matrix<float> out) {
  require(left.columns == weights.dim(), "the matrices' inner dimensions differ");
  const Index row_tasks = ceil_div(left.rows, kRowsPerTask);
  const Index task_panels =
      std::clamp<Index>(row_tasks * weights.panel_count() / executor.size(), 1, kMaxPanelsPerTask);
  const Index task_width = task_panels * weights.width(),
              column_tasks = ceil_div(weights.columns(), task_width);
  executor.for_each(
      row_tasks * column_tasks, [] { return std::pair<MatmulWorkspace, Buffer<float>>(); },
      [&](Index task, auto& scratch) {
        auto& [workspace, buffer] = scratch;
        const Index top = task / column_tasks * kRowsPerTask,
                    first = task % column_tasks * task_width;
        const Index end = std::min(first + task_width, weights.columns());
        const auto rows =
            left.get_row_pointers(top, std::min(top + kRowsPerTask, left.rows), buffer);
        const float* products = workspace.load(rows, weights).multiply(first, end);
        for (Index row = 0; row < std::ssize(rows); ++row) {
          std::copy_n(products + row * workspace.stride(), end - first, out[top + row] + first);
        }
      });
}

}  // namespace ivnet
