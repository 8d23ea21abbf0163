// Holds what all CUDA kernels share. plans.py chooses the kernel and fills in the launch.
#pragma once
#include "../common/batch.h"

constexpr int kThreads = 256, kWarp = 32, kWarps = kThreads / kWarp;
constexpr int kPackBytes = 16;  // the widest load
constexpr unsigned kWholeWarp = 0xffffffff;

// structs.py packs this, so every field is 8 bytes wide.
struct Launch {
  Batch batch;
  Index lanes;            // threads that share a row
  Index histogram_bytes;  // at the start of shared memory; 0 to count straight into the state
  double* partials;       // room for every block's sums
  unsigned* ticket;       // 0 between launches
};

#ifdef __CUDACC__
INLINE char* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<char*>(memory);
}
#endif

INLINE Index thread_in_grid() { return Index(blockIdx.x) * kThreads + threadIdx.x; }
INLINE Index threads_in_grid() { return Index(gridDim.x) * kThreads; }

template <class T, int N = kPackBytes / sizeof(T)>
struct Pack {
  T values[N];
};

// Loading more than one value at a time needs an address that is a multiple of kPackBytes.
template <int N, class T>
INLINE Pack<T, N> load_pack(const T* from) {
  if constexpr (N == 1) {
    return {{*from}};
  } else {
    constexpr int kLoads = N * sizeof(T) / kPackBytes;
    Pack<uint4, kLoads> loads;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) loads.values[i] = __ldg(reinterpret_cast<const uint4*>(from) + i);
    return bit_cast<Pack<T, N>>(loads);
  }
}

// Visits begin, begin + step, ... in order. Memory is only kept busy by several loads in flight, so `Depth`
// of them are issued before the first is used. That holds for the tail too, which is half of a row's work.
template <int Depth, class I, class Load, class Use>
INLINE void stream(I begin, I end, I step, Load load, Use use) {
#pragma unroll 1
  for (; begin < end; begin += Depth * step) {
    decltype(load(begin)) loaded[Depth] = {};
#pragma unroll
    for (int i = 0; i < Depth; ++i)
      if (begin + i * step < end) loaded[i] = load(begin + i * step);
#pragma unroll
    for (int i = 0; i < Depth; ++i)
      if (begin + i * step < end) use(loaded[i], begin + i * step);
  }
}

// Leaves the block's result in thread 0. `scratch` has room for kWarps * N values.
template <int N, class Merge>
INLINE void merge_block(double (&sums)[N], double* scratch, Merge merge) {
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

INLINE void add_count(Index* counter, Index amount) {
  atomicAdd(reinterpret_cast<unsigned long long*>(counter), static_cast<unsigned long long>(amount));
}

INLINE void count_batch(const Batch& batch) {
  if (thread_in_grid() == 0) add_count(batch.rows_seen, batch.rows);
}
