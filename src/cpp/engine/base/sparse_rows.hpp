// Compact storage for rows that are mostly zeros, such as responses cached between epochs.
#pragma once

#include "engine/base/dispatch.hpp"
#include "engine/base/executor.hpp"

namespace ivnet {

class SparseRows {
 public:
  explicit SparseRows(Index width) : width_(width) {
    require(width > 0 && width < INT32_MAX, "the row width must be positive and fit in 32 bits");
  }

  Index width() const { return width_; }
  Index size() const { return std::ssize(rows_); }

  void append(Executor& executor, Matrix<const float> rows) {
    require(rows.columns == width_, "the rows' length differs from `width`");
    std::vector<Row> new_rows(rows.rows);
    executor.for_each(rows.rows, [&](Index i) { new_rows[i] = compress_row(rows[i]); });
    std::ranges::move(new_rows, std::back_inserter(rows_));
  }

  void expand(Executor& executor, std::span<const Index> indices, Matrix<float> out) const {
    for (Index index : indices)
      require(index >= 0 && index < size(), "a row index is out of range");
    executor.for_each(std::ssize(indices), [&](Index i) {
      const auto& [gaps, values] = rows_[indices[i]];
      std::fill(out[i], out[i + 1], 0.f);
      float* destination = out[i];
      for (Index entry = 0; entry < std::ssize(gaps); ++entry)
        *(destination += gaps[entry]) = values[entry];
    });
  }

 private:
  // Each non-zero value and its distance from the previous one. Stored zeros split longer gaps.
  struct Row {
    std::vector<std::uint16_t> gaps;
    std::vector<float> values;
  };

  Row compress_row(const float* dense) const {
    Buffer<std::int32_t> columns(width_ + kMaxLanes);
    Buffer<float> values(width_ + kMaxLanes);
    const Index count = kernels().select_nonzero(dense, width_, columns.data(), values.data());
    Row row;
    row.gaps.reserve(count);
    row.values.reserve(count);
    for (Index entry = 0, last = 0; entry < count;) {
      const Index gap = std::min<Index>(columns[entry] - last, UINT16_MAX);
      last += gap;
      row.gaps.push_back(static_cast<std::uint16_t>(gap));
      row.values.push_back(last == columns[entry] ? values[entry++] : 0);
    }
    return row;
  }

  Index width_;
  std::vector<Row> rows_;
};

}  // namespace ivnet
