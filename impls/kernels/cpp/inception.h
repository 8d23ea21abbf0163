// Sums the inception score's terms on the CPU: each class's probabilities, and p log p over everything.
#pragma once
#include "elementary.h"
#include "labels.h"

constexpr int kStripColumns = 2048;
constexpr int kRowsAtOnce = 4;

template <class R>
struct Entropy {
  Widened sum{};
  Vector<R> lowest{}, highest{};  // of the probabilities

  double total() const { return sum_of_lanes(sum.low + sum.high); }
  bool saw_bad_scores() const { return lower_lanes(lowest, Vector<R>{}) || lower_lanes(splat(R(1)), highest); }
};

// Adds a vector of floats' worth of probabilities from each of `Rows` rows to `columns` and to `entropy`.
// The terms p log p of these few rows are added in the type of the logarithm.
template <int Rows, class T>
INLINE void add_probabilities(const T* from, Index stride, double* columns, Entropy<Real<T>>& entropy) {
  const auto term = [&](auto p) __attribute__((always_inline)) {
    entropy.lowest = smaller(p, entropy.lowest), entropy.highest = larger(p, entropy.highest);
    return p * logarithm<Real<T>>(p);
  };
  Widened marginal = load_widened(columns);
  Floats terms = -Floats{};
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) {
    const Widened p = load_widened(from + row * stride);
    marginal += p;
    if constexpr (std::is_same_v<T, double>)
      entropy.sum += {term(p.low), term(p.high)};
    else
      terms += term(load(from + row * stride));
  }
  if constexpr (!std::is_same_v<T, double>) entropy.sum += widen(terms);
  write(columns, marginal.low);
  write(columns + kLanes<double>, marginal.high);
}

template <int Rows, class T>
__attribute__((noinline)) void add_rows(const T* from, Index row_stride, Index stride, int count, double* columns,
                                        Entropy<Real<T>>& total) {
  constexpr int kStep = kLanes<float>;
  Entropy<Real<T>> entropy = total;
  int i = 0;
  for (; stride == 1 && i + kStep <= count; i += kStep) {
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) prefetch(from + i, (Rows + row) * row_stride);
    add_probabilities<Rows>(from + i, row_stride, columns + i, entropy);
  }
  for (; i < count; i += kStep) {
    T padded[Rows][kStep] = {};  // a probability of 0 adds nothing
    for (int row = 0; row < Rows; ++row)
      for (int lane = 0; lane < smaller(kStep, count - i); ++lane)
        padded[row][lane] = from[row * row_stride + (i + lane) * stride];
    add_probabilities<Rows>(reinterpret_cast<const T*>(padded), kStep, columns + i, entropy);
  }
  total = entropy;
}

template <class T>
void sum_probability_rows(const Batch& batch, Index begin, Index end, Lock& lock) {
  const Index classes = batch.classes, stride = batch.first.class_stride, row_stride = batch.first.strides[0];
  // Short rows that follow each other without a gap are read as one longer row, which fills the vectors.
  const bool joinable = row_stride == classes * stride && classes * kLanes<float> <= kStripColumns;
  const Index joined = joinable ? kLanes<float> : 1;
  for (Index left = 0; left < classes; left += kStripColumns) {
    const int width = int(smaller<Index>(kStripColumns, classes - left));
    const auto start = [&](Index row) { return address_of<T>(batch.first, row * row_stride + left * stride); };
    alignas(kVectorBytes) double columns[kStripColumns];
    __builtin_memset(columns, 0, divide_up(joined * width, kLanes<float>) * kLanes<float> * sizeof(double));
    Entropy<Real<T>> entropy;
    Index row = begin;
    for (; row + kRowsAtOnce * joined <= end; row += kRowsAtOnce * joined)
      add_rows<kRowsAtOnce>(start(row), joined * row_stride, stride, int(joined * width), columns, entropy);
    for (; row < end; row += joined)
      add_rows<1>(start(row), joined * row_stride, stride, int(smaller(joined, end - row) * width), columns, entropy);
    Index bad_scores = 0;
    if (entropy.saw_bad_scores())
      for (row = begin; row < end; ++row) bad_scores += count_bad_scores(start(row), stride, width);
    lock.hold([&] {
      *batch.bad_scores += bad_scores;
      double* marginal = static_cast<double*>(batch.state[0]) + left;
      for (Index copy = 0; copy < joined; ++copy)
        for (int column = 0; column < width; ++column) marginal[column] += columns[copy * width + column];
      *static_cast<double*>(batch.state[1]) += entropy.total();
    });
  }
}

inline void sum_probabilities(const Batch& batch, int threads) {
  const Tasks tasks(batch.rows, batch.classes * size_of(batch.first.type));
  Lock lock(threads);
  Pool::run(tasks.count, threads, [&](Index task) {
    with_float_type(batch.first.type, [&](auto value) {
      sum_probability_rows<decltype(value)>(batch, tasks.begin(task), tasks.end(task), lock);
    });
  });
  *batch.rows_seen += batch.rows;
}
