// Counts scores by their label and the highest threshold that they reach, on the CPU.
#pragma once
#include "binary.h"
#include "histogram.h"

// Finds each score's cell, as ScoreBins::count does. One whose label is ignored or bad gets the cell after the last.
template <class R>
__attribute__((noinline)) void find_cells(const R* scores, const int* labels, int count, int bins, int* __restrict cells,
                                          RowCounts& counts, Index& nans) {
  using Narrow = Vector<int, kLanes<R>>;
  using Unsigned = Vector<unsigned, kLanes<R>>;
  const R last = R(bins - 1);
  Vector<Whole<R>> outside{};
  int i = 0;
  for (; i + kLanes<R> <= count; i += kLanes<R>) {
    prefetch_ahead(scores + i, 1);
    const Vector<R> score = load(scores + i), inside = smaller(larger(score, Vector<R>{}), splat(R(1)));
    const auto nearest = __builtin_convertvector(inside * last + R(0.5), Narrow);
    const auto falls_short = inside < __builtin_convertvector(nearest, Vector<R>) / last;
    const auto cell = Unsigned(read<Narrow>(labels + i) * bins + nearest + __builtin_convertvector(falls_short, Narrow));
    write(cells + i, smaller(cell, Unsigned{} + unsigned(2 * bins)));
    outside |= inside != score;
  }
  for (int row = any_lane(Ints(outside)) ? 0 : i; row < count; ++row) {
    nans += (labels[row] >= 0) & (scores[row] != scores[row]);
    counts.bad_scores += (labels[row] >= 0) & is_bad_score(scores[row]);
  }
  for (; i < count; ++i) cells[i] = labels[i] < 0 ? 2 * bins : labels[i] * bins + ScoreBins::bin(scores[i], bins);
}

inline void count_score_bins_of(const Batch& batch, Index begin, Index end, Lock& lock) {
  const int bins = int(batch.bins);
  const bool counts_apart = Histogram::repays(2 * bins + 1, end - begin);
  Histogram histogram(counts_apart ? 2 * bins + 1 : 0, end - begin);
  Index* const state = counters_of(batch, 0);
  RowCounts counts;
  Index nans = 0;
  for_each_run(batch, begin, end, kRunRows, [&](const Run& run) {
    alignas(kVectorBytes) int labels[kRunRows], cells[kRunRows];
    read_targets(batch, 2, second_of(batch, run), labels, counts);
    with_score_type(batch, [&](auto score) {
      alignas(kVectorBytes) decltype(score) buffer[kRunRows];
      find_cells(read_values(first_of(batch, run), buffer), labels, run.count, bins, cells, counts, nans);
    });
    if (counts_apart) return histogram.add(cells, run.count);
    lock.hold([&] {
      for (int i = 0; i < run.count; ++i)
        if (cells[i] < 2 * bins) ++state[cells[i]];
    });
  });
  lock.hold([&] {
    counts.commit(batch);
    *counters_of(batch, 1) += nans;
    for (int cell = 0; counts_apart && cell < 2 * bins; ++cell) state[cell] += histogram[cell];
  });
}

inline void count_score_bins(const Batch& batch, int threads) {
  for_each_task(batch, threads, [&](auto&&... task) { count_score_bins_of(batch, task...); });
}
