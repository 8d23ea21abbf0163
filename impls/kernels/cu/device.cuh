// Holds what all CUDA kernels share. plans.py chooses the kernel and fills in the launch.
#pragma once
#include "../common/batch.h"

constexpr int kThreads = 256, kWarp = 32, kWarps = kThreads / kWarp;
constexpr unsigned kWholeWarp = 0xffffffff;

using Byte = unsigned char;
using Unsigned = unsigned long long;

// structs.py packs this, so every field is 8 bytes wide. The reciprocal of n is (2^64 - 1) / n.
struct Launch {
  Batch batch;
  Unsigned size_reciprocals[kDims], class_reciprocal;
  Index lanes;            // threads that share a row
  Index copies;           // of the histogram in shared memory: a power of two, or 0 to count straight into the state
  Index histogram_bytes;  // of all copies, at the start of shared memory
  double* partials;       // room for every block's sums
  unsigned* ticket;       // 0 between launches
};

#ifdef __CUDACC__
INLINE char* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<char*>(memory);
}
#endif

// Returns the shared memory that follows the histogram.
template <class T>
INLINE T* scratch_of(const Launch& launch) {
  return reinterpret_cast<T*>(shared_memory() + launch.histogram_bytes);
}

INLINE Index thread_in_grid() { return Index(blockIdx.x) * kThreads + threadIdx.x; }
INLINE Index threads_in_grid() { return Index(gridDim.x) * kThreads; }

// Leaves the block's result in thread 0. `scratch` has room for kWarps * N values.
template <class T, int N, class Merge>
INLINE void merge_block(T (&sums)[N], T* scratch, Merge merge) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    for (int distance = kWarp / 2; distance; distance /= 2)
      sums[i] = merge(sums[i], __shfl_xor_sync(kWholeWarp, sums[i], distance));
    if (threadIdx.x % kWarp == 0) scratch[threadIdx.x / kWarp * N + i] = sums[i];
  }
  __syncthreads();  // every warp's result is written
  if (threadIdx.x != 0) return;
#pragma unroll
  for (int i = 0; i < N; ++i)
    for (int warp = 1; warp < kWarps; ++warp) sums[i] = merge(sums[i], scratch[warp * N + i]);
}

// Returns true in one thread of the grid, and leaves the grid's result there. The last block to finish merges
// all blocks' results in their order, so the rounding is the same every time. Every thread must call it.
template <int N, class Merge>
INLINE bool merge_grid(const Launch& launch, double (&sums)[N], Merge merge) {
  double* scratch = scratch_of<double>(launch);
  merge_block(sums, scratch, merge);
  if (gridDim.x == 1) return threadIdx.x == 0;

  bool* is_last = reinterpret_cast<bool*>(scratch + kWarps * N);
  if (threadIdx.x == 0) {
#pragma unroll
    for (int i = 0; i < N; ++i) launch.partials[blockIdx.x * N + i] = sums[i];
    __threadfence();  // whoever sees the ticket also sees the sums
    *is_last = atomicInc(launch.ticket, gridDim.x - 1) == gridDim.x - 1;  // the last one wraps it to 0
    __threadfence();
  }
  __syncthreads();  // is_last is written
  if (!*is_last) return false;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sums[i] = 0;
    for (unsigned block = threadIdx.x; block < gridDim.x; block += kThreads)
      sums[i] = merge(sums[i], __ldcg(launch.partials + block * N + i));
  }
  merge_block(sums, scratch, merge);
  return threadIdx.x == 0;
}

struct Plus {
  template <class T>
  INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

INLINE void add_atomically(double* sum, double amount) { atomicAdd(sum, amount); }
INLINE void add_atomically(Index* counter, Index amount) {
  atomicAdd(reinterpret_cast<Unsigned*>(counter), static_cast<Unsigned>(amount));
}
