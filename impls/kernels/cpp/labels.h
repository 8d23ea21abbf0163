// Reads labels of any type as ints: each is a class, kIgnored or kBad.
#pragma once
#include "../common/labels.h"
#include "runs.h"
#include "simd_ints.h"

constexpr int kIgnored = -1, kBad = -2;

INLINE Index* counters_of(const Batch& batch, int state) { return static_cast<Index*>(batch.state[state]); }

// What a task adds to the states that every statistic of labels has.
struct RowCounts {
  Index rows = 0, bad_labels = 0, bad_scores = 0;

  void commit(const Batch& batch) const {
    *batch.rows_seen += rows;
    *batch.bad_labels += bad_labels;
    if (bad_scores) *batch.bad_scores += bad_scores;
  }
};

// Each of these loads a vector of labels, and sets bits of `inexact` for any that an int does not hold.
INLINE Ints load_labels(const int* from, Ints&) { return read<Ints>(from); }
INLINE Ints load_labels(const Byte* from, Ints&) { return load_bytes(from); }
INLINE Ints load_labels(const Bool* from, Ints&) { return smaller(load_bytes(&from->byte), splat(1)); }
INLINE Ints load_labels(const Index* from, Ints& inexact) {
  const auto [low, high] = load_halves(from);
  inexact |= high ^ (low >> 31);
  return in_order(low);
}
template <class T>
INLINE Ints load_labels(const T* from, Ints& inexact) {
  const Floats values = load(from);
  const Ints whole = __builtin_convertvector(smaller(larger(values, splat(-0x1p30f)), splat(0x1p30f)), Ints);
  inexact |= __builtin_convertvector(whole, Floats) != values;
  return whole;
}

// Reads whole vectors of adjacent labels, and returns how many labels that was. Returns 0 if any may be bad.
template <bool Ignores, class T>
INLINE int read_good_labels(const Batch& batch, Index classes, const T* from, int count, int* __restrict labels,
                            Index& ignored) {
  const Ints ignore_index = splat(int(batch.ignore_index));
  Ints inexact{}, skipped{};
  Words highest{};
  int i = 0;
#pragma GCC unroll 2
  for (; i + kLanes<int> <= count; i += kLanes<int>) {
    prefetch_ahead(from + i, kLanes<int> * sizeof(T));
    const Ints some = load_labels(from + i, inexact), skip = Ignores ? some == ignore_index : Ints{};
    highest = larger(highest, Words(some & ~skip));
    skipped -= skip;
    write(labels + i, some | skip);
  }
  if (any_lane(inexact | (highest >= unsigned(classes)))) return 0;
  if (Ignores) ignored = sum_of_lanes(skipped);
  return i;
}

// Fills `labels`, and adds them to `counts`. Predicted labels are read with `Ignores` false.
template <bool Ignores>
__attribute__((noinline)) void read_labels(const Batch& batch, Index classes, const Slice& slice,
                                           int* __restrict labels, RowCounts& counts) {
  Index ignored = 0, bad = 0;
  int i = 0;
  const auto read_vectors = [&](auto label) {
    i = read_good_labels<Ignores>(batch, classes, slice.data<decltype(label)>(), slice.count, labels, ignored);
  };
  const Column& column = slice.column;
  if (slice.stride == 1 && slice.count >= kLanes<int>) {
    if (column.type == kInt64) read_vectors(Index{});
    if (column.type == kInt32) read_vectors(int{});
    if (column.type == kUInt8) read_vectors(Byte{});
    if (column.type == kBool) read_vectors(Bool{});
    if (column.type == kFloat32) read_vectors(float{});
    if (column.type == kFloat16) read_vectors(Half{});
    if (column.type == kBFloat16) read_vectors(BFloat{});
  }
  for (; i < slice.count; ++i) {
    const Index label = label_at(column, slice.offset + i * slice.stride);
    const bool skip = Ignores && label == batch.ignore_index, good = is_class(label, classes);
    labels[i] = (good ? int(label) : kBad) | -int(skip);
    ignored += skip;
    bad += !skip & !good;
  }
  counts.rows += slice.count - ignored;
  counts.bad_labels += bad;
}

INLINE void read_targets(const Batch& batch, Index classes, const Slice& slice, int* labels, RowCounts& counts) {
  (batch.has_ignore_index ? read_labels<true> : read_labels<false>)(batch, classes, slice, labels, counts);
}

// Counts the probabilities outside [0, 1] among fewer than 2^31 evenly spaced ones.
template <class T>
__attribute__((noinline)) Index count_bad_scores(const T* scores, Index stride, Index count) {
  using R = Real<T>;
  Vector<Whole<R>> marks{};
  Index i = 0;
#pragma GCC unroll 2
  for (; stride == 1 && i + kLanes<R> <= count; i += kLanes<R>) {
    const auto some = load(scores + i);
    marks -= (some < 0) | (some > 1);
  }
  Index bad = sum_of_lanes(marks);
  for (; i < count; ++i) bad += is_bad_score(real(scores[i * stride]));
  return bad;
}

// Loads as many labels as a vector has `R`s, in integers of that width.
template <class R>
INLINE Vector<Whole<R>> load_wholes(const int* labels) {
  return __builtin_convertvector(read<Vector<int, kLanes<R>>>(labels), Vector<Whole<R>>);
}

template <class V>
INLINE void write_ints(int* to, V wholes) {
  write(to, __builtin_convertvector(wholes, Vector<int, sizeof(V) / sizeof(wholes[0])>));
}
