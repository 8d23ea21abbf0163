// Sums the log loss of a language model's logits, as a statistic for `count_rows`.
#pragma once
#include "../common/tokens.h"
#include "functions.cuh"
#include "scans.cuh"

// Sums exp(logit - shift) over a row in one pass. The shift follows the highest logit so that no term overflows.
// It starts finite, so a logit of -inf adds 0. A NaN or +inf makes the loss NaN, and so does a row of only -inf.
template <class R>
struct LossOfLabel {
  R own, shift;  // `own` is the label's logit
  double sum;    // in a float, the many small terms after a large one would be lost

  static INLINE LossOfLabel start(R own, int) {
    return {own, R(sizeof(R) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023), 0};
  }
  // The shift moves only by over 1, so that slowly rising logits do not pile up the errors of many rescalings.
  INLINE void make_room(R logit) {
    if (logit > shift + 1) sum *= exponential(shift - logit), shift = logit;
  }
  INLINE void next(R logit, int) {
    make_room(logit);
    sum += exponential(logit - shift);
  }
  INLINE void merge(const LossOfLabel& other) {
    make_room(other.shift);
    sum += other.sum * exponential(other.shift - shift);
  }
  INLINE double loss() const { return (double(shift) - double(own)) + log(sum); }
};

template <class R, class T>
INLINE void scan_pack(LossOfLabel<R>& scan, const Pack<T>& logits, int) {
  R highest = real(logits[0]), sum = 0;
#pragma unroll
  for (int i = 1; i < logits.kSize; ++i) highest = fmax(highest, real(logits[i]));
  scan.make_room(highest);
#pragma unroll
  for (int i = 0; i < logits.kSize; ++i) sum += exponential(real(logits[i]) - scan.shift);
  scan.sum += sum;
}

template <class R>
INLINE LossOfLabel<R> exchange(LossOfLabel<R> scan, int distance) {
  scan.shift = __shfl_xor_sync(kWholeWarp, scan.shift, distance);
  scan.sum = __shfl_xor_sync(kWholeWarp, scan.sum, distance);
  return scan;
}

template <>
struct RowCounter<LogLoss> : LabelsSeen {
  template <class R>
  using Scan = LossOfLabel<R>;
  const Launch& launch;
  double total = 0;

  INLINE explicit RowCounter(const Launch& launch) : launch(launch) {}

  template <class R>
  INLINE void count(const Scan<R>& scan, int label) {
    if (admit(label)) total += scan.loss();
  }

  INLINE void flush() {
    const Batch& batch = launch.batch;
    double sums[] = {total, double(rows), double(bad_labels)};
    if (!merge_grid(launch, sums, Plus{})) return;
    *static_cast<double*>(batch.state[0]) += sums[0];
    *batch.rows_seen += Index(sums[1]);
    *batch.bad_labels += Index(sums[2]);
  }
};
