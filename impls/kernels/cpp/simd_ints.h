// Loads bytes and int64 values into vectors of ints, in each instruction set.
#pragma once
#include "simd.h"

// The low and the high halves of as many int64 values as a vector has ints. `in_order` sorts either by address.
struct Halves {
  Ints low, high;
};

#if defined(__AVX512F__)

INLINE Ints load_bytes(const Byte* from) { return Ints(_mm512_cvtepu8_epi32(read<__m128i>(from))); }
INLINE Halves load_halves(const Index* from) {
  const Floats a = read<Floats>(from), b = read<Floats>(from + kLanes<Index>);
  return {Ints(_mm512_shuffle_ps(a, b, 0x88)), Ints(_mm512_shuffle_ps(a, b, 0xdd))};
}
INLINE Ints in_order(Ints x) {
  return Ints(_mm512_permutexvar_epi64(__m512i(Vector<Index>{0, 2, 4, 6, 1, 3, 5, 7}), __m512i(x)));
}
INLINE bool any_lane(Ints x) { return _mm512_test_epi32_mask(__m512i(x), __m512i(x)); }

#elif defined(__AVX2__)

INLINE Ints load_bytes(const Byte* from) { return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<Index>(from)))); }
INLINE Halves load_halves(const Index* from) {
  const Floats a = read<Floats>(from), b = read<Floats>(from + kLanes<Index>);
  return {Ints(_mm256_shuffle_ps(a, b, 0x88)), Ints(_mm256_shuffle_ps(a, b, 0xdd))};
}
INLINE Ints in_order(Ints x) { return Ints(_mm256_permute4x64_epi64(__m256i(x), 0xd8)); }
INLINE bool any_lane(Ints x) { return !_mm256_testz_si256(__m256i(x), __m256i(x)); }

#else

INLINE Ints load_bytes(const Byte* from) { return Ints{from[0], from[1], from[2], from[3]}; }
INLINE Halves load_halves(const Index* from) {
  constexpr int kLow = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__, kHigh = 1 - kLow;
  const Ints a = read<Ints>(from), b = read<Ints>(from + kLanes<Index>);
  return {Ints{a[kLow], a[kLow + 2], b[kLow], b[kLow + 2]}, Ints{a[kHigh], a[kHigh + 2], b[kHigh], b[kHigh + 2]}};
}
INLINE Ints in_order(Ints x) { return x; }
INLINE bool any_lane(Ints x) { return Vector<Index>(x)[0] | Vector<Index>(x)[1]; }

#endif
