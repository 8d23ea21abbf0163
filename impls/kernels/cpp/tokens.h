// Sums the log loss of tokens on the CPU. A row is taken in pieces: the highest logit of a piece is found first,
// and its exponentials are summed from the first-level cache while the next piece arrives from memory.
#pragma once
#include "elementary.h"
#include "labels.h"

constexpr int kPieceLogits = 512;
// A token with a greater loss has a probability that a float can hardly hold. It goes to `bad_scores`, if there is one.
constexpr double kUnderflowLoss = 80;

// The sum of a row's exponentials so far, each divided by exp(top) so that none overflows.
//
// `top` starts finite, so a logit of -inf adds 0. A NaN or +inf makes the sum NaN.
template <class R>
struct LogSumExp {
  R top = std::numeric_limits<R>::lowest();
  double sum = 0;

  void raise(R highest) {
    if (sum != 0) sum *= __builtin_exp(double(top) - highest);
    top = highest;
  }
  // Returns the negative logarithm of the probability of the class whose logit is `own`.
  double loss(R own) const { return (double(top) - own) + __builtin_log(sum); }
};

// Adds `count` adjacent logits.
template <class T>
__attribute__((noinline)) void add_logits(LogSumExp<Real<T>>& total, const T* logits, int count) {
  using R = Real<T>;
  constexpr int kStep = kLanes<R>, kWidth = 4 * kStep;
  const int groups = count & -kWidth, vectors = count & -kStep;
  Vector<R> rest = splat(R(-__builtin_inff()));
  if (vectors < count && vectors)
    rest = lane_numbers<Whole<R>>() < kStep - (count - vectors) ? rest : load(logits + count - kStep);
  for (int i = 0; !vectors && i < count; ++i) rest[i] = real(logits[i]);

  // A NaN may hide a higher logit here, but it makes the sum NaN anyway.
  Vector<R> highest = rest;
  for (int i = 0; i < groups; i += kWidth) {
    const T* group = logits + i;
    highest = larger(highest, larger(larger(load(group), load(group + kStep)),
                                     larger(load(group + 2 * kStep), load(group + 3 * kStep))));
  }
  for (int i = groups; i < vectors; i += kStep) highest = larger(highest, load(logits + i));
  if (lower_lanes(splat(total.top), highest))
    total.raise(fold(highest, [](Vector<R> a, Vector<R> b) { return larger(a, b); })[0]);

  const Vector<R> top = splat(total.top);
  Vector<R> sums[4] = {};
  for (int i = 0; i < groups; i += kWidth) {
    prefetch_ahead(logits + i, kWidth * sizeof(T));
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) sums[part] += exponential<R>(load(logits + i + part * kStep) - top);
  }
  for (int i = groups; i < vectors; i += kStep) sums[0] += exponential<R>(load(logits + i) - top);
  if (vectors < count) sums[1] += exponential<R>(rest - top);
  total.sum += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <class T>
double log_loss(const Batch& batch, Index offset, int label) {
  using R = Real<T>;
  const Index stride = batch.first.class_stride;
  const T* const row = address_of<T>(batch.first, offset);
  LogSumExp<R> total;
  for (Index start = 0; start < batch.classes; start += kPieceLogits) {
    const int count = int(smaller<Index>(kPieceLogits, batch.classes - start));
    alignas(kVectorBytes) R buffer[kPieceLogits];
    if (stride == 1)
      add_logits(total, row + start, count);
    else
      add_logits(total, read_values({batch.first, offset + start * stride, stride, count}, buffer), count);
  }
  return total.loss(real(row[label * stride]));
}

inline double sum_losses_of(const Batch& batch, Index begin, Index end, RowCounts& counts) {
  double sum = 0;
  for_each_run(batch, begin, end, kRunRows, [&](const Run& run) {
    int labels[kRunRows];
    read_targets(batch, batch.classes, second_of(batch, run), labels, counts);
    with_float_type(batch.first.type, [&](auto logit) {
      for (int i = 0; i < run.count; ++i) {
        if (labels[i] < 0) continue;
        const double loss = log_loss<decltype(logit)>(batch, run.at.first + i * batch.first.strides[0], labels[i]);
        sum += loss;
        counts.bad_scores += batch.bad_scores && loss > kUnderflowLoss;
      }
    });
  });
  return sum;
}

inline void sum_losses(const Batch& batch, int threads) {
  const Tasks tasks(batch.rows, row_bytes(batch));
  double sums[kMaxTasks];
  Lock lock(threads);
  Pool::run(tasks.count, threads, [&](Index task) {
    RowCounts counts;
    sums[task] = sum_losses_of(batch, tasks.begin(task), tasks.end(task), counts);
    lock.hold([&] { counts.commit(batch); });
  });
  for (Index task = 0; task < tasks.count; ++task) *static_cast<double*>(batch.state[0]) += sums[task];
}
