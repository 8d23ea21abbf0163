// Sums two columns of values on the CPU.
#pragma once
#include "runs.h"
// This comes after simd.h, so that its templates find the vector overloads.
#include "../common/pairs.h"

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
      const Widened a = load_widened(first + row + i * kLanes<float>),
                    b = load_widened(second + row + i * kLanes<float>);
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

// Sums the squared differences of bytes in integers, which is exact.
__attribute__((noinline)) inline Index squared_differences(const Byte* first, const Byte* second, Index count) {
  constexpr int kPiece = 512;
  const auto sum_piece = [&](Index start, int length) __attribute__((always_inline)) {
    int sum = 0;
    for (int i = 0; i < length; ++i) {
      const short difference = first[start + i] - second[start + i];
      sum += difference * difference;
    }
    return sum;
  };
  Index sum = 0, start = 0;
  for (; start + kPiece <= count; start += kPiece) {
    prefetch_ahead(first + start, kPiece);
    prefetch_ahead(second + start, kPiece);
    sum += sum_piece(start, kPiece);
  }
  return sum + sum_piece(start, int(count - start));
}

template <class Statistic>
Partial<Statistic> sum_rows(const Batch& batch, Index begin, Index end) {
  const Type type = batch.first.type;
  const bool alike = type == batch.second.type && batch.first.strides[0] == 1 && batch.second.strides[0] == 1;
  const bool bytes = std::is_base_of_v<SquaredError, Statistic> && alike && type == kUInt8;
  const bool in_place = bytes || (alike && is_float(type));
  const Pair origin = pair_at(batch, begin);
  Partial<Statistic> partial{};
  for_each_run(batch, begin, end, in_place ? 1 << 30 : kRunRows / 2, [&](const Run& run) {
    const Slice first = first_of(batch, run), second = second_of(batch, run);
    alignas(kVectorBytes) double buffers[2][kRunRows / 2];
    if (bytes)
      partial.sums[0] += double(squared_differences(first.data<Byte>(), second.data<Byte>(), run.count));
    else if (in_place)
      with_float_type(type, [&](auto value) {
        add_pairs(partial, first.data<decltype(value)>(), second.data<decltype(value)>(), run.count, origin);
      });
    else
      add_pairs(partial, read_values(first, buffers[0]), read_values(second, buffers[1]), run.count, origin);
  });
  return partial;
}

template <class Statistic>
void sum_pairs(const Batch& batch, int threads) {
  const Tasks tasks(batch.rows, row_bytes(batch));
  Partial<Statistic> partials[kMaxTasks];
  Pool::run(tasks.count, threads,
            [&](Index task) { partials[task] = sum_rows<Statistic>(batch, tasks.begin(task), tasks.end(task)); });
  for (Index task = 0; task < tasks.count; ++task) {
    const Index begin = tasks.begin(task);
    Statistic::commit(batch, partials[task].sums, pair_at(batch, begin), double(tasks.end(task) - begin));
  }
  *batch.rows_seen += batch.rows;
}
