// Counts classes on the CPU: a block of rows is scanned into outcomes, and then those are counted.
#pragma once
#include "pool.h"
#include "scans.h"

constexpr int kBlockRows = 512;
constexpr int kFewClasses = 32;
constexpr int kManyClasses = 192;  // from here on, stopping early saves more than its mispredicted branches cost

template <class Scan, class T>
__attribute__((noinline)) int scan_by_score(const Batch& batch, const T* row, int label) {
  auto scan = Scan::start(real(row[label * batch.class_stride]), label);
  for (int i = 0; i < batch.classes; ++i) scan.next(real(row[i * batch.class_stride]), i);
  return scan.outcome;
}

// Counts the rows, from `begin` on, that a vector scan may read without leaving the tensor.
template <class T>
Index vector_rows(const Batch& batch, Index begin) {
  const Index excess = kLanes<Real<T>> - batch.classes, stride = batch.first.stride;
  if (batch.class_stride != 1 || (excess > 0 && stride == 0)) return 0;
  return larger<Index>(0, batch.rows - begin - (excess > 0 ? divide_up(excess, stride) : 0));
}

template <class T>
__attribute__((noinline)) void rank_labels(const Batch& batch, Index begin, int count, const Index* labels,
                                           Index* __restrict ranks) {
  const Index stride = batch.first.stride, vectors = vector_rows<T>(batch, begin);
  const int classes = int(batch.classes);
  const bool only_first = batch.k == 1 && classes >= kManyClasses;
  const T* const rows = row_of<T>(batch.first, begin);
  for (int i = 0; i < count; ++i) {
    const T* row = rows + i * stride;
    // A row with a bad label is scanned as if it were of class 0, and then not counted.
    const int label = is_class(labels[i], classes) ? int(labels[i]) : 0;
    int rank = kUnsure;
    prefetch_ahead(row, 1);
    if (i < vectors)
      rank = classes < kLanes<Real<T>> ? rank_in_part(row, classes, label)
             : only_first              ? rank_if_first(row, classes, label)
                                       : rank_in_many(row, classes, label);
    ranks[i] = __builtin_expect(rank == kUnsure, 0) ? scan_by_score<RankOfLabel<Real<T>>>(batch, row, label) : rank;
  }
}

template <class T>
__attribute__((noinline)) void predict(const Batch& batch, Index begin, int count, Index* __restrict predicted) {
  using R = Real<T>;
  const Index stride = batch.first.stride;
  const int classes = int(batch.classes), vectors = int(smaller<Index>(count, vector_rows<T>(batch, begin)));
  const T* const rows = row_of<T>(batch.first, begin);
  const auto by_score = [&](int from, int to) {
    for (int i = from; i < to; ++i) predicted[i] = scan_by_score<FirstMaximum<R>>(batch, rows + i * stride, 0);
  };

  int i = 0;
  if (classes == 2 && stride == 2 && batch.class_stride == 1 && !std::is_same_v<T, Half>) {
    // The compiler vectorises this across the rows.
    for (; i < count; ++i) {
      const R no = real(rows[2 * i]), yes = real(rows[2 * i + 1]);
      predicted[i] = !(yes <= no) & (no == no);
    }
  } else if (classes <= kGroup * kLanes<R>) {
    for (; i + kLanes<R> <= vectors; i += kLanes<R>) {
      const T* some = rows + i * stride;
      const bool sure = classes <= kLanes<R>       ? first_maxima_of_few<1>(some, stride, classes, predicted + i)
                        : classes <= 2 * kLanes<R> ? first_maxima_of_few<2>(some, stride, classes, predicted + i)
                                                   : first_maxima_of_few<kGroup>(some, stride, classes, predicted + i);
      if (!sure) by_score(i, i + kLanes<R>);
    }
  } else {
    for (; i < vectors; ++i)
      if ((predicted[i] = first_maximum_of_many(rows + i * stride, classes)) == kUnsure) by_score(i, i + 1);
  }
  by_score(i, count);
}

// Returns the labels as adjacent int64 values: in place if they are that already, else copied to `buffer`.
inline const Index* read_labels(const Column& column, Index begin, int count, Index* buffer) {
  if (column.type == kInt64 && column.stride == 1) return row_of<Index>(column, begin);
  for (int i = 0; i < count; ++i) buffer[i] = label_at(column, begin + i);
  return buffer;
}

// Calls `use(outcomes, labels, count)` for each block of the rows.
template <bool Ranks, class Use>
INLINE void scan_blocks(const Batch& batch, Index begin, Index end, Use use) {
  Index label_buffer[kBlockRows], outcome_buffer[kBlockRows];
  for (; begin < end; begin += kBlockRows) {
    const int count = int(smaller<Index>(kBlockRows, end - begin));
    const Index* labels = read_labels(batch.second, begin, count, label_buffer);
    if (batch.has_scores)
      with_float_type(batch.first.type, [&](auto score) {
        if constexpr (Ranks)
          rank_labels<decltype(score)>(batch, begin, count, labels, outcome_buffer);
        else
          predict<decltype(score)>(batch, begin, count, outcome_buffer);
      });
    use(batch.has_scores ? outcome_buffer : read_labels(batch.first, begin, count, outcome_buffer), labels, count);
  }
}

// Counts a block through `add`, and returns the number of bad labels in it.
template <class Statistic, class Add>
INLINE Index tally(const Index* outcomes, const Index* labels, int count, Index classes, Index k, Add add) {
  Index bad = 0;
  for (int i = 0; i < count; ++i) {
    const Index outcome = outcomes[i], label = labels[i];
    prefetch_ahead(labels + i, 1);
    if (__builtin_expect(is_class(label, classes) && is_class(outcome, classes), 1))
      Statistic::count(outcome, label, classes, k, add);
    else
      bad += !is_class(label, classes) + !is_class(outcome, classes);
  }
  return bad;
}

// With few classes, the same counters are raised again and again, and each addition waits for the one before.
// So a task counts apart from the state, raising one counter per row, and adds that to the state at its end.
template <class Statistic>
void count_task(const Batch& batch, Index begin, Index end, Lock& lock) {
  const Index classes = batch.classes, k = batch.k;
  Index* const states[] = {static_cast<Index*>(batch.state[0]), static_cast<Index*>(batch.state[1]),
                           static_cast<Index*>(batch.state[2])};
  Index bad = 0;
  if constexpr (std::is_base_of_v<OneCounter, Statistic>) {
    Index hits = 0;
    scan_blocks<Statistic::kRanks>(batch, begin, end, [&](auto... block) {
      bad += tally<Statistic>(block..., classes, k, [&](int, Index, bool one) { hits += one; });
    });
    lock.hold([&] { *states[0] += hits; });
  } else if (classes <= kFewClasses && end - begin >= 2 * classes * classes) {
    Index matrix[kFewClasses * kFewClasses];
    __builtin_memset(matrix, 0, classes * classes * sizeof(Index));
    scan_blocks<false>(batch, begin, end, [&](auto... block) {
      bad += tally<Confusion>(block..., classes, k, [&](int, Index cell, bool) { ++matrix[cell]; });
    });
    lock.hold([&] {
      for (Index label = 0; label < classes; ++label)
        for (Index predicted = 0; predicted < classes; ++predicted)
          Statistic::count(predicted, label, classes, k, [&](int state, Index cell, bool one) {
            states[state][cell] += one * matrix[label * classes + predicted];
          });
    });
  } else {
    const auto add = [&](int state, Index cell, bool one) { states[state][cell] += one; };
    scan_blocks<false>(batch, begin, end, [&](auto... block) {
      lock.hold([&] { bad += tally<Statistic>(block..., classes, k, add); });
    });
  }
  if (bad) lock.hold([&] { *batch.bad_labels += bad; });
}

template <class Statistic>
void count_classes(const Batch& batch, int threads) {
  // Except in short rows, ranking the label is quicker than finding the highest score. Hits has a k of 1.
  if constexpr (std::is_same_v<Statistic, Hits>)
    if (batch.has_scores && batch.classes > kGroup * kLanes<float>)
      return count_classes<TopKHits>(batch, threads);
  const Index width = batch.has_scores ? batch.classes : 1;
  const Tasks tasks(batch.rows, width * size_of(batch.first.type) + size_of(batch.second.type));
  Lock lock;
  Pool::run(tasks.count, threads,
            [&](Index task) { count_task<Statistic>(batch, tasks.begin(task), tasks.end(task), lock); });
}
