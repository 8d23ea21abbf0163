// Sums the inception score's terms on the GPU. A thread keeps to its own `N` classes, so their sums stay in
// registers. A block is `lanes` threads across and as many rows down as fit; the grid is a whole number of
// strips of that width.
#pragma once
#include "device.cuh"

INLINE float logarithm(float x) { return logf(x); }
INLINE double logarithm(double x) { return log(x); }

template <class T, int N>
INLINE void sum_probabilities(const Launch& launch) {
  const Batch& batch = launch.batch;
  const int lanes = int(launch.lanes), down = kThreads / lanes, level = threadIdx.x / lanes;
  const int strips = (int(batch.classes) / N + lanes - 1) / lanes;
  const Index column = (Index(blockIdx.x % strips) * lanes + threadIdx.x % lanes) * N;
  const bool has_column = level < down && column < batch.classes;

  double marginal[N] = {}, entropy[1] = {};
  stream<(N > 4 ? 2 : 4)>(  // more would not fit in registers beside eight sums
      Index(blockIdx.x / strips) * down + level, has_column ? batch.rows : 0, Index(gridDim.x / strips) * down,
      [&](Index row) { return load_pack<N>(row_of<T>(batch.first, row) + column * batch.class_stride); },
      [&](const Pack<T, N>& loaded, Index) {
#pragma unroll
        for (int i = 0; i < N; ++i) {
          const auto p = real(loaded.values[i]);
          marginal[i] += p;
          entropy[0] += double(p) * logarithm(p == 0 ? 1 : p);
        }
      });

  double* scratch = reinterpret_cast<double*>(shared_memory());
  double* columns = scratch + kWarps;
#pragma unroll
  for (int i = 0; i < N; ++i) columns[threadIdx.x * N + i] = marginal[i];
  merge_block(entropy, scratch, [](double a, double b) { return a + b; });  // its barrier also covers `columns`
  if (threadIdx.x == 0) atomicAdd(static_cast<double*>(batch.state[1]), entropy[0]);

  const Index left = Index(blockIdx.x % strips) * lanes * N;
  for (int i = threadIdx.x; i < lanes * N && left + i < batch.classes; i += kThreads) {
    double sum = 0;
    for (int row = 0; row < down; ++row) sum += columns[row * lanes * N + i];
    atomicAdd(static_cast<double*>(batch.state[0]) + left + i, sum);
  }
  count_batch(batch);
}
