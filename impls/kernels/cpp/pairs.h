// Sums two columns of values on the CPU.
#pragma once
#include "pool.h"
#include "simd.h"
// This comes after simd.h, so that its templates find the vector overloads.
#include "../common/pairs.h"

constexpr int kStagedRows = 512;

template <class Statistic>
struct Partial {
  double sums[Statistic::kSums];
};

template <class Statistic, class T>
__attribute__((noinline)) void add_pairs(Partial<Statistic>& partial, const T* first, const T* second, Index rows,
                                         Pair origin) {
  // An addition takes several cycles to finish, so a statistic with few sums keeps more copies of them.
  constexpr int kSums = Statistic::kSums, kLoads = kSums <= 2 ? 2 : 1, kStep = kLoads * kLanes<float>;
  Doubles low[kLoads][kSums] = {}, high[kLoads][kSums] = {};
  Index row = 0;
  for (; row + kStep <= rows; row += kStep) {
    prefetch_ahead(first + row, kStep * sizeof(T));
    prefetch_ahead(second + row, kStep * sizeof(T));
#pragma GCC unroll 2
    for (int i = 0; i < kLoads; ++i) {
      const Widened a = load_widened(first + row + i * kLanes<float>), b = load_widened(second + row + i * kLanes<float>);
      Statistic::add(low[i], a.low, b.low, origin);
      Statistic::add(high[i], a.high, b.high, origin);
    }
  }

  const auto merge = [](Doubles a, Doubles b) { return Statistic::merge(a, b); };
  Partial<Statistic> result;
#pragma GCC unroll 5
  for (int sum = 0; sum < kSums; ++sum) {
    Doubles all = merge(low[0][sum], high[0][sum]);
    if constexpr (kLoads == 2) all = merge(all, merge(low[1][sum], high[1][sum]));
    result.sums[sum] = Statistic::merge(partial.sums[sum], fold(all, merge)[0]);
  }
#pragma GCC unroll 1
  for (; row < rows; ++row) Statistic::add(result.sums, double(real(first[row])), double(real(second[row])), origin);
  partial = result;
}

// Returns the values as adjacent doubles: in place if they are that already, else copied to `buffer`.
__attribute__((noinline)) inline const double* doubles(const Column& column, Index begin, int count, double* buffer) {
  if (column.type == kFloat64 && column.stride == 1) return row_of<double>(column, begin);
  if (!is_float(column.type)) {
    for (int i = 0; i < count; ++i) buffer[i] = double(integer_at(column, begin + i));
    return buffer;
  }
  with_float_type(column.type, [&](auto value) {
    const auto* from = row_of<decltype(value)>(column, begin);
    int i = 0;
    for (; column.stride == 1 && i + kLanes<float> <= count; i += kLanes<float>) {
      const Widened wide = load_widened(from + i);
      write(buffer + i, wide.low);
      write(buffer + i + kLanes<double>, wide.high);
    }
    for (; i < count; ++i) buffer[i] = real(from[i * column.stride]);
  });
  return buffer;
}

template <class Statistic>
Partial<Statistic> sum_rows(const Batch& batch, Index begin, Index end) {
  const Column &first = batch.first, &second = batch.second;
  const Pair origin = pair_at(batch, begin);
  Partial<Statistic> partial{};
  if (first.type == second.type && is_float(first.type) && first.stride == 1 && second.stride == 1) {
    with_float_type(first.type, [&](auto value) {
      using T = decltype(value);
      add_pairs(partial, row_of<T>(first, begin), row_of<T>(second, begin), end - begin, origin);
    });
    return partial;
  }
  alignas(kVectorBytes) double buffers[2][kStagedRows];
  for (; begin < end; begin += kStagedRows) {
    const int count = int(smaller<Index>(kStagedRows, end - begin));
    add_pairs(partial, doubles(first, begin, count, buffers[0]), doubles(second, begin, count, buffers[1]), count,
              origin);
  }
  return partial;
}

template <class Statistic>
void sum_pairs(const Batch& batch, int threads) {
  const Tasks tasks(batch.rows, size_of(batch.first.type) + size_of(batch.second.type));
  Partial<Statistic> partials[kMaxTasks];
  Pool::run(tasks.count, threads,
            [&](Index task) { partials[task] = sum_rows<Statistic>(batch, tasks.begin(task), tasks.end(task)); });
  for (Index task = 0; task < tasks.count; ++task) {
    const Index begin = tasks.begin(task);
    Statistic::commit(batch, partials[task].sums, pair_at(batch, begin), double(tasks.end(task) - begin));
  }
}
