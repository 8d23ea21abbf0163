// Counts scores from 0 to 1 with labels that are 0 or 1. Here every score is a row: plans.py makes the columns of
// LabelCounts and EdgeBins the innermost dimension, so that a row's number gives its column.
#pragma once
#include "../common/binary.h"
#include "counters.cuh"
#include "loads.cuh"

// Keeps one thread's amounts of a statistic's own states. A state of one cell is a register.
template <class Statistic>
struct OwnStates {
  unsigned counts[3] = {};
  INLINE explicit OwnStates(const Launch&) {}
  INLINE void add(int state, int, bool one) { counts[state] += one; }
  INLINE void flush() const {}
};

template <>
struct OwnStates<LabelCounts> {
  const unsigned counts[3] = {};
  const Histogram<3> histogram;
  INLINE explicit OwnStates(const Launch& launch) : histogram(launch, launch.batch.classes) {}
  INLINE void add(int state, int cell, bool one) const {
    if (one) histogram.add(state, cell, 1);
  }
  INLINE void flush() const { histogram.flush(); }
};

template <>
struct OwnStates<ScoreBins> {
  unsigned counts[3] = {};
  const Histogram<1> histogram;
  INLINE explicit OwnStates(const Launch& launch) : histogram(launch, 2 * launch.batch.bins) {}
  INLINE void add(int state, int cell, bool one) {
    if (state > 0) counts[state] += one;
    else if (one) histogram.add(0, cell, 1);
  }
  INLINE void flush() const { histogram.flush(); }
};

template <>
struct OwnStates<EdgeBins> {
  const unsigned counts[3] = {};
  const Histogram<1> histogram;
  INLINE explicit OwnStates(const Launch& launch) : histogram(launch, 2 * launch.batch.classes * launch.batch.bins) {}
  INLINE void add(int, int cell, bool one) const {
    if (one) histogram.add(0, cell, 1);
  }
  INLINE void flush() const { histogram.flush(); }
};

// Returns 0 for a label of 0 or 1.
INLINE Index other_bits(Index label) { return label & ~Index(1); }
INLINE unsigned other_bits(int label) { return label & ~1; }
INLINE unsigned other_bits(float label) { return label == 1 ? 0 : bit_cast<unsigned>(label) << 1; }

// Takes the scores of one thread. Every thread of the block must construct it and call `flush`.
template <class Statistic>
struct ScoreCounter {
  const Launch& launch;
  OwnStates<Statistic> own{launch};
  unsigned rows = 0, bad_labels = 0, bad_scores = 0;

  INLINE explicit ScoreCounter(const Launch& launch) : launch(launch) {}

  // Only LabelCounts and EdgeBins use a column, so the compiler drops this work for the others.
  INLINE int column_of(Index row) const {
    return int(row - divide(row, launch.batch.classes, launch.class_reciprocal) * launch.batch.classes);
  }

  // Returns whether the row goes on to `count`. A float cannot hold every ignore_index.
  template <class R, class Label>
  INLINE bool admit(R score, Label label) {
    const Batch& batch = launch.batch;
    const Label ignored = Label(batch.ignore_index);
    const bool kept = !(batch.has_ignore_index && Index(ignored) == batch.ignore_index) | (label != ignored);
    const bool is_bad_label = other_bits(label) != 0;
    rows += kept;
    bad_labels += kept & is_bad_label;
    bad_scores += kept & is_bad_score(score);
    return kept & !is_bad_label;
  }

  template <class R>
  INLINE void count(R score, bool positive, int column, bool admitted = true) {
    Statistic::count(launch.batch, score, positive, column,
                     [&](int state, Index cell, bool one) { own.add(state, int(cell), admitted & one); });
  }

  // Most packs have nothing bad or ignored, and one test for all their rows shows that: no metric ignores 0 or 1.
  // The + makes an int of a byte or a bool.
  template <class T, class Label, int N>
  INLINE void count_pack(const Pack<T, N>& scores, const Pack<Label, N>& labels, Index row) {
    float lowest = 0, highest = 0;
    decltype(other_bits(+Label{})) others = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      lowest = fminf(lowest, real(scores[i])), highest = fmaxf(highest, real(scores[i]));
      others |= other_bits(+labels[i]);
    }
    unsigned skipped = 0;  // a bit a row
    if (others || lowest < 0 || highest > 1) {
#pragma unroll
      for (int i = 0; i < N; ++i) skipped |= unsigned(!admit(real(scores[i]), +labels[i])) << i;
    } else {
      rows += N;
    }

    int column = column_of(row);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      count(real(scores[i]), labels[i] == 1, column, !(skipped & 1u << i));
      column = column + 1 == int(launch.batch.classes) ? 0 : column + 1;
    }
  }

  INLINE void flush() const {
    const Batch& batch = launch.batch;
    own.flush();
    flush_counts(launch, {rows, bad_labels, bad_scores, own.counts[0], own.counts[1], own.counts[2]},
                 {batch.rows_seen, batch.bad_labels, batch.bad_scores, batch.state[0], batch.state[1], batch.state[2]});
  }
};

// Counts scores and labels of any types, strides and addresses.
template <class Statistic>
INLINE void count_any_scores(const Launch& launch) {
  struct Row {
    double score;
    Index label;
  };
  const Batch& batch = launch.batch;
  ScoreCounter<Statistic> counter(launch);
  stream<2>(
      thread_in_grid(), batch.rows, threads_in_grid(),
      [&](Index row) {
        const Offsets at = locate(launch, row);
        return Row{value_at(batch.first, at.first), label_at(batch.second, at.second)};
      },
      [&](Row loaded, Index row) {
        if (!counter.admit(loaded.score, loaded.label)) return;
        if (batch.first.type < kFloat64)
          counter.count(float(loaded.score), loaded.label == 1, counter.column_of(row));
        else
          counter.count(loaded.score, loaded.label == 1, counter.column_of(row));
      });
  counter.flush();
}

// Counts aligned lines of adjacent values. A pack is 4 rows, or 8 where neither column then exceeds one load.
template <class Statistic, class T, class Label>
INLINE void count_packed_scores(const Launch& launch) {
  constexpr int kPack = sizeof(T) > 2 || sizeof(Label) > 2 ? 4 : 8;
  constexpr int kDepth = kPack * (sizeof(T) + sizeof(Label)) < 32 ? 4 : 2;
  ScoreCounter<Statistic> counter(launch);
  stream_packs<kPack, kDepth, T, Label>(
      launch, [&](const auto& scores, const auto& labels, Index row) { counter.count_pack(scores, labels, row); });
  counter.flush();
}
