// Vectorises the scans of common/classes.h across adjacent rows, as in (N, C, H, W) maps. There each class's
// scores form a plane. A run is taken through a few planes at a time, so that memory is read in long pieces.
#pragma once
#include "labels.h"

constexpr int kPlanes = 4;
// The most rows in a run of class scores. Long runs jump between planes less often, and each jump waits for memory.
constexpr int kScanRows = 4096;

// Calls `see(scores, class, row, score, outcome)` for each vector of the first `count` rows and each class, in the
// order of the classes. `score` and `outcome` are the scan's, and last from one call for those rows to the next.
template <class T, class See>
INLINE void scan_planes(const Batch& batch, const T* rows, int count, Real<T>* scores, Whole<Real<T>>* outcomes,
                        See see) {
  using R = Real<T>;
  const Index stride = batch.first.class_stride;
  const int classes = int(batch.classes);
  const auto scan = [&](int first, auto planes) __attribute__((always_inline)) {
    constexpr int kCount = planes;
    const T* const here = rows + first * stride;
    // What is read kPlanes planes later is prefetched. After the last plane comes the first of the next run.
    Index ahead[kCount];
    for (int plane = 0; plane < kCount; ++plane) {
      const int later = first + plane + smaller(kPlanes, classes);
      ahead[plane] = later < classes ? later * stride : (later - classes) * stride + count;
    }
    for (int i = 0; i < count; i += kLanes<R>) {
      auto score = load(scores + i);
      auto outcome = read<Vector<Whole<R>>>(outcomes + i);
#pragma GCC unroll 8
      for (int plane = 0; plane < kCount; ++plane) {
        prefetch(rows + i, ahead[plane]);
        see(load(here + plane * stride + i), splat(Whole<R>(first + plane)), i, score, outcome);
      }
      write(scores + i, score);
      write(outcomes + i, outcome);
    }
  };
  int first = 0;
  for (; first + kPlanes <= classes; first += kPlanes) scan(first, std::integral_constant<int, kPlanes>());
  for (; first < classes; ++first) scan(first, std::integral_constant<int, 1>());
}

// Returns false if unsure, as the scans of scans.h are of a NaN. `count` is a whole number of vectors, here and below.
template <class T>
__attribute__((noinline)) bool first_maxima_in_planes(const Batch& batch, const T* rows, int count, int* predicted) {
  using R = Real<T>;
  alignas(kVectorBytes) R best[kScanRows];
  alignas(kVectorBytes) Whole<R> where[kScanRows];
  for (int i = 0; i < count; ++i) best[i] = -__builtin_inff(), where[i] = 0;
  Vector<Whole<R>> nans{};
  scan_planes(batch, rows, count, best, where, [&](Vector<R> x, auto index, int, auto& score, auto& outcome) {
    outcome = x > score ? index : outcome;
    score = larger(x, score);
    nans |= x != x;
  });
  for (int i = 0; i < count; ++i) predicted[i] = int(where[i]);
  return !any_lane(Ints(nans));
}

template <class T>
__attribute__((noinline)) void ranks_in_planes(const Batch& batch, const T* rows, int count, const int* labels,
                                               int* ranks) {
  using R = Real<T>;
  alignas(kVectorBytes) R own[kScanRows];
  alignas(kVectorBytes) Whole<R> above[kScanRows];
  for (int i = 0; i < count; ++i)
    own[i] = real(rows[larger(labels[i], 0) * batch.first.class_stride + i]), above[i] = 0;
  scan_planes(batch, rows, count, own, above, [&](Vector<R> x, auto index, int i, auto& score, auto& outcome) {
    const auto no_higher = (x <= score) | (score != score), no_lower = (score <= x) | (x != x);
    outcome -= ~no_higher | (no_lower & (index < load_wholes<R>(labels + i)));
  });
  for (int i = 0; i < count; ++i) ranks[i] = int(above[i]);
}
