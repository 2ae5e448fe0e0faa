// Converts between NumPy arrays and the engine's records, which are structs of plain numbers.
#pragma once

#include <cstring>
#include <functional>

#include "bindings/base/arrays.hpp"
#include "engine/text/line_grid.hpp"

namespace ivnet::bindings {

// Views the last axis of `array` as the members of a Record.
template <class Record>
std::span<const Record> as_records(const Array<float>& array) {
  require(array.ndim() > 0 && array.shape(array.ndim() - 1) * sizeof(float) == sizeof(Record),
          "the last axis of an array has the wrong length");
  return {reinterpret_cast<const Record*>(array.data()), array.nbytes() / sizeof(Record)};
}

// Joins a vector of each item into an array of T with `width` columns.
template <class T, class Items, class GetVector>
Array<T> concatenate(const Items& items, GetVector get_vector, Index width) {
  const auto get_bytes = [&](const auto& item) {
    return std::as_bytes(std::span(std::invoke(get_vector, item)));
  };
  Index size = 0;
  for (const auto& item : items) size += get_bytes(item).size();
  Array<T> array({size / Index{sizeof(T)} / width, width});
  auto* out = reinterpret_cast<std::byte*>(array.mutable_data());
  for (const auto& item : items) out = std::ranges::copy(get_bytes(item), out).out;
  return array;
}

// The offset of each item's vector in their concatenation, followed by its length.
template <class Items, class GetVector>
Array<Index> compute_offsets(const Items& items, GetVector get_vector) {
  std::vector<Index> offsets{0};
  for (const auto& item : items)
    offsets.push_back(offsets.back() + std::ssize(std::invoke(get_vector, item)));
  return to_array(offsets);
}

inline LineSource to_source(int source) {
  require(source >= 0 && source <= static_cast<int>(LineSource::kForeground),
          "`source` must be 0, 1 or 2");
  return static_cast<LineSource>(source);
}

}  // namespace ivnet::bindings
