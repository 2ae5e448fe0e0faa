// One step of a dilation.
#pragma once

#include "kernels/base/simd.hpp"

namespace ivnet {
namespace {

// Replaces row[i] by the maximum of row[i - shift], row[i] and row[i + shift]. Both passes read
// each value before they overwrite it.
void dilate_rows(float* values, Index rows, Index columns, Index shift) {
  const Index count = columns - shift;
  for (float* row = values; row < values + rows * columns; row += columns) {
    for_each_vector(count, [&](Index i, auto read) {
      store_first(row + i, max(read(row), read(row + shift)), count - i);
    });
  }
  for (float* row = values; row < values + rows * columns; row += columns) {
    Index end = count;
    for (; end >= kLanes; end -= kLanes) {
      float* source = row + end - kLanes;
      store(source + shift, max(load(source + shift), load(source)));
    }
    if (end > 0)
      store_first(row + shift, max(load_first(row + shift, end), load_first(row, end)), end);
  }
}

}  // namespace
}  // namespace ivnet
