// Counts the true, the predicted and the actual positives on the CPU: in all, or for each of several labels.
#pragma once
#include "../common/binary.h"
#include "labels.h"

template <class R>
using Marks = Vector<Whole<R>>;  // the result of comparing vectors: -1 for true

// Calls `use` with a value of the type that the batch's scores are compared in.
template <class Use>
INLINE void with_score_type(const Batch& batch, Use use) {
  is_float(batch.first.type) && batch.first.type != kFloat64 ? use(float{}) : use(double{});
}

// Counts some scores and their labels. `add_vector(state, i, marks)` gets -1 for each of a vector of scores, from
// the i-th on, that counts in that state. `add(state, i, one)` gets the scores that fill no vector.
template <class R, class AddVector, class Add>
INLINE void mark_positives(const Batch& batch, const Slice& first, const Slice& second, RowCounts& counts,
                           AddVector add_vector, Add add) {
  alignas(kVectorBytes) R buffer[kRunRows];
  alignas(kVectorBytes) int labels[kRunRows];
  read_targets(batch, 2, second, labels, counts);
  const R* const scores = read_values(first, buffer);
  const Vector<R> threshold = splat(R(batch.threshold));
  const int count = first.count;
  Marks<R> bad{};
  int i = 0;
  for (; i + kLanes<R> <= count; i += kLanes<R>) {
    prefetch_ahead(scores + i, 1);
    const auto label = load_wholes<R>(labels + i);
    const auto score = Vector<R>(Marks<R>(load(scores + i)) & (label > kIgnored));  // 0 is above no threshold
    const Marks<R> predicted = score > threshold, positive = label > 0;
    add_vector(0, i, predicted & positive);
    add_vector(1, i, predicted);
    add_vector(2, i, positive);
    bad -= (score < 0) | (score > 1);
  }
  counts.bad_scores += sum_of_lanes(bad);
  for (; i < count; ++i) {
    if (labels[i] < 0) continue;
    BinaryCounts::count(batch, scores[i], labels[i], i, add);
    counts.bad_scores += is_bad_score(scores[i]);
  }
}

template <class R>
void count_positives_of(const Batch& batch, Index begin, Index end, Lock& lock) {
  RowCounts counts;
  Index totals[3] = {};
  // Runs are short, so that the labels and the scores come from memory at the same time.
  for_each_run(batch, begin, end, kRunRows / 4, [&](const Run& run) {
    Marks<R> sums[3] = {};
    mark_positives<R>(
        batch, first_of(batch, run), second_of(batch, run), counts,
        [&](int state, int, Marks<R> marks) { sums[state] -= marks; },
        [&](int state, Index, bool one) { totals[state] += one; });
#pragma GCC unroll 3
    for (int state = 0; state < 3; ++state) totals[state] += sum_of_lanes(sums[state]);
  });
  lock.hold([&] {
    counts.commit(batch);
    for (int state = 0; state < 3; ++state) *counters_of(batch, state) += totals[state];
  });
}

inline void count_positives(const Batch& batch, int threads) {
  for_each_task(batch, threads, [&](auto&&... task) {
    with_score_type(batch, [&](auto score) { count_positives_of<decltype(score)>(batch, task...); });
  });
}

// Counts `width` labels, from the one numbered `left` on, in rows too few to overflow an int.
template <class R>
void count_strip(const Batch& batch, Index begin, Index end, Index left, int width, Lock& lock) {
  const Column &first = batch.first, &second = batch.second;
  const auto has_no_gaps = [&](const Column& column) { return column.strides[0] == width * column.class_stride; };
  // Short rows without gaps are read several at a time as one longer row, which fills the vectors.
  const Index most = smaller<Index>(kRunRows / width, divide_up(end - begin, 8 * kLanes<R>) * kLanes<R>);
  const Index joined = has_no_gaps(first) && has_no_gaps(second) ? most : 1;
  alignas(kVectorBytes) Whole<R> sums[3][kRunRows];
  for (auto& some : sums) __builtin_memset(some, 0, joined * width * sizeof(R));
  RowCounts counts;
  for (Index row = begin; row < end; row += joined) {
    const auto slice = [&](const Column& column) {
      const Index offset = row * column.strides[0] + left * column.class_stride;
      return Slice{column, offset, column.class_stride, int(smaller(joined, end - row) * width)};
    };
    mark_positives<R>(
        batch, slice(first), slice(second), counts,
        [&](int state, int i, Marks<R> marks) { write(sums[state] + i, read<Marks<R>>(sums[state] + i) - marks); },
        [&](int state, Index i, bool one) { sums[state][i] += one; });
  }
  lock.hold([&] {
    counts.commit(batch);
    for (int state = 0; state < 3; ++state)
      for (Index copy = 0; copy < joined; ++copy)
        for (int label = 0; label < width; ++label)
          counters_of(batch, state)[left + label] += sums[state][copy * width + label];
  });
}

inline void count_positives_by_label(const Batch& batch, int threads) {
  constexpr Index kMostRows = 1 << 30;
  for_each_task(batch, threads, [&](Index begin, Index end, Lock& lock) {
    for (; begin < end; begin += kMostRows)
      for (Index left = 0; left < batch.classes; left += kRunRows)
        with_score_type(batch, [&](auto score) {
          const int width = int(smaller<Index>(kRunRows, batch.classes - left));
          count_strip<decltype(score)>(batch, begin, smaller(end, begin + kMostRows), left, width, lock);
        });
  });
}

// Counts some scores and their labels, of which the first is in this column.
inline void count_edge_run(const Batch& batch, const Slice& first, const Slice& second, Index column, Lock& lock) {
  alignas(kVectorBytes) double buffer[kRunRows];
  alignas(kVectorBytes) int labels[kRunRows];
  constexpr int kTogether = 32;
  int bins[kRunRows / kTogether][kTogether];
  const int count = first.count, together = count & -kTogether;
  RowCounts counts;
  read_targets(batch, 2, second, labels, counts);
  const double* const scores = read_values(first, buffer);
  for (int i = 0; i < together; i += kTogether) EdgeBins::find_bins(batch, scores + i, bins[i / kTogether]);
  for (int i = together; i < count; ++i) {
    int bin[1];
    EdgeBins::find_bins(batch, scores + i, bin);
    bins[i / kTogether][i % kTogether] = bin[0];
  }
  if (count_bad_scores(scores, 1, count))
    for (int i = 0; i < count; ++i) counts.bad_scores += (labels[i] >= 0) & is_bad_score(scores[i]);
  lock.hold([&] {
    counts.commit(batch);
    Index* const state = counters_of(batch, 0);
    const Index width = batch.classes, bins_each = batch.bins;
    for (unsigned i = 0; i < unsigned(count); ++i) {
      state[EdgeBins::cell(bins_each, bins[i / kTogether][i % kTogether], labels[i] == 1, column)] += labels[i] >= 0;
      column = column + 1 == width ? 0 : column + 1;
    }
  });
}

inline void count_edge_bins(const Batch& batch, int threads) {
  const Index width = batch.classes;
  const auto has_no_gaps = [&](const Column& column) { return column.strides[0] == width * column.class_stride; };
  for_each_task(batch, threads, [&](Index begin, Index end, Lock& lock) {
    // Rows without gaps are read as one long row.
    const Index joined = has_no_gaps(batch.first) && has_no_gaps(batch.second) ? end - begin : 1;
    for (Index row = begin; row < end; row += joined)
      for (Index left = 0; left < joined * width; left += kRunRows) {
        const auto slice = [&](const Column& column) {
          const Index offset = row * column.strides[0] + left * column.class_stride;
          return Slice{column, offset, column.class_stride, int(smaller<Index>(kRunRows, joined * width - left))};
        };
        count_edge_run(batch, slice(batch.first), slice(batch.second), left % width, lock);
      }
  });
}
