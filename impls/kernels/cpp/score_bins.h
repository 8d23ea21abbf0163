// Counts scores by their label and the highest threshold that they reach, on the CPU.
//
// One loop reads both inputs, finds the cells in vectors and counts those that it found a little earlier, so that
// memory, the vector units and the integer units all work at once.
#pragma once
#include "binary.h"
#include "histogram.h"

// Returns ScoreBins::bin of as many scores as a vector has ints, where `last` is the number of the last bin.
// Sets bits of `unusual` for any score that is not from 0 to 1.
INLINE Ints bins_of(const float* scores, Floats last, Ints& unusual) {
  const Floats score = load(scores), inside = smaller(larger(score, Floats{}), splat(1.0f));
  const Ints nearest = __builtin_convertvector(inside * last + 0.5f, Ints);
  unusual |= inside != score;
  return nearest + (inside < __builtin_convertvector(nearest, Floats) / last);
}

INLINE Ints bins_of(const double* scores, Doubles last, Ints& unusual) {
  int found[kLanes<int>];
  for (int half = 0; half < kLanes<int>; half += kLanes<double>) {
    const Doubles score = load(scores + half), inside = smaller(larger(score, Doubles{}), splat(1.0));
    const auto nearest = __builtin_convertvector(inside * last + 0.5, Vector<int, kLanes<double>>);
    const Doubles exact = __builtin_convertvector(nearest, Doubles);
    unusual |= Ints(inside != score);
    write_ints(found + half, inside < exact / last ? exact - 1 : exact);
  }
  return read<Ints>(found);
}

// Each of these loads a vector of labels, with 2 for any that is neither 0 nor 1.
INLINE Ints load_bits(const int* from) { return Ints(smaller(read<Words>(from), splat(2u))); }
INLINE Ints load_bits(const Index* from) {
  const auto [low, high] = load_halves(from);
  return in_order(Ints(smaller(Words(low | (high != 0)), splat(2u))));
}

// What a run held besides scores from 0 to 1, and labels that are 0 or 1.
struct Unusual {
  bool scores, labels;
};

// Counts whole vectors of rows: `place` turns a vector of cells into counters, and `add` raises one of those.
// A row whose label is neither 0 nor 1 gets a cell past those of the state.
template <class R, class L, class Place, class Add>
__attribute__((noinline)) Unusual add_cells(const R* scores, const L* labels, int count, int bins, Place place,
                                            Add add) {
  constexpr int kStep = kLanes<int>, kDelay = 64;
  alignas(kVectorBytes) int places[kRunRows];
  const Vector<R> last = splat(R(bins - 1));
  Ints unusual_scores{}, unusual_labels{};
  for (int i = 0; i < count + kDelay; i += kStep) {
    if (i < count) {
      prefetch_ahead(scores + i, kStep * sizeof(R));
      prefetch_ahead(labels + i, kStep * sizeof(L));
      const Ints label = load_bits(labels + i);
      unusual_labels |= label;
      write(places + i, place(bins_of(scores + i, last, unusual_scores) + label * bins));
    }
    if (i >= kDelay)
#pragma GCC unroll 16
      for (int lane = 0; lane < kStep; ++lane) add(places[i - kDelay + lane]);
  }
  return {any_lane(unusual_scores), any_lane(unusual_labels & 2)};
}

// Counts a run. Only if it holds something unusual, or ends inside a vector, is it read again from the cache.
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
  const int bins = int(batch.bins), cells = 2 * bins;
  Index* const state = counters_of(batch, 0);
  RowCounts counts;
  Index nans = 0;
  if (Histogram::repays(cells + bins, end - begin)) {
    Histogram histogram(cells + bins, end - begin);
    const auto place = histogram.counters_by_lane();
    const auto add = [&](int counter) { histogram.raise(counter); };
    for_each_run(batch, begin, end, kRunRows,
                 [&](const Run& run) { add_run<R>(batch, run, counts, nans, place, add); });
    lock.hold([&] {
      for (int cell = 0; cell < cells; ++cell) state[cell] += histogram[cell];
    });
  } else {
    const auto place = [](Ints cell) { return cell; };
    const auto add = [=](int cell) {
      if (cell < cells) ++state[cell];
    };
    for_each_run(batch, begin, end, kRunRows,
                 [&](const Run& run) { lock.hold([&] { add_run<R>(batch, run, counts, nans, place, add); }); });
  }
  lock.hold([&] { counts.commit(batch), *counters_of(batch, 1) += nans; });
}

inline void count_score_bins(const Batch& batch, int threads) {
  for_each_task(batch, threads, [&](auto&&... task) {
    with_score_type(batch, [&](auto score) { count_score_bins_of<decltype(score)>(batch, task...); });
  });
}
