// Counts classes on the CPU: a run of rows is scanned into outcomes, and then those are counted.
#pragma once
#include "histogram.h"
#include "outcomes.h"

template <class Statistic>
void count_hits(const Batch& batch, Index begin, Index end, Lock& lock) {
  const int k = int(batch.k);
  RowCounts counts;
  Index hits = 0;
  scan_runs<Statistic::kRanks>(batch, begin, end, counts, [&](const Run& run, const int* outcomes, const int* labels) {
    int some = 0;
    for (int i = 0; i < run.count; ++i)
      Statistic::count(outcomes[i], labels[i], 0, k, [&](int, Index, bool one) { some += one & (labels[i] >= 0); });
    hits += some;
  });
  lock.hold([&] { counts.commit(batch), *counters_of(batch, 0) += hits; });
}

// With few classes, a task fills a confusion matrix of its own, which takes one addition a row and no lock.
// Its first two rows are for the labels kBad and kIgnored.
template <class Statistic>
void count_by_matrix(const Batch& batch, Index begin, Index end, Lock& lock) {
  const int classes = int(batch.classes);
  RowCounts counts;
  Histogram matrix((classes - kBad) * classes, end - begin);
  scan_runs<false>(batch, begin, end, counts, [&](const Run& run, int* __restrict cells, const int* labels) {
    const int count = run.count;
    for (int i = 0; i < count; ++i) cells[i] = matrix.counter((labels[i] - kBad) * classes + cells[i], i);
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) matrix.raise(cells[i]);
  });
  Index* const states[] = {counters_of(batch, 0), counters_of(batch, 1), counters_of(batch, 2)};
  lock.hold([&] {
    counts.commit(batch);
    for (Index label = 0; label < classes; ++label)
      for (Index predicted = 0; predicted < classes; ++predicted) {
        const Index rows = matrix[int(label - kBad) * classes + int(predicted)];
        Statistic::count(predicted, label, classes, 1,
                         [&](int state, Index cell, bool one) { states[state][cell] += one * rows; });
      }
  });
}

template <class Statistic>
void count_in_state(const Batch& batch, Index begin, Index end, Lock& lock) {
  const Index classes = batch.classes;
  Index* const states[] = {counters_of(batch, 0), counters_of(batch, 1), counters_of(batch, 2)};
  const auto add = [&](int state, Index cell, bool one) { states[state][cell] += one; };
  RowCounts counts;
  scan_runs<false>(batch, begin, end, counts, [&](const Run& run, const int* predicted, const int* labels) {
    lock.hold([&] {
      for (int i = 0; i < run.count; ++i)
        if (labels[i] >= 0) Statistic::count(predicted[i], labels[i], classes, 1, add);
    });
  });
  lock.hold([&] { counts.commit(batch); });
}

template <class Statistic>
void count_classes(const Batch& batch, int threads) {
  // In long rows of adjacent scores, ranking the label is quicker than finding the highest. Hits has a k of 1.
  if constexpr (std::is_same_v<Statistic, Hits>)
    if (batch.first.class_stride == 1 && batch.classes > kGroup * kLanes<float>)
      return count_classes<TopKHits>(batch, threads);
  for_each_task(batch, threads, [&](Index begin, Index end, Lock& lock) {
    if constexpr (std::is_base_of_v<OneCounter, Statistic>)
      count_hits<Statistic>(batch, begin, end, lock);
    else if (Histogram::repays((batch.classes - kBad) * batch.classes, end - begin))
      count_by_matrix<Statistic>(batch, begin, end, lock);
    else
      count_in_state<Statistic>(batch, begin, end, lock);
  });
}

// Counts the scores outside [0, 1] in a run's rows whose label is a class. As a rule there are none, and where the
// layout allows, long stretches of adjacent scores show that sooner than single rows do.
template <class T>
Index bad_scores_in(const Batch& batch, const T* rows, int count, const int* labels) {
  const Index classes = batch.classes, stride = batch.first.strides[0], class_stride = batch.first.class_stride;
  bool suspect = true;
  if (class_stride == 1 && stride == classes && classes <= kRunRows) {
    suspect = count_bad_scores(rows, 1, count * classes);
  } else if (stride == 1) {
    suspect = false;
    for (Index plane = 0; plane < classes && !suspect; ++plane)
      suspect = count_bad_scores(rows + plane * class_stride, 1, count);
  }
  Index bad = 0;
  for (int i = 0; suspect && i < count; ++i)
    if (labels[i] >= 0) bad += count_bad_scores(rows + i * stride, class_stride, classes);
  return bad;
}

inline void count_by_confidence(const Batch& batch, Index begin, Index end, Lock& lock) {
  const int bins = int(batch.bins);
  const Index stride = batch.first.strides[0], class_stride = batch.first.class_stride;
  RowCounts counts;
  scan_runs<false>(batch, begin, end, counts, [&](const Run& run, const int* predicted, const int* labels) {
    const int count = run.count;
    double confidences[kScanRows];
    int places[kScanRows];
    with_float_type(batch.first.type, [&](auto score) {
      const auto* rows = address_of<decltype(score)>(batch.first, run.at.first);
      for (int i = 0; i < count; ++i) confidences[i] = real(rows[i * stride + predicted[i] * class_stride]);
      counts.bad_scores += bad_scores_in(batch, rows, count, labels);
    });
    for (int i = 0; i < count; ++i) places[i] = Calibration::bin(confidences[i], bins);
    lock.hold([&] {
      Index* const hits = counters_of(batch, 0);
      double* const sums = static_cast<double*>(batch.state[1]);
      for (int i = 0; i < count; ++i) {
        if (labels[i] < 0) continue;
        hits[places[i]] += predicted[i] == labels[i];
        sums[places[i]] += confidences[i];
      }
    });
  });
  lock.hold([&] { counts.commit(batch); });
}

inline void calibrate(const Batch& batch, int threads) {
  for_each_task(batch, threads, [&](auto&&... task) { count_by_confidence(batch, task...); });
}
