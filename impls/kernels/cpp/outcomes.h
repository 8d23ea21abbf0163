// Reduces each row of a run to its outcome, the predicted class or the label's rank, by the scan that suits its
// layout. A row whose label is ignored or bad gets some class as its outcome, and need not be read.
#pragma once
#include "planes.h"
#include "scans.h"

constexpr int kManyClasses = 192;  // from here on, stopping early saves more than its mispredicted branches cost

template <class Scan, class T>
__attribute__((noinline)) int scan_by_score(const Batch& batch, const T* row, int label) {
  const Index stride = batch.first.class_stride;
  auto scan = Scan::start(real(row[label * stride]), label);
  for (int i = 0; i < batch.classes; ++i) scan.next(real(row[i * stride]), i);
  return scan.outcome;
}

// Counts the run's first rows that a scan of adjacent scores may read without leaving the tensor.
template <class T>
int vector_rows(const Batch& batch, const Run& run) {
  const Index excess = kLanes<Real<T>> - batch.classes, stride = batch.first.strides[0];
  if (batch.first.class_stride != 1 || (excess > 0 && stride == 0)) return 0;
  return int(
      smaller<Index>(run.count, larger<Index>(0, run.to_line_end - (excess > 0 ? divide_up(excess, stride) : 0))));
}

// Counts the run's first rows that are scanned as planes.
template <class T>
int plane_rows(const Batch& batch, const Run& run) {
  return batch.first.strides[0] == 1 && batch.first.class_stride != 1 ? run.count & -kLanes<Real<T>> : 0;
}

template <class T>
__attribute__((noinline)) void rank_labels(const Batch& batch, const Run& run, const int* labels,
                                           int* __restrict ranks) {
  const Index stride = batch.first.strides[0];
  const int classes = int(batch.classes), count = run.count, vectors = vector_rows<T>(batch, run);
  const bool only_first = batch.k == 1 && classes >= kManyClasses;
  const T* const rows = address_of<T>(batch.first, run.at.first);
  int i = plane_rows<T>(batch, run);
  if (i) ranks_in_planes(batch, rows, i, labels, ranks);
  for (; i < count; ++i) {
    const T* row = rows + i * stride;
    const int label = labels[i];
    int rank = label < 0 ? 0 : kUnsure;
    prefetch_ahead(row, 1);
    if (label >= 0 && i < vectors)
      rank = classes < kLanes<Real<T>> ? rank_in_part(row, classes, label)
             : only_first              ? rank_if_first(row, classes, label)
                                       : rank_in_many(row, classes, label);
    ranks[i] = __builtin_expect(rank == kUnsure, 0) ? scan_by_score<RankOfLabel<Real<T>>>(batch, row, label) : rank;
  }
}

template <class T>
__attribute__((noinline)) void predict(const Batch& batch, const Run& run, const int* labels,
                                       int* __restrict predicted) {
  using R = Real<T>;
  const Index stride = batch.first.strides[0];
  const int classes = int(batch.classes), count = run.count, vectors = vector_rows<T>(batch, run);
  const T* const rows = address_of<T>(batch.first, run.at.first);
  const auto by_score = [&](int from, int to) {
    for (int i = from; i < to; ++i) predicted[i] = scan_by_score<FirstMaximum<R>>(batch, rows + i * stride, 0);
  };

  int i = plane_rows<T>(batch, run);
  if (i) {
    if (!first_maxima_in_planes(batch, rows, i, predicted)) i = 0;
  } else if (classes == 2 && stride == 2 && batch.first.class_stride == 1 && !std::is_same_v<T, Half>) {
    // The compiler vectorises this across the rows.
    for (; i < count; ++i) {
      const R no = real(rows[2 * i]), yes = real(rows[2 * i + 1]);
      predicted[i] = !(yes <= no) & (no == no);
    }
  } else if (classes <= kGroup * kLanes<R>) {
    for (; i + kLanes<R> <= vectors; i += kLanes<R>) {
      const T* some = rows + i * stride;
      const bool sure = classes <= kLanes<R>       ? first_maxima_of_few<1>(some, stride, classes, predicted + i)
                        : classes <= 2 * kLanes<R> ? first_maxima_of_few<2>(some, stride, classes, predicted + i)
                                                   : first_maxima_of_few<kGroup>(some, stride, classes, predicted + i);
      if (!sure) by_score(i, i + kLanes<R>);
    }
  } else {
    for (; i < vectors; ++i)
      if ((predicted[i] = labels[i] < 0 ? 0 : first_maximum_of_many(rows + i * stride, classes)) == kUnsure)
        by_score(i, i + 1);
  }
  by_score(i, count);
}

// Reads labels that were given as predictions. A bad one is counted unless its row is ignored, and spoils the row.
inline void read_predicted(const Batch& batch, const Run& run, int* labels, int* predicted, RowCounts& counts) {
  RowCounts given;
  read_labels<false>(batch, batch.classes, first_of(batch, run), predicted, given);
  for (int i = 0; given.bad_labels && i < run.count; ++i)
    if (predicted[i] == kBad) {
      counts.bad_labels += labels[i] != kIgnored;
      labels[i] = kBad;
      predicted[i] = 0;
    }
}

// Calls `use(run, outcomes, labels)` for each run of the rows.
template <bool Ranks, class Use>
INLINE void scan_runs(const Batch& batch, Index begin, Index end, RowCounts& counts, Use use) {
  alignas(kVectorBytes) int labels[kScanRows], outcomes[kScanRows];
  for_each_run(batch, begin, end, kScanRows, [&](const Run& run) {
    read_targets(batch, batch.classes, second_of(batch, run), labels, counts);
    if (batch.has_scores)
      with_float_type(batch.first.type, [&](auto score) {
        if constexpr (Ranks)
          rank_labels<decltype(score)>(batch, run, labels, outcomes);
        else
          predict<decltype(score)>(batch, run, labels, outcomes);
      });
    else
      read_predicted(batch, run, labels, outcomes, counts);
    use(run, outcomes, labels);
  });
}
