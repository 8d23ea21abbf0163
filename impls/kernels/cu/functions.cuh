// Exponentials and logarithms. Those of floats are the hardware's own, with an error of about 2^-22: expf and logf
// take too many instructions to keep up with memory. The emulator takes the host's.
#pragma once
#include "../common/batch.h"

#ifdef __CUDACC__
INLINE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float binary_logarithm(float x) {
  asm("lg2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Its inlined copies would need more registers than a thread has.
__device__ __noinline__ double exponential(double x) { return exp(x); }
#else
INLINE float power_of_two(float x) { return exp2f(x); }
INLINE float binary_logarithm(float x) { return log2f(x); }
INLINE double exponential(double x) { return exp(x); }
#endif

INLINE float exponential(float x) { return power_of_two(x * 1.442695041f); }
INLINE double binary_logarithm(double x) { return log2(x); }
