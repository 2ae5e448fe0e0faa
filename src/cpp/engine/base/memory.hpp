// Owned buffers, borrowed matrices, and argument checks.
#pragma once

#include <new>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/api.hpp"

namespace ivnet {

// Limits on a layer, far above any real network; they keep offsets within 32 bits.
inline constexpr int kMaxLayerWidth = 512;
inline constexpr Index kMaxLayerCells = Index{1} << 26;

// Checks an argument. A failure reaches Python as a ValueError.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

constexpr Index ceil_div(Index count, Index step) { return (count + step - 1) / step; }
constexpr Index round_up(Index count, Index step) { return ceil_div(count, step) * step; }
// 1 / norm, or 0 for a zero vector, so that its similarities are zero.
inline float safe_reciprocal(float norm) { return norm > 1e-18f ? 1 / norm : 0; }

template <class T>
struct CacheLineAllocator {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{64};

  CacheLineAllocator() = default;
  template <class U>
  CacheLineAllocator(const CacheLineAllocator<U>&) {}
  bool operator==(const CacheLineAllocator&) const = default;

  T* allocate(std::size_t n) { return static_cast<T*>(::operator new(n * sizeof(T), kAlignment)); }
  void deallocate(T* data, std::size_t) { ::operator delete(data, kAlignment); }
  void construct(T* address) { ::new (static_cast<void*>(address)) T; }
};

// Aligned for vector loads. Buffer<T>(n) is uninitialized; Buffer<T>(n, 0) is zeroed.
template <class T>
using Buffer = std::vector<T, CacheLineAllocator<T>>;

// Returns scratch memory for `count` values. If the buffer must grow, it loses its contents.
template <class T>
T* ensure_capacity(Buffer<T>& buffer, Index count) {
  if (std::ssize(buffer) < count) buffer = Buffer<T>(count);
  return buffer.data();
}

// A borrowed, contiguous, row-major matrix.
template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0, columns = 0;

  T* operator[](Index row) const { return data + row * columns; }
  operator Matrix<const T>() const { return {data, rows, columns}; }
  std::span<T> values() const { return {data, data + rows * columns}; }
  Matrix slice(Index first, Index end) const { return {(*this)[first], end - first, columns}; }
};

// Copies `source` into `buffer`, and returns a view of the copy.
inline Matrix<float> copy_matrix(Matrix<const float> source, Buffer<float>& buffer) {
  buffer.assign(source.data, source[source.rows]);
  return {buffer.data(), source.rows, source.columns};
}

using Labels = std::span<const std::int32_t>;

}  // namespace ivnet
