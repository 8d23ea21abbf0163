// The log loss of a language model's logits.
#pragma once
#include "labels.h"

#ifdef __CUDACC__
INLINE float exp_of(float x) { return expf(x); }
INLINE double exp_of(double x) { return exp(x); }
INLINE double log_of(double x) { return log(x); }
#else
INLINE float exp_of(float x) { return __builtin_expf(x); }
INLINE double exp_of(double x) { return __builtin_exp(x); }
INLINE double log_of(double x) { return __builtin_log(x); }
#endif

// Sums the exponentials of a row in one pass, each divided by exp(top) so that none overflows.
//
// `top` starts finite, so a logit of -inf adds 0. As with log_softmax, the loss is NaN for a row with a NaN or
// +inf, or with nothing but -inf.
template <class R>
struct LogSumExp {
  R top, sum;

  static INLINE LogSumExp start() {
    if constexpr (sizeof(R) == 4)
      return {-0x1.fffffep127f, 0};
    else
      return {-0x1.fffffffffffffp1023, 0};
  }
  // Call this with the highest of some logits, and then `add` each of them.
  INLINE void raise(R highest) {
    if (highest > top) sum *= exp_of(top - highest), top = highest;
  }
  INLINE void add(R logit) { sum += exp_of(logit - top); }
  INLINE void merge(const LogSumExp& other) {
    raise(other.top);
    sum += other.sum * exp_of(other.top - top);
  }
  // Returns the negative logarithm of the probability of the class whose logit is `own`.
  INLINE double loss(R own) const { return (double(top) - double(own)) + log_of(double(sum)); }
};

// State: the sum of the losses, a double. The logits of a row whose label is ignored or bad are not read.
struct LogLoss {};
