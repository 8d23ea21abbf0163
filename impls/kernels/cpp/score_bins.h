// Counts scores by their label and the highest threshold that they reach, on the CPU.
//
// One loop reads both inputs, finds the cells in vectors and counts those that it found a little earlier, so that
// memory, the vector units and the integer units all work at once.
#pragma once
#include "binary.h"
#include "histogram.h"

// Returns ScoreBins::bin of as many scores as a vector has ints. Sets bits of `unusual` for any not from 0 to 1.
INLINE Ints bins_of(const float* scores, int bins, Ints& unusual) {
  const float last = float(bins - 1);
  const Floats score = load(scores), inside = smaller(larger(score, Floats{}), splat(1.0f));
  const Ints nearest = __builtin_convertvector(inside * last + 0.5f, Ints);
  unusual |= inside != score;
  return nearest + (inside < __builtin_convertvector(nearest, Floats) / last);
}

INLINE Ints bins_of(const double* scores, int bins, Ints& unusual) {
  int found[kLanes<int>];
  for (int half = 0; half < kLanes<int>; half += kLanes<double>) {
    const double last = bins - 1;
    const Doubles score = load(scores + half), inside = smaller(larger(score, Doubles{}), splat(1.0));
    const auto nearest = __builtin_convertvector(inside * last + 0.5, Vector<int, kLanes<double>>);
    const Doubles exact = __builtin_convertvector(nearest, Doubles);
    unusual |= Ints(inside != score);
    write_ints(found + half, inside < exact / last ? exact - 1 : exact);
  }
  return read<Ints>(found);
}

// Each of these loads a vector of labels that should be 0 or 1. `other` is 0 for those that are.
INLINE Ints load_bits(const int* from, Ints& other) { return other = read<Ints>(from) >> 1, read<Ints>(from); }
INLINE Ints load_bits(const Index* from, Ints& other) {
  const auto [low, high] = load_halves(from);
  const Ints label = in_order(high == 0 ? low : splat(-1));
  return other = label >> 1, label;
}

// What a run held besides scores from 0 to 1, and labels that are 0 or 1.
struct Unusual {
  bool scores, labels;
};

// Calls `add(place(cells))` for each lane of the cells of whole vectors of rows. A row whose label is neither 0
// nor 1 gets the cell after the last.
template <class R, class L, class Place, class Add>
__attribute__((noinline)) Unusual add_cells(const R* scores, const L* labels, int count, int bins, Place place, Add add) {
  constexpr int kStep = kLanes<int>, kDelay = 64;
  alignas(kVectorBytes) int places[kRunRows];
  Ints unusual_scores{}, unusual_labels{};
  for (int i = 0; i < count + kDelay; i += kStep) {
    if (i < count) {
      prefetch_ahead(scores + i, kStep * sizeof(R));
      prefetch_ahead(labels + i, kStep * sizeof(L));
      Ints other;
      const Ints label = load_bits(labels + i, other), cells = bins_of(scores + i, bins, unusual_scores) + (-label & bins);
      unusual_labels |= other;
      write(places + i, place(other == 0 ? cells : splat(2 * bins)));
    }
    if (i >= kDelay)
#pragma GCC unroll 16
      for (int lane = 0; lane < kStep; ++lane) add(places[i - kDelay + lane]);
  }
  return {any_lane(unusual_scores), any_lane(unusual_labels)};
}

// Counts a run: whole vectors of rows through `add_cells`, and all else in `counts`, `nans` and `add_one(cell)`.
template <class R, class Place, class Add>
INLINE void add_run(const Batch& batch, const Run& run, RowCounts& counts, Index& nans, Place place, Add add) {
  alignas(kVectorBytes) R buffer[kRunRows];
  alignas(kVectorBytes) int labels[kRunRows];
  const int bins = int(batch.bins), vectors = run.count & -kLanes<int>;
  const Slice given = second_of(batch, run);
  const R* const scores = read_values(first_of(batch, run), buffer);
  Unusual unusual;
  if (batch.second.type == kInt64 && given.stride == 1) {
    unusual = add_cells(scores, given.data<Index>(), vectors, bins, place, add);
    if (!unusual.scores && !unusual.labels && vectors == run.count) return void(counts.rows += vectors);
    read_targets(batch, 2, given, labels, counts);
  } else {
    read_targets(batch, 2, given, labels, counts);
    unusual = add_cells(scores, labels, vectors, bins, place, add);
  }
  for (int i = unusual.scores ? 0 : vectors; i < run.count; ++i) {
    if (labels[i] < 0) continue;
    nans += scores[i] != scores[i];
    counts.bad_scores += is_bad_score(scores[i]);
    if (i >= vectors) add(place(splat(labels[i] * bins + ScoreBins::bin(scores[i], bins)))[0]);
  }
}

template <class R>
void count_score_bins_of(const Batch& batch, Index begin, Index end, Lock& lock) {
  const int cells = 2 * int(batch.bins);
  Index* const state = counters_of(batch, 0);
  RowCounts counts;
  Index nans = 0;
  if (Histogram::repays(cells + 1, end - begin)) {
    Histogram histogram(cells + 1, end - begin);
    const auto place = [&](Ints cell) { return histogram.counter(cell, lane_numbers<int>()); };
    const auto add = [&](int counter) { histogram.raise(counter); };
    for_each_run(batch, begin, end, kRunRows, [&](const Run& run) { add_run<R>(batch, run, counts, nans, place, add); });
    lock.hold([&] {
      for (int cell = 0; cell < cells; ++cell) state[cell] += histogram[cell];
    });
  } else {
    const auto place = [](Ints cell) { return cell; };
    const auto add = [=](int cell) { cell < cells && ++state[cell]; };
    for_each_run(batch, begin, end, kRunRows, [&](const Run& run) { lock.hold([&] { add_run<R>(batch, run, counts, nans, place, add); }); });
  }
  lock.hold([&] { counts.commit(batch), *counters_of(batch, 1) += nans; });
}

inline void count_score_bins(const Batch& batch, int threads) {
  for_each_task(batch, threads, [&](auto&&... task) {
    with_score_type(batch, [&](auto score) { count_score_bins_of<decltype(score)>(batch, task...); });
  });
}
