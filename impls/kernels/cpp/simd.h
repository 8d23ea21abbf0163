// Defines vectors as wide as the compiler's flags allow. The kernels use the vector extensions of GCC and Clang,
// which build anywhere; only the few operations that those lack or compile badly differ by instruction set.
#pragma once
#ifdef __AVX2__
#include <immintrin.h>
#endif
#include <type_traits>
#include <utility>

#include "../common/batch.h"

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T, int N = kLanes<T>>
using Vector = typename VectorOf<T, N>::type;
using Floats = Vector<float>;
using Doubles = Vector<double>;
using Words = Vector<unsigned>;
using Ints = Vector<int>;
using Byte = unsigned char;
template <class R>
using Whole = std::conditional_t<sizeof(R) == 4, int, Index>;  // the integer that is as wide as R
using LaneBits = unsigned long long;

template <class V>
INLINE V read(const void* from) {
  V vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class V>
INLINE void write(void* to, V vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

template <class T>
INLINE Vector<T> splat(T x) {
  return x - Vector<T>{};
}

template <class T>
INLINE Vector<T> lane_numbers() {
  static constexpr T numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return read<Vector<T>>(numbers);
}

INLINE Floats load(const float* from) { return read<Floats>(from); }
INLINE Doubles load(const double* from) { return read<Doubles>(from); }

#if defined(__AVX512F__)

INLINE Words load_words(const void* from) { return Words(_mm512_cvtepu16_epi32(read<__m256i>(from))); }
INLINE Floats load(const Half* from) { return _mm512_cvtph_ps(read<__m256i>(from)); }
INLINE Doubles load_doubles(const float* from) { return _mm512_cvtps_pd(read<__m256>(from)); }
INLINE Doubles low_half(Floats x) { return _mm512_cvtps_pd(_mm512_castps512_ps256(x)); }
INLINE Doubles high_half(Floats x) { return _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1)); }
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Doubles larger(Doubles a, Doubles b) { return _mm512_max_pd(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Doubles smaller(Doubles a, Doubles b) { return _mm512_min_pd(a, b); }
INLINE LaneBits equal_lanes(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
INLINE LaneBits equal_lanes(Doubles a, Doubles b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
INLINE LaneBits lower_lanes(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE LaneBits lower_lanes(Doubles a, Doubles b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }

#elif defined(__AVX2__)

INLINE Words load_words(const void* from) { return Words(_mm256_cvtepu16_epi32(read<__m128i>(from))); }
INLINE Floats load(const Half* from) { return _mm256_cvtph_ps(read<__m128i>(from)); }
INLINE Doubles load_doubles(const float* from) { return _mm256_cvtps_pd(read<__m128>(from)); }
INLINE Doubles low_half(Floats x) { return _mm256_cvtps_pd(_mm256_castps256_ps128(x)); }
INLINE Doubles high_half(Floats x) { return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)); }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Doubles larger(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Doubles smaller(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
INLINE LaneBits equal_lanes(Floats a, Floats b) { return _mm256_movemask_ps(Floats(a == b)); }
INLINE LaneBits equal_lanes(Doubles a, Doubles b) { return _mm256_movemask_pd(Doubles(a == b)); }
INLINE LaneBits lower_lanes(Floats a, Floats b) { return _mm256_movemask_ps(Floats(a < b)); }
INLINE LaneBits lower_lanes(Doubles a, Doubles b) { return _mm256_movemask_pd(Doubles(a < b)); }

#else

INLINE Words load_words(const void* from) {
  return __builtin_convertvector(read<Vector<unsigned short, 4>>(from), Words);
}
// Converts four halves at a time, as real(Half) converts one.
INLINE Floats load(const Half* from) {
  const Words bits = load_words(from);
  const auto size = Vector<int>(bits & 0x7fff);
  const auto normal = Floats((size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23)));
  const Floats subnormal = __builtin_convertvector(size, Floats) * 0x1p-24f;
  return Floats(Words(size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}
INLINE Doubles load_doubles(const float* from) { return Doubles{from[0], from[1]}; }
INLINE Doubles low_half(Floats x) { return Doubles{x[0], x[1]}; }
INLINE Doubles high_half(Floats x) { return Doubles{x[2], x[3]}; }
INLINE LaneBits lane_bits(Vector<int> mask) {
  const auto halves = Vector<Index>(mask & Vector<int>{1, 2, 4, 8});
  const LaneBits both = halves[0] | halves[1];
  return (both | both >> 32) & 15;
}
INLINE LaneBits lane_bits(Vector<Index> mask) { return (mask[0] & 1) | (mask[1] & 2); }
template <class V>
INLINE LaneBits equal_lanes(V a, V b) {
  return lane_bits(Vector<Whole<decltype(a[0])>>(a == b));
}
template <class V>
INLINE LaneBits lower_lanes(V a, V b) {
  return lane_bits(Vector<Whole<decltype(a[0])>>(a < b));
}

#endif

INLINE Floats load(const BFloat* from) { return Floats(load_words(from) << 16); }
INLINE Vector<Index> bits_of(Doubles x) { return Vector<Index>(x); }

// Holds as many values as fill a vector of floats, in double precision.
struct Widened {
  Doubles low, high;

  INLINE void operator+=(Widened other) { low += other.low, high += other.high; }
};

INLINE Widened widen(Floats x) { return {low_half(x), high_half(x)}; }
INLINE Widened load_widened(const double* from) { return {load(from), load(from + kLanes<double>)}; }
INLINE Widened load_widened(const float* from) { return {load_doubles(from), load_doubles(from + kLanes<double>)}; }
#if defined(__AVX2__) && !defined(__AVX512F__)
INLINE Widened load_widened(const BFloat* from) {
  const __m128i bits = read<__m128i>(from), zeros{};
  return {_mm256_cvtps_pd(__m128(_mm_unpacklo_epi16(zeros, bits))),
          _mm256_cvtps_pd(__m128(_mm_unpackhi_epi16(zeros, bits)))};
}
#endif
template <class T>
INLINE Widened load_widened(const T* from) {
  return widen(load(from));
}

// Compilers turn this into one shuffle, and unlike their shuffle built-ins it is the same for all of them.
template <int Distance, class V, int... Lane>
INLINE V swap_lanes(V x, std::integer_sequence<int, Lane...>) {
  return V{x[Lane ^ Distance]...};
}

// Combines all lanes, and leaves the result in each.
template <class V, class Combine, int Distance = sizeof(V) / sizeof(V{}[0]) / 2>
INLINE V fold(V x, Combine combine) {
  x = combine(x, swap_lanes<Distance>(x, std::make_integer_sequence<int, sizeof(V) / sizeof(x[0])>()));
  if constexpr (Distance > 1) return fold<V, Combine, Distance / 2>(x, combine);
  return x;
}

template <class V>
INLINE auto sum_of_lanes(V x) {
  return fold(x, [](V a, V b) { return a + b; })[0];
}

// Asks for the memory `distance` values after `from`. Asking for an unmapped address is harmless.
// It goes to the second-level cache, for which a core can have more requests under way than for the first.
template <class T>
INLINE void prefetch(const T* from, Index distance) {
  const Index address = reinterpret_cast<Index>(from) + distance * Index(sizeof(T));
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// The processor's own prefetcher stops at the end of every page.
INLINE void prefetch_ahead(const void* from, int bytes) {
  constexpr int kAhead = 4096, kLine = 64;
#pragma GCC unroll 8
  for (int line = 0; line < bytes; line += kLine) prefetch(static_cast<const Byte*>(from), kAhead + line);
}

// Calls `use` with a value of the floating-point type that `type` names.
template <class Use>
INLINE void with_float_type(Type type, Use use) {
  if (type == kFloat32) return use(float{});
  if (type == kFloat16) return use(Half{});
  if (type == kBFloat16) return use(BFloat{});
  use(double{});
}
