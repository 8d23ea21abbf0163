// Makes the kernels take their AVX-512 path on a processor with AVX2. The compiler splits their 64-byte vectors
// itself, and the intrinsics that cpp/windows.h and its headers use are written out here, lane by lane.
#pragma once
#include <immintrin.h>

#define __AVX512F__ 1

namespace avx512 {

template <class V, class Lane>
V of_lanes(Lane lane) {
  V vector;
  for (unsigned i = 0; i < sizeof vector / sizeof vector[0]; ++i) vector[i] = lane(i);
  return vector;
}

template <class V>
unsigned mask_of(V comparison) {
  unsigned mask = 0;
  for (unsigned i = 0; i < sizeof comparison / sizeof comparison[0]; ++i) mask |= (comparison[i] != 0) << i;
  return mask;
}

}  // namespace avx512

#undef _mm512_cmp_pd_mask
#undef _mm512_cmp_ps_mask
#undef _mm512_extractf32x8_ps
#undef _mm512_shuffle_ps

#define LANES(V, ...) avx512::of_lanes<V>([&](int lane) { return __VA_ARGS__; })
#define _mm512_castps512_ps256(x) LANES(__m256, (x)[lane])
#define _mm512_cmp_pd_mask(a, b, how) avx512::mask_of(how == _CMP_EQ_OQ ? (a) == (b) : (a) < (b))
#define _mm512_cmp_ps_mask _mm512_cmp_pd_mask
#define _mm512_cvtepu16_epi32(x) LANES(__v16si, __v16hu(x)[lane])
#define _mm512_cvtepu8_epi32(x) LANES(__v16si, __v16qu(x)[lane])
#define _mm512_cvtph_ps(x) LANES(__m512, _cvtsh_ss(__v16hu(x)[lane]))
#define _mm512_cvtps_pd(x) __builtin_convertvector(x, __m512d)
#define _mm512_extractf32x8_ps(x, half) LANES(__m256, (x)[8 * half + lane])
#define _mm512_mask_storeu_ps(to, mask, x)    \
  for (int lane = 0; lane < 16; ++lane) \
    if ((mask) >> lane & 1) (to)[lane] = (x)[lane]
#define _mm512_maskz_loadu_epi8(mask, from) LANES(__v64qi, (mask) >> lane & 1 ? ((const char*)(from))[lane] : 0)
#define _mm512_max_pd(a, b) ((a) > (b) ? (a) : (b))
#define _mm512_max_ps _mm512_max_pd
#define _mm512_min_pd(a, b) ((a) < (b) ? (a) : (b))
#define _mm512_min_ps _mm512_min_pd
#define _mm512_permutex2var_pd(a, places, b) LANES(__m512d, (places[lane] & 8 ? b : a)[places[lane] & 7])
#define _mm512_permutex2var_ps(a, places, b) \
  LANES(__m512, (((__v16si)places)[lane] & 16 ? b : a)[((__v16si)places)[lane] & 15])
#define _mm512_permutexvar_epi64(places, x) LANES(__m512i, (x)[(places)[lane]])
#define _mm512_shuffle_ps(a, b, order) LANES(__m512, (lane & 2 ? b : a)[(lane & ~3) + (order >> 2 * (lane & 3) & 3)])
#define _mm512_test_epi32_mask(a, b) avx512::mask_of(__v16si((a) & (b)))
