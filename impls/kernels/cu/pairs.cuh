// Sums two columns of values on the GPU. All blocks sum about the batch's first pair, so their sums just add.
#pragma once
#include "loads.cuh"

#ifdef __CUDACC__
// Overloads the template in common/pairs.h, and so comes before it. From sm_100 on, the compiler turns that one's mask
// into abs.f64, which leaves a NaN's sign as it is. LargestError would then lose the NaN.
INLINE double magnitude(double x) {
  asm("and.b64 %0, %0, 0x7fffffffffffffff;" : "+d"(x));
  return x;
}
#endif

#include "../common/pairs.h"

// Merges the batch into the state. Every thread of the grid must call it, with its own sums.
template <class Statistic>
INLINE void finish_pairs(const Launch& launch, double (&sums)[Statistic::kSums], Pair origin) {
  const Batch& batch = launch.batch;
  if (!merge_grid(launch, sums, [](double a, double b) { return Statistic::merge(a, b); })) return;
  Statistic::commit(batch, sums, origin, double(batch.rows));
  *batch.rows_seen += batch.rows;
}

// Sums pairs of any types, strides and addresses.
template <class Statistic>
INLINE void sum_any_pairs(const Launch& launch) {
  const Batch& batch = launch.batch;
  const auto load = [&](Offsets at) -> Pair {
    return {value_at(batch.first, at.first), value_at(batch.second, at.second)};
  };
  const Pair origin = load({0, 0});
  double sums[Statistic::kSums] = {};
  stream<2>(
      thread_in_grid(), batch.rows, threads_in_grid(), [&](Index row) { return load(locate(launch, row)); },
      [&](Pair pair, Index) { Statistic::add(sums, pair.first, pair.second, origin); });
  finish_pairs<Statistic>(launch, sums, origin);
}

// Sums aligned lines of adjacent values. `First` is no wider than `Second`.
template <class Statistic, class First, class Second>
INLINE void sum_packed_pairs(const Launch& launch) {
  const Batch& batch = launch.batch;
  const Pair origin{real(*address_of<First>(batch.first, 0)), real(*address_of<Second>(batch.second, 0))};
  double sums[Statistic::kSums] = {};
  stream_packs<kPackBytes / sizeof(First), 2, First, Second>(launch, [&](const auto& first, const auto& second, Index) {
#pragma unroll
    for (int i = 0; i < first.kSize; ++i)
      Statistic::add(sums, double(real(first[i])), double(real(second[i])), origin);
  });
  finish_pairs<Statistic>(launch, sums, origin);
}

// Sums the squared errors of 8-bit images. An int holds those of a pack exactly, and converting every byte to a
// double would be slower than memory.
template <class Statistic>
INLINE void sum_squared_bytes(const Launch& launch) {
  double sums[Statistic::kSums] = {};
  stream_packs<kPackBytes, 2, Byte, Byte>(launch, [&](const auto& first, const auto& second, Index) {
    int squares = 0;
#pragma unroll
    for (int i = 0; i < first.kSize; ++i) {
      const int error = first[i] - second[i];
      squares += error * error;
    }
    sums[0] += squares;
  });
  finish_pairs<Statistic>(launch, sums, {});
}
