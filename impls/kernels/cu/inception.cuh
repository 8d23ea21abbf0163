// Sums the inception score's terms on the GPU. A thread keeps to its own `N` classes, so their sums stay in
// registers. A block is `lanes` threads across and as many rows down as fit; the grid is a whole number of
// strips of that width.
#pragma once
#include "../common/labels.h"
#include "functions.cuh"
#include "loads.cuh"

template <class T, int N>
INLINE void sum_probabilities(const Launch& launch) {
  constexpr double kLogOfTwo = 0.6931471805599453;
  const Batch& batch = launch.batch;
  const int lanes = int(launch.lanes), down = kThreads / lanes, level = threadIdx.x / lanes;
  const int strips = (int(batch.classes) / N + lanes - 1) / lanes;
  const Index column = (Index(blockIdx.x % strips) * lanes + threadIdx.x % lanes) * N;
  const bool has_column = level < down && column < batch.classes;

  double marginal[N] = {}, entropy[1] = {};
  unsigned bad_scores = 0;
  stream<4>(
      Index(blockIdx.x / strips) * down + level, has_column ? batch.rows : 0, Index(gridDim.x / strips) * down,
      [&](Index row) {
        const Column& values = batch.first;
        return load_pack<N>(address_of<T>(values, row * values.strides[0] + column * values.class_stride));
      },
      [&](const Pack<T, N>& loaded, Index) {
        Real<T> terms = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) {
          const auto p = real(loaded[i]);
          marginal[i] += p;
          bad_scores += is_bad_score(p);
          terms += p * binary_logarithm(p == 0 ? 1 : p);
        }
        entropy[0] += terms;
      });
  if (bad_scores) add_atomically(batch.bad_scores, bad_scores);

  double* scratch = scratch_of<double>(launch);
  double* columns = scratch + kWarps;
#pragma unroll
  for (int i = 0; i < N; ++i) columns[threadIdx.x * N + i] = marginal[i];
  merge_block(entropy, scratch, Plus{});  // its barrier also covers `columns`
  if (threadIdx.x == 0) atomicAdd(static_cast<double*>(batch.state[1]), entropy[0] * kLogOfTwo);

  const Index left = Index(blockIdx.x % strips) * lanes * N;
  for (int i = threadIdx.x; i < lanes * N && left + i < batch.classes; i += kThreads) {
    double sum = 0;
    for (int row = 0; row < down; ++row) sum += columns[row * lanes * N + i];
    atomicAdd(static_cast<double*>(batch.state[0]) + left + i, sum);
  }
  if (thread_in_grid() == 0) *batch.rows_seen += batch.rows;
}
