// Sums two columns of values on the GPU. All blocks sum about the batch's first pair, so their sums just add.
// The last block to finish adds them, in the order of the blocks, and merges the batch into the state.
#pragma once
#include "../common/pairs.h"
#include "device.cuh"

// Every thread of the grid must call it, with its own sums.
template <class Statistic>
INLINE void finish_pairs(const Launch& launch, double (&sums)[Statistic::kSums], Pair origin) {
  constexpr int kSums = Statistic::kSums;
  const Batch& batch = launch.batch;
  const auto merge = [](double a, double b) { return Statistic::merge(a, b); };
  double* scratch = reinterpret_cast<double*>(shared_memory());
  merge_block(sums, scratch, merge);

  if (gridDim.x > 1) {
    bool* is_last = reinterpret_cast<bool*>(scratch + kWarps * kSums);
    if (threadIdx.x == 0) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) launch.partials[blockIdx.x * kSums + i] = sums[i];
      __threadfence();  // whoever sees the ticket also sees the sums
      *is_last = atomicInc(launch.ticket, gridDim.x - 1) == gridDim.x - 1;  // the last one wraps it to 0
      __threadfence();
    }
    __syncthreads();  // is_last is written
    if (!*is_last) return;
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      sums[i] = 0;
      for (unsigned block = threadIdx.x; block < gridDim.x; block += kThreads)
        sums[i] = merge(sums[i], __ldcg(launch.partials + block * kSums + i));
    }
    merge_block(sums, scratch, merge);
  }

  if (threadIdx.x == 0) {
    Statistic::commit(batch, sums, origin, double(batch.rows));
    *batch.rows_seen += batch.rows;
  }
}

// Sums pairs of any types, strides and addresses.
template <class Statistic>
INLINE void sum_any_pairs(const Launch& launch) {
  const Batch& batch = launch.batch;
  const Pair origin = pair_at(batch, 0);
  double sums[Statistic::kSums] = {};
  stream<2>(
      thread_in_grid(), batch.rows, threads_in_grid(), [&](Index row) { return pair_at(batch, row); },
      [&](Pair pair, Index) { Statistic::add(sums, pair.first, pair.second, origin); });
  finish_pairs<Statistic>(launch, sums, origin);
}

// Sums adjacent values at aligned addresses. `First` is no wider than `Second`.
template <class Statistic, class First, class Second>
INLINE void sum_packed_pairs(const Launch& launch) {
  constexpr int kPack = kPackBytes / sizeof(First);
  struct Packs {
    Pack<First, kPack> first;
    Pack<Second, kPack> second;
  };
  const Batch& batch = launch.batch;
  const auto* first = static_cast<const First*>(batch.first.data);
  const auto* second = static_cast<const Second*>(batch.second.data);
  const Pair origin{double(real(first[0])), double(real(second[0]))};
  const Index packs = batch.rows / kPack;
  double sums[Statistic::kSums] = {};
  stream<2>(
      thread_in_grid(), packs, threads_in_grid(),
      [&](Index pack) { return Packs{load_pack<kPack>(first + pack * kPack), load_pack<kPack>(second + pack * kPack)}; },
      [&](const Packs& loaded, Index) {
#pragma unroll
        for (int i = 0; i < kPack; ++i)
          Statistic::add(sums, double(real(loaded.first.values[i])), double(real(loaded.second.values[i])), origin);
      });
  if (const Index row = packs * kPack + thread_in_grid(); row < batch.rows)
    Statistic::add(sums, double(real(first[row])), double(real(second[row])), origin);
  finish_pairs<Statistic>(launch, sums, origin);
}
