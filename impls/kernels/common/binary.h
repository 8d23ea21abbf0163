// The statistics of scores from 0 to 1 and labels that are 0 or 1.
//
// `R` is the type that a score is compared in: double if it is a double or an integer, and else float.
// `count` calls add(state, cell, 0 or 1) for a score whose label is 0 or 1 and is not ignored. Such a score also
// goes to `bad_scores` if `is_bad_score`.
#pragma once
#include "labels.h"

// Counts the true, the predicted and the actual positives. A NaN is above no threshold.
struct BinaryCounts {
  static constexpr int kStates = 3;  // hits, predicted, actual
  template <class R, class Add>
  static INLINE void count(const Batch& batch, R score, bool positive, Index cell, Add add) {
    const bool predicted = score > R(batch.threshold);
    add(0, cell, predicted & positive);
    add(1, cell, predicted);
    add(2, cell, positive);
  }
};

// Both columns have `classes` values a row, and each has its own cell. Every value counts in `rows_seen`.
struct LabelCounts : BinaryCounts {};

// Counts the negatives, then the positives, by the highest threshold i / (bins - 1) that a score reaches.
struct ScoreBins {
  static constexpr int kStates = 2;  // 2 * bins counts, and the number of NaNs

  // The threshold is the rounded quotient, so only a division tells which side of it a score is on. NaN gives 0.
  template <class R>
  static INLINE int bin(R score, int bins) {
    const R last = R(bins - 1), inside = smaller(larger(score, R(0)), R(1));
    const int nearest = int(inside * last + R(0.5));
    return nearest - (inside < R(nearest) / last);
  }
  template <class R, class Add>
  static INLINE void count(const Batch& batch, R score, bool positive, Index, Add add) {
    add(0, positive * batch.bins + bin(score, int(batch.bins)), true);
    add(1, 0, score != score);
  }
};

// Counts each column's negatives, then its positives, by how many edges a score reaches. Both columns of the batch have
// `classes` values a row. The second state is only read: it has bins - 1 doubles in ascending order.
struct EdgeBins {
  // Finds the bins of N scores by halving, all in step, so that their loads overlap. A NaN reaches no edge.
  template <int N>
  static INLINE void find_bins(const Batch& batch, const double* scores, int (&reached)[N]) {
    const double* edges = static_cast<const double*>(batch.state[1]);
    for (int i = 0; i < N; ++i) reached[i] = 0;
    for (int span = int(batch.bins) - 1; span > 1; span -= span / 2)
      for (int i = 0; i < N; ++i) reached[i] += span / 2 & -int(edges[reached[i] + span / 2 - 1] <= scores[i]);
    for (int i = 0; i < N; ++i) reached[i] += edges[reached[i]] <= scores[i];
  }
  static INLINE Index cell(Index bins, int bin, bool positive, Index column) {
    return (2 * column + positive) * bins + bin;
  }
  template <class R, class Add>
  static INLINE void count(const Batch& batch, R score, bool positive, Index column, Add add) {
    const double wide = score;
    int bin[1];
    find_bins(batch, &wide, bin);
    add(0, cell(batch.bins, bin[0], positive, column), true);
  }
};
