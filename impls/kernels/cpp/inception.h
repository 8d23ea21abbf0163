// Sums the inception score's terms on the CPU: each class's probabilities, and p log p over everything.
#pragma once
#include <limits>

#include "pool.h"
#include "simd.h"

constexpr int kStripColumns = 2048;

// Returns the natural logarithm to about one unit in the last place, and NaN below 0. At 0, and among the
// subnormal numbers, it is merely finite, which is what p log p needs there.
template <class R>
INLINE Vector<R> logarithm(Vector<R> x) {
  using Bits = Vector<Whole<R>>;
  constexpr int kFraction = std::numeric_limits<R>::digits - 1, kTerms = sizeof(R) == 4 ? 4 : 10;
  // x = m 2^e with m in [1/sqrt(2), sqrt(2)), and log m = 2 atanh(s) = 2 (s + s^3/3 + s^5/5 + ...).
  const Bits size = Bits(x) & std::numeric_limits<Whole<R>>::max();
  const Bits above = size - bit_cast<Whole<R>>(R(0.70710678118654752));
  const auto m = Vector<R>(size - (above & -(Whole<R>(1) << kFraction)));
  const Vector<R> e = __builtin_convertvector(above >> kFraction, Vector<R>), s = (m - 1) / (m + 1), square = s * s;
  Vector<R> series = splat(R(2) / (2 * kTerms - 1));
#pragma GCC unroll 10
  for (int term = kTerms - 2; term >= 0; --term) series = series * square + R(2) / (2 * term + 1);
  return x < 0 ? splat(std::numeric_limits<R>::quiet_NaN()) : e * R(0.69314718055994531) + s * series;
}

// Adds a vector of floats' worth of probabilities to `columns` and to `entropy`.
template <class T>
INLINE void add_probabilities(const T* from, double* columns, Widened& entropy) {
  const Widened p = load_widened(from);
  Widened log;
  if constexpr (std::is_same_v<T, double>)
    log = {logarithm<double>(p.low), logarithm<double>(p.high)};
  else
    log = widen(logarithm<float>(load(from)));
  entropy.low += p.low * log.low;
  entropy.high += p.high * log.high;
  write(columns, load(columns) + p.low);
  write(columns + kLanes<double>, load(columns + kLanes<double>) + p.high);
}

template <class T>
INLINE void add_run(const T* from, Index stride, int count, double* columns, Widened& entropy) {
  constexpr int kStep = kLanes<float>;
  int i = 0;
  for (; stride == 1 && i + kStep <= count; i += kStep) {
    prefetch_ahead(from + i, kStep * sizeof(T));
    add_probabilities(from + i, columns + i, entropy);
  }
  for (; i < count; i += kStep) {
    T padded[kStep] = {};  // a probability of 0 adds nothing
    for (int lane = 0; lane < smaller(kStep, count - i); ++lane) padded[lane] = from[(i + lane) * stride];
    add_probabilities(padded, columns + i, entropy);
  }
}

template <class T>
void sum_probability_rows(const Batch& batch, Index begin, Index end, Lock& lock) {
  const Index classes = batch.classes, stride = batch.class_stride;
  // Short rows that follow each other without a gap are read as one longer row, which fills the vectors.
  const bool joinable = batch.first.stride == classes * stride && classes * kLanes<float> <= kStripColumns;
  const Index joined = joinable ? kLanes<float> : 1;
  for (Index left = 0; left < classes; left += kStripColumns) {
    const int width = int(smaller<Index>(kStripColumns, classes - left));
    alignas(kVectorBytes) double columns[kStripColumns];
    __builtin_memset(columns, 0, divide_up(joined * width, kLanes<float>) * kLanes<float> * sizeof(double));
    Widened entropy{};
    for (Index row = begin; row < end; row += joined)
      add_run(row_of<T>(batch.first, row) + left * stride, stride, int(smaller(joined, end - row) * width), columns,
              entropy);
    lock.hold([&] {
      double* marginal = static_cast<double*>(batch.state[0]) + left;
      for (Index copy = 0; copy < joined; ++copy)
        for (int column = 0; column < width; ++column) marginal[column] += columns[copy * width + column];
      *static_cast<double*>(batch.state[1]) += sum_of_lanes(entropy.low + entropy.high);
    });
  }
}

inline void sum_probabilities(const Batch& batch, int threads) {
  const Tasks tasks(batch.rows, batch.classes * size_of(batch.first.type));
  Lock lock;
  Pool::run(tasks.count, threads, [&](Index task) {
    with_float_type(batch.first.type, [&](auto value) {
      sum_probability_rows<decltype(value)>(batch, tasks.begin(task), tasks.end(task), lock);
    });
  });
}
