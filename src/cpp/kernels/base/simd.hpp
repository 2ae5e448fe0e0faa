// Vector types as wide as the instruction set being compiled. All intrinsics live in this file.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/api.hpp"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define IVNET_INLINED __attribute__((always_inline))
#define IVNET_INLINE inline IVNET_INLINED
// Register tiles are arrays; they stay in registers only if every loop over them is unrolled.
#define IVNET_UNROLL _Pragma("GCC unroll 16")

namespace ivnet {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));

template <class T>
IVNET_INLINE T min(T a, T b) {
  return b < a ? b : a;
}

// Ignores a NaN in `b`.
template <class T>
IVNET_INLINE T max(T a, T b) {
  return b > a ? b : a;
}

#if defined(__AVX512F__)
// GCC would compare and blend.
IVNET_INLINE Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(0xffff, b, a); }
#elif defined(__AVX2__)
IVNET_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(b, a); }
#endif

IVNET_INLINE Floats splat(float value) { return value - Floats{}; }

IVNET_INLINE Ints lane_indices() {
  Ints indices{};
  IVNET_UNROLL for (int lane = 0; lane < kLanes; ++lane) indices[lane] = lane;
  return indices;
}

template <class Vector = Floats, class T>
IVNET_INLINE Vector load(const T* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector, class T>
IVNET_INLINE void store(T* destination, Vector vector) {
  __builtin_memcpy(destination, &vector, sizeof vector);
}

// Reads min(count, kLanes) values; the other lanes are zero.
IVNET_INLINE Floats load_first(const float* source, Index count) {
  const int lanes = static_cast<int>(min<Index>(count, kLanes));
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << lanes) - 1), source);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(source, (__m256i)(lane_indices() < lanes));
#else
  if (lanes == kLanes) return load(source);
  return Floats{source[0], lanes > 1 ? source[1] : 0, lanes > 2 ? source[2] : 0, 0};
#endif
}

IVNET_INLINE Floats load_first_or(const float* source, Index count, float fill) {
  const int lanes = static_cast<int>(min<Index>(count, kLanes));
  return lane_indices() < lanes ? load_first(source, count) : splat(fill);
}

IVNET_INLINE void store_first(float* destination, Floats vector, Index count) {
  if (count >= kLanes) return store(destination, vector);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(destination, static_cast<__mmask16>((1u << count) - 1), vector);
#else
  for (int lane = 0; lane < count; ++lane) destination[lane] = vector[lane];
#endif
}

// Calls body(i, read) for each vector of `count` values. read(row) loads the vector at row + i.
template <class Body>
IVNET_INLINE void for_each_vector(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    body(i, [i](const float* row) { return load(row + i); });
  }
  if (i < count) body(i, [=](const float* row) { return load_first(row + i, count - i); });
}

// Bit i is set where a[i] > b[i].
IVNET_INLINE unsigned greater_mask(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((Floats)(a > b));
#elif defined(__SSE2__)
  return _mm_movemask_ps((Floats)(a > b));
#else
  const Ints mask = (a > b) & Ints{1, 2, 4, 8};
  return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

IVNET_INLINE unsigned nonzero_mask(Ints vector) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)vector, (__m512i)vector);
#else
  return greater_mask((Floats)((vector != 0) & (Ints)splat(1)), Floats{});
#endif
}

IVNET_INLINE Floats sqrt(Floats vector) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, vector);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(vector);
#elif defined(__SSE2__)
  return _mm_sqrt_ps(vector);
#else
  return vsqrtq_f32(vector);
#endif
}

IVNET_INLINE Floats to_floats(Floats vector) { return vector; }
IVNET_INLINE Floats to_floats(Ints vector) { return __builtin_convertvector(vector, Floats); }

// Broadcasts the 32-bit word at `source` to every lane.
template <class Vector>
IVNET_INLINE Vector splat_word(const float* source) {
  return (Vector)(load<std::int32_t>(source) + Ints{});
}

IVNET_INLINE Floats add_products(Floats sums, Floats inputs, Floats weights) {
  return sums + inputs * weights;
}

// Adds to each lane the products of its four bytes. Inputs are below 128, so that a pair of
// products fits in 16 bits, and every instruction set gets the exact sum.
IVNET_INLINE Ints add_products(Ints sums, Ints inputs, Ints weights) {
#if defined(__AVX512F__)
  // With the intrinsic, GCC copies each sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
  return sums;
#elif defined(__AVX2__)
  // With the intrinsics, GCC runs out of registers and keeps some of the sums on the stack.
  static constexpr Ints kOnes = Ints{} + 0x10001;
  Ints pairs;
  asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
      : "+x"(sums), "=&x"(pairs)
      : "x"(inputs), "xm"(weights), "m"(kOnes));
  return sums;
#elif defined(__SSE2__)
  const __m128i x = (__m128i)inputs, w = (__m128i)weights;
  const __m128i even = _mm_srai_epi16(_mm_slli_epi16(w, 8), 8), odd = _mm_srai_epi16(w, 8);
  return sums + (Ints)_mm_madd_epi16(x & _mm_set1_epi16(255), even) +
         (Ints)_mm_madd_epi16(_mm_srli_epi16(x, 8), odd);
#elif defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sums, (int8x16_t)inputs, (int8x16_t)weights);
#else
  const int8x16_t x = (int8x16_t)inputs, w = (int8x16_t)weights;
  return vpadalq_s16(sums,
                     vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w)), vmull_high_s8(x, w)));
#endif
}

// Like add_products, for a sum that is known to fit in 16 bits. AVX2 then keeps two wrapping 16-bit
// sums in each lane, which halves its multiplications. widen_sums gives the exact result.
IVNET_INLINE Ints add_narrow_products(Ints sums, Ints inputs, Ints weights) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // With the intrinsics, GCC runs out of registers and keeps the sums on the stack.
  Ints pairs;
  asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
      : "+x"(sums), "=&x"(pairs)
      : "x"(inputs), "xm"(weights));
  return sums;
#else
  return add_products(sums, inputs, weights);
#endif
}

IVNET_INLINE Ints widen_sums(Ints sums, Ints offsets) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i total = _mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
  return (Ints)_mm256_slli_epi32((__m256i)((Ints)total + offsets), 16) >> 16;
#else
  return sums + offsets;
#endif
}

IVNET_INLINE auto low_bytes(Ints vector) {
  using Bytes = std::int8_t __attribute__((vector_size(kLanes)));
  // On x86, GCC would convert lane by lane.
#if defined(__AVX512F__)
  return (Bytes)_mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)vector);
#elif defined(__SSE2__)
  __m128i halves[2] = {};
  store(halves, vector & 255);
  const __m128i words = _mm_packs_epi32(halves[0], halves[1]),
                bytes = _mm_packus_epi16(words, words);
  return load<Bytes>(&bytes);
#else
  return __builtin_convertvector(vector, Bytes);
#endif
}

IVNET_INLINE Floats gather(const float* source, Ints indices) {
  Floats vector{};
  IVNET_UNROLL for (int lane = 0; lane < kLanes; ++lane) vector[lane] = source[indices[lane]];
  return vector;
}

IVNET_INLINE Floats permute(Floats vector, Ints lanes) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xffff, (__m512i)lanes, vector);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(vector, (__m256i)lanes);
#else
  return Floats{vector[lanes[0] & 3], vector[lanes[1] & 3], vector[lanes[2] & 3],
                vector[lanes[3] & 3]};
#endif
}

// Gathers from indices below 2 * kLanes, all of which must be readable.
IVNET_INLINE Floats gather_near(const float* source, Ints indices) {
  if (kLanes == 4) return gather(source, indices);
  return indices < kLanes ? permute(load(source), indices)
                          : permute(load(source + kLanes), indices);
}

// Stops the compiler from loading a vector again for each use.
IVNET_INLINE void keep_in_register([[maybe_unused]] Floats& vector) {
#if defined(__SSE2__)
  asm("" : "+v"(vector));
#endif
}

#if !defined(__AVX512F__)
struct SetBitTable {
  std::int32_t indices[1 << kLanes][kLanes] = {};
  constexpr SetBitTable() {
    for (int mask = 0; mask < 1 << kLanes; ++mask) {
      for (int lane = 0, count = 0; lane < kLanes; ++lane) {
        if (mask >> lane & 1) indices[mask][count++] = lane;
      }
    }
  }
};
constexpr SetBitTable kSetBitTable;
#endif

// The indices of the set bits of `mask`, in the first lanes.
IVNET_INLINE Ints set_bit_indices(unsigned mask) {
#if defined(__AVX512F__)
  return (Ints)_mm512_maskz_compress_epi32(static_cast<__mmask16>(mask), (__m512i)lane_indices());
#else
  return load<Ints>(kSetBitTable.indices[mask]);
#endif
}

IVNET_INLINE int count_bits(unsigned mask) {
  // SSE2 has no popcount instruction, so four-bit masks are looked up in a table of nibbles.
  return kLanes == 4 ? 0x4332322132212110 >> 4 * mask & 7 : __builtin_popcount(mask);
}

// The given lanes of the concatenation of `a` and `b`.
#if __has_builtin(__builtin_shufflevector)
#define IVNET_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else  // GCC 11
#define IVNET_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

template <int Lanes>
struct VectorOf {
  typedef float Vector __attribute__((vector_size(4 * Lanes)));
};

template <class Vector, class Combine>
IVNET_INLINE float reduce(Vector vector, Combine combine) {
  if constexpr (sizeof vector == 16) {
    vector = combine(vector, IVNET_SHUFFLE(vector, vector, 2, 3, 0, 1));
    return combine(vector[0], vector[1]);
  } else {
    typename VectorOf<sizeof vector / 8>::Vector halves[2];
    __builtin_memcpy(halves, &vector, sizeof vector);
    return reduce(combine(halves[0], halves[1]), combine);
  }
}

IVNET_INLINE float sum_lanes(Floats vector) {
  return reduce(vector, [](auto a, auto b) { return a + b; });
}

template <int First, class Vector, int... Lane>
IVNET_INLINE Vector deinterleave(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
  return IVNET_SHUFFLE(a, b, (2 * Lane + First)...);
}

// Lanes First, First + 2, ... of the concatenation of `a` and `b`.
template <int First, class Vector>
IVNET_INLINE Vector deinterleave(Vector a, Vector b) {
  return deinterleave<First>(a, b, std::make_integer_sequence<int, kLanes>());
}

// With Count = kLanes, lane i is the sum of vectors[i].
template <int Count>
IVNET_INLINE Floats sum_each(const Floats* vectors) {
  if constexpr (Count == 1) {
    return *vectors;
  } else {
    const Floats a = sum_each<Count / 2>(vectors), b = sum_each<Count / 2>(vectors + Count / 2);
    return deinterleave<0>(a, b) + deinterleave<1>(a, b);
  }
}

IVNET_INLINE void transpose(Floats (&rows)[kLanes]) {
  IVNET_UNROLL for (int pass = 0; pass < __builtin_ctz(kLanes); ++pass) {
    Floats shuffled[kLanes];
    IVNET_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      shuffled[i] = deinterleave<0>(rows[2 * i], rows[2 * i + 1]);
      shuffled[i + kLanes / 2] = deinterleave<1>(rows[2 * i], rows[2 * i + 1]);
    }
    IVNET_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = shuffled[i];
  }
}

IVNET_INLINE float max_lanes(Floats vector) {
  return reduce(vector, [](auto a, auto b) { return max(a, b); });
}

template <int Value>
struct Constant {
  static constexpr int value = Value;
};

// Calls body(Constant<min(count, Max)>), so that a loop's length is known at compile time.
template <int Max, class Body>
IVNET_INLINE void with_constant(Index count, Body body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_constant<Max - 1>(count, body);
  }
  body(Constant<Max>{});
}

}  // namespace
}  // namespace ivnet
