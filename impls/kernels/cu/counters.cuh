// Adds counts to the states. Atomic additions to one address wait for each other, so a block first adds up its own.
#pragma once
#include "device.cuh"

// Adds every thread's `counts` to `states`. A state whose count is 0 may be null. Every thread must call it.
// One thread's counts fit 32 bits, since a large batch is shared among all threads that the GPU runs at once.
template <int N>
INLINE void flush_counts(const Launch& launch, const unsigned (&counts)[N], void* const (&states)[N]) {
  Index sums[N];
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = counts[i];
  merge_block(sums, scratch_of<Index>(launch), Plus{});
#pragma unroll
  for (int i = 0; i < N; ++i)
    if (threadIdx.x == 0 && sums[i]) add_atomically(static_cast<Index*>(states[i]), sums[i]);
}

// Stands for `States` states of `cells` values each, from batch.state[First] on. If the launch has made room, it
// keeps the block's amounts in shared memory, as `Part`s. Neighbouring threads use different copies there, so that
// few of them meet at one address even where all rows are alike.
//
// Every thread of the block must construct it and call `flush`.
template <int States, class Part = unsigned, class Whole = Index, int First = 0>
struct Histogram {
  const Batch& batch;
  const int copies, cells;
  Part* const parts;  // cell by cell, each with all its copies
  Part* const own_copy = parts + (threadIdx.x & (larger(copies, 1) - 1));

  INLINE Histogram(const Launch& launch, Index state_cells, void* memory = shared_memory())
      : batch(launch.batch), copies(int(launch.copies)), cells(copies ? int(state_cells) : 0),
        parts(static_cast<Part*>(memory)) {
    for (int i = threadIdx.x; i < size(); i += kThreads) parts[i] = 0;
    __syncthreads();  // the histogram is empty
  }

  INLINE int size() const { return States * cells * copies; }
  INLINE Whole* whole(int state) const { return static_cast<Whole*>(batch.state[First + state]); }

  INLINE void add(int state, Index cell, Part amount) const {
    if (copies)
      atomicAdd(own_copy + (state * cells + int(cell)) * copies, amount);
    else
      add_atomically(whole(state) + cell, Whole(amount));
  }

  INLINE void flush() const {
    __syncthreads();  // the histogram is complete
#pragma unroll
    for (int state = 0; state < States; ++state)
#pragma unroll 1
      for (int cell = threadIdx.x; cell < cells; cell += kThreads) {
        Part sum = 0;
#pragma unroll 1
        for (int copy = 0; copy < copies; ++copy) sum += parts[(state * cells + cell) * copies + copy];
        if (sum != 0) add_atomically(whole(state) + cell, Whole(sum));
      }
  }
};
