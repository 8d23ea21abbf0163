// The statistics of classification. Each is a scan, which reduces a row of scores to one outcome, and a
// rule for which counters that outcome raises.
#pragma once
#include "labels.h"

// Compares as argmax does: NaN is above everything, and of two equal scores the earlier class wins.
template <class R>
INLINE bool outranks(R x, Index x_class, R y, Index y_class) {
  const bool above = !(x <= y) & (y == y), below = !(y <= x) & (x == x);
  return above | (!below & (x_class < y_class));
}

// A scan sees each score once, through `next` if its classes come in ascending order and else through `any`.
// Scans of parts of a row merge. No kernel is offered for over 2^30 classes, so an int holds a class.
template <class R>
struct FirstMaximum {
  R score;  // the highest
  int outcome;  // the predicted class

  // Class 0 is also the answer for a row of nothing but -inf.
  static INLINE FirstMaximum start(R, int) { return {R(bit_cast<float>(0xff800000u)), 0}; }
  INLINE void next(R x, int index) { take(!(x <= score) & (score == score), x, index); }
  INLINE void any(R x, int index) { take(outranks(x, index, score, outcome), x, index); }
  INLINE void merge(const FirstMaximum& other) { any(other.score, other.outcome); }
  INLINE void take(bool better, R x, int index) {
    score = better ? x : score;
    outcome = better ? index : outcome;
  }
};

template <class R>
struct RankOfLabel {
  R score;  // the label's own
  int label;
  int outcome;  // how many classes outrank the label

  static INLINE RankOfLabel start(R score, int label) { return {score, label, 0}; }
  INLINE void next(R x, int index) { any(x, index); }
  INLINE void any(R x, int index) { outcome += outranks(x, index, score, label); }
  INLINE void merge(const RankOfLabel& other) { outcome += other.outcome; }
};

// A statistic has `kStates` arrays of `cells` counters. `count` calls add(state, cell, 0 or 1), and may be
// given only a label and an outcome that are classes.
struct ByPrediction {
  static constexpr bool kRanks = false;
  template <class R>
  using Scan = FirstMaximum<R>;
};

struct OneCounter {
  static constexpr int kStates = 1;
  static INLINE Index cells(Index) { return 1; }
};

struct Hits : ByPrediction, OneCounter {
  template <class Add>
  static INLINE void count(Index predicted, Index label, Index, Index, Add add) {
    add(0, 0, predicted == label);
  }
};

struct TopKHits : OneCounter {
  static constexpr bool kRanks = true;
  template <class R>
  using Scan = RankOfLabel<R>;
  template <class Add>
  static INLINE void count(Index rank, Index, Index, Index k, Add add) {
    add(0, 0, rank < k);
  }
};

struct ClassCounts : ByPrediction {
  static constexpr int kStates = 3;  // hits, predicted, actual
  static INLINE Index cells(Index classes) { return classes; }
  template <class Add>
  static INLINE void count(Index predicted, Index label, Index, Index, Add add) {
    add(0, label, predicted == label);
    add(1, predicted, true);
    add(2, label, true);
  }
};

struct Confusion : ByPrediction {
  static constexpr int kStates = 1;
  static INLINE Index cells(Index classes) { return classes * classes; }
  template <class Add>
  static INLINE void count(Index predicted, Index label, Index classes, Index, Add add) {
    add(0, label * classes + predicted, true);
  }
};

// States: the hits, and the sum of the confidences, in each bin. A row's confidence is its highest score. Each
// of its scores goes to `bad_scores` if `is_bad_score`.
struct Calibration : ByPrediction {
  // A bin includes its upper edge. NaN goes to the first, and makes its sum NaN.
  static INLINE int bin(double confidence, int bins) {
    const double scaled = smaller(larger(confidence * bins, 1.0), double(bins));
    return int(scaled) - (int(scaled) == scaled);
  }
};
