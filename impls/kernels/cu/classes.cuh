// Counts the outcomes of rows of class scores, which scans.cuh reads, and of predicted labels.
#pragma once
#include "../common/classes.h"
#include "counters.cuh"
#include "loads.cuh"

// What stands for a label that is no class.
constexpr int kIgnored = -1, kBad = -2;

INLINE int class_of(const Batch& batch, Index label) {
  return is_ignored(batch, label) ? kIgnored : is_class(label, batch.classes) ? int(label) : kBad;
}

struct LabelsSeen {
  unsigned rows = 0, bad_labels = 0;

  // Returns whether the row goes on to be counted.
  INLINE bool admit(int label) {
    rows += label != kIgnored;
    bad_labels += label == kBad;
    return label >= 0;
  }
};

// Takes the rows of one thread. Every thread of the block must construct it and call `flush`.
//
// Maps have large areas of one class, so rows with the same label and outcome in succession are added at once.
template <class Statistic>
struct RowCounter : LabelsSeen {
  template <class R>
  using Scan = typename Statistic::template Scan<R>;
  const Launch& launch;
  const Histogram<Statistic::kStates> histogram{launch, Statistic::cells(launch.batch.classes)};
  int last_outcome = 0, last_label = 0;
  unsigned repeats = 0;

  INLINE explicit RowCounter(const Launch& launch) : launch(launch) {}

  template <class RowScan>
  INLINE void count(const RowScan& scan, int label) {
    if (admit(label)) add(scan.outcome, label);
  }

  INLINE void add(int outcome, int label) {
    if ((outcome != last_outcome) | (label != last_label)) add_repeats();
    last_outcome = outcome, last_label = label, ++repeats;
  }

  INLINE void add_repeats() {
    if (!repeats) return;
    const Batch& batch = launch.batch;
    Statistic::count(last_outcome, last_label, batch.classes, batch.k, [&](int state, Index cell, bool one) {
      if (one) histogram.add(state, cell, repeats);
    });
    repeats = 0;
  }

  INLINE void flush() {
    add_repeats();
    histogram.flush();
    flush_counts(launch, {rows, bad_labels}, {launch.batch.rows_seen, launch.batch.bad_labels});
  }
};

// Finds the highest of a row's probabilities, and counts those outside [0, 1].
template <class R>
struct CheckedMaximum : FirstMaximum<R> {
  using Maximum = FirstMaximum<R>;
  int bad_scores;

  static INLINE CheckedMaximum start(R own, int label) { return {Maximum::start(own, label), 0}; }
  INLINE void next(R x, int index) { Maximum::next(x, index), bad_scores += is_bad_score(x); }
  INLINE void any(R x, int index) { Maximum::any(x, index), bad_scores += is_bad_score(x); }
  INLINE void merge(const CheckedMaximum& other) { Maximum::merge(other), bad_scores += other.bad_scores; }
};

template <>
struct RowCounter<Calibration> : LabelsSeen {
  template <class R>
  using Scan = CheckedMaximum<R>;
  const Launch& launch;
  const Histogram<1, double, double, 1> confidence{launch, launch.batch.bins};
  const Histogram<1> hits{launch, launch.batch.bins, confidence.parts + confidence.size()};
  unsigned bad_scores = 0;

  INLINE explicit RowCounter(const Launch& launch) : launch(launch) {}

  template <class R>
  INLINE void count(const Scan<R>& scan, int label) {
    if (!admit(label)) return;
    const int bin = Calibration::bin(scan.score, int(launch.batch.bins));
    bad_scores += scan.bad_scores;
    confidence.add(0, bin, scan.score);
    if (scan.outcome == label) hits.add(0, bin, 1);
  }

  INLINE void flush() {
    const Batch& batch = launch.batch;
    confidence.flush();
    hits.flush();
    flush_counts(launch, {rows, bad_labels, bad_scores}, {batch.rows_seen, batch.bad_labels, batch.bad_scores});
  }
};

// Counts predicted labels of any type and layout.
template <class Statistic>
INLINE void count_labels(const Launch& launch) {
  const Batch& batch = launch.batch;
  RowCounter<Statistic> counter(launch);
  stream<2>(
      thread_in_grid(), batch.rows, threads_in_grid(),
      [&](Index row) {
        const Offsets at = locate(launch, row);
        return Array<Index, 2>{{label_at(batch.first, at.first), label_at(batch.second, at.second)}};
      },
      [&](Array<Index, 2> labels, Index) {
        const int label = class_of(batch, labels.values[1]);
        const bool is_predicted = is_class(labels.values[0], batch.classes);
        counter.bad_labels += !is_predicted & (label != kIgnored);
        if (counter.admit(label) && is_predicted) counter.add(int(labels.values[0]), label);
      });
  counter.flush();
}
