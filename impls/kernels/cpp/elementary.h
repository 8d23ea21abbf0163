// Takes exponentials and logarithms of vectors, each to about one unit in the last place of 1.
//
// The series for doubles are Taylor's. Those for floats are shorter, and were fitted for the least largest error.
#pragma once
#include <limits>

#include "simd.h"

constexpr double kLog2 = 0.69314718055994531;

template <class R>
constexpr int kFractionBits = std::numeric_limits<R>::digits - 1;

// Returns 2^x for x from -1/2 to 1/2.
INLINE Floats power_of_two(Floats x) {
  return ((((0.00132647288f * x + 0.00967151394f) * x + 0.0555073375f) * x + 0.240222421f) * x + 0.693146978f) * x + 1;
}

template <int Term = 0>
INLINE Doubles power_of_two(Doubles x, double coefficient = 1) {
  if constexpr (Term == 12)
    return splat(coefficient);
  else
    return power_of_two<Term + 1>(x, coefficient * kLog2 / (Term + 1)) * x + coefficient;
}

// Returns e^x for x up to 0, and NaN for NaN. A result below the normal numbers is 0.
template <class R>
INLINE Vector<R> exponential(Vector<R> x) {
  constexpr int kBias = std::numeric_limits<R>::max_exponent - 1;
  // e^x = 2^n 2^f with a whole n. Adding kRounder leaves n + kBias in the last bits, to be shifted to the exponent.
  constexpr R kRounder = R(3ull << (kFractionBits<R> - 1)) + kBias, kToBinary = R(1 / kLog2);
  x = larger(splat(R(-kBias * kLog2)), x);
  const Vector<R> rounded = x * kToBinary + kRounder, n = rounded - kRounder;
  using Bits = Vector<std::make_unsigned_t<Whole<R>>>;
  return power_of_two(x * kToBinary - n) * Vector<R>(Bits(rounded) << kFractionBits<R>);
}

// Returns 2 atanh(s) / s for an s of at most 0.172, given its square.
INLINE Floats atanh_series(Floats square) { return (0.412874932f * square + 0.666534272f) * square + 2; }

template <int Term = 0>
INLINE Doubles atanh_series(Doubles square) {
  if constexpr (Term == 9)
    return splat(2.0 / (2 * Term + 1));
  else
    return atanh_series<Term + 1>(square) * square + 2.0 / (2 * Term + 1);
}

// Returns the natural logarithm of a positive normal number. Of any other it returns a finite number.
template <class R>
INLINE Vector<R> logarithm(Vector<R> x) {
  using Bit = std::make_unsigned_t<Whole<R>>;
  constexpr Bit kOne = Bit(1) << kFractionBits<R>;
  // x = m 2^e with m in [1/sqrt(2), sqrt(2)), and log m = 2 atanh(s) with s = (m - 1) / (m + 1).
  const Vector<Bit> exponent = (Vector<Bit>(x) - bit_cast<Bit>(R(0.70710678118654752))) & -kOne;
  const auto m = Vector<R>(Vector<Bit>(x) - exponent);
  const Vector<R> s = (m - 1) / (m + 1), scaled_e = __builtin_convertvector(Vector<Whole<R>>(exponent), Vector<R>);
  return scaled_e * R(kLog2 / kOne) + s * atanh_series(s * s);
}
