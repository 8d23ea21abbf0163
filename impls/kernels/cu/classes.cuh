// Counts classes on the GPU. One thread scans a row of few classes, and a group of threads a row of many.
#pragma once
#include "../common/classes.h"
#include "device.cuh"

// Keeps a block's counters in shared memory if the launch has made room, and else in the state itself.
// Every thread of the block must construct it and call `flush`.
template <class Statistic>
struct Tally {
  const Batch& batch;
  const bool is_shared;
  unsigned* const histogram = reinterpret_cast<unsigned*>(shared_memory());
  const int cells = is_shared ? int(Statistic::cells(batch.classes)) : 0;

  INLINE explicit Tally(const Launch& launch) : batch(launch.batch), is_shared(launch.histogram_bytes > 0) {
    for (int cell = threadIdx.x; cell < Statistic::kStates * cells; cell += kThreads) histogram[cell] = 0;
    __syncthreads();  // the histogram is empty
  }

  INLINE void count(Index outcome, Index label) const {
    if (const int bad = !is_class(label, batch.classes) + !is_class(outcome, batch.classes))
      return add_count(batch.bad_labels, bad);
    Statistic::count(outcome, label, batch.classes, batch.k, [&](int state, Index cell, bool one) {
      if (one && is_shared) atomicAdd(histogram + state * cells + int(cell), 1u);
      if (one && !is_shared) add_count(static_cast<Index*>(batch.state[state]) + cell, 1);
    });
  }

  INLINE void flush() const {
    __syncthreads();  // the histogram is complete
#pragma unroll
    for (int state = 0; state < Statistic::kStates; ++state)
      for (int cell = threadIdx.x; cell < cells; cell += kThreads)
        if (const unsigned count = histogram[state * cells + cell])
          add_count(static_cast<Index*>(batch.state[state]) + cell, count);
    count_batch(batch);
  }
};

// A row with a bad label is scanned as if it were of class 0, and then not counted.
template <class Statistic, class T>
INLINE auto start_scan(const T* row, Index class_stride, Index label, Index classes) {
  const int own = Statistic::kRanks && is_class(label, classes) ? int(label) : 0;
  return Statistic::template Scan<Real<T>>::start(Statistic::kRanks ? real(row[own * class_stride]) : 0, own);
}

template <class Statistic>
INLINE void count_labels(const Launch& launch) {
  const Batch& batch = launch.batch;
  const Tally<Statistic> tally(launch);
  stream<2>(
      thread_in_grid(), batch.rows, threads_in_grid(),
      [&](Index row) { return Pack<Index, 2>{{label_at(batch.first, row), label_at(batch.second, row)}}; },
      [&](Pack<Index, 2> labels, Index) { tally.count(labels.values[0], labels.values[1]); });
  tally.flush();
}

// Counts short rows without gaps, from an aligned address. The block copies a tile of kThreads rows to shared
// memory with wide loads, and each thread scans one of them there.
template <class Statistic, class T>
INLINE void count_short_rows(const Launch& launch) {
  constexpr int kPack = kPackBytes / sizeof(T);
  const Batch& batch = launch.batch;
  const Tally<Statistic> tally(launch);
  const int classes = int(batch.classes), thread = threadIdx.x;
  T* tile = reinterpret_cast<T*>(shared_memory() + launch.histogram_bytes);
  // Rows of an even length begin in only a few banks, so their threads begin at different classes.
  const int first_class = classes % 2 ? 0 : thread % kWarp % classes;

  for (Index begin = Index(blockIdx.x) * kThreads; begin < batch.rows; begin += threads_in_grid()) {
    const int rows = int(smaller<Index>(kThreads, batch.rows - begin)), packs = rows * classes / kPack;
    const Index label = thread < rows ? label_at(batch.second, begin + thread) : 0;
    const T* source = static_cast<const T*>(batch.first.data) + begin * classes;
    stream<2>(
        thread, packs, kThreads, [&](int pack) { return __ldg(reinterpret_cast<const uint4*>(source) + pack); },
        [&](uint4 loaded, int pack) { reinterpret_cast<uint4*>(tile)[pack] = loaded; });
    if (const int rest = packs * kPack + thread; rest < rows * classes) tile[rest] = source[rest];
    __syncthreads();  // the tile is written

    if (thread < rows) {
      const T* row = tile + thread * classes;
      auto scan = start_scan<Statistic>(row, 1, label, classes);
      for (int seen = 0, i = first_class; seen < classes; ++seen, i = i + 1 == classes ? 0 : i + 1)
        scan.any(real(row[i]), i);
      tally.count(scan.outcome, label);
    }
    __syncthreads();  // the tile is read
  }
  tally.flush();
}

// Scans one lane's share of a row: single scores up to an aligned address, then packs, then single scores.
template <class Scan, class T>
INLINE void scan_share(Scan& scan, const T* row, int classes, Index class_stride, int lane, int lanes) {
  constexpr int kPack = kPackBytes / sizeof(T);
  const int to_aligned = int(-reinterpret_cast<unsigned long long>(row) % kPackBytes / sizeof(T));
  const int head = class_stride == 1 ? smaller(to_aligned, classes) : classes, packs = (classes - head) / kPack;
  for (int i = lane; i < head; i += lanes) scan.next(real(row[i * class_stride]), i);
  stream<4>(
      lane, packs, lanes, [&](int pack) { return load_pack<kPack>(row + head + pack * kPack); },
      [&](const Pack<T>& loaded, int pack) {
#pragma unroll
        for (int i = 0; i < kPack; ++i) scan.next(real(loaded.values[i]), head + pack * kPack + i);
      });
  for (int i = head + packs * kPack + lane; i < classes; i += lanes) scan.next(real(row[i]), i);
}

// Leaves a row's result in its first lane. Every thread of the block must call it.
template <class Scan>
INLINE void merge_lanes(Scan& scan, int lanes, Scan* scratch) {
  for (int distance = smaller(lanes, kWarp) / 2; distance; distance /= 2) {
    Scan other = scan;
    other.score = __shfl_xor_sync(kWholeWarp, scan.score, distance);
    other.outcome = __shfl_xor_sync(kWholeWarp, scan.outcome, distance);
    scan.merge(other);
  }
  if (lanes <= kWarp) return;
  if (threadIdx.x % kWarp == 0) scratch[threadIdx.x / kWarp] = scan;
  __syncthreads();  // every warp's scan is written
  if (threadIdx.x == 0)
    for (int warp = 1; warp < kWarps; ++warp) scan.merge(scratch[warp]);
  __syncthreads();  // every warp's scan is read
}

// Counts rows of any layout. `lanes` is a power of two up to a warp, or the whole block.
template <class Statistic, class T>
INLINE void count_rows(const Launch& launch) {
  using Scan = typename Statistic::template Scan<Real<T>>;
  const Batch& batch = launch.batch;
  const Tally<Statistic> tally(launch);
  const int lanes = int(launch.lanes), lane = threadIdx.x % lanes, rows = kThreads / lanes;

  // The bounds are the same for the whole block, since threads without a row still take part in the merge.
  for (Index begin = Index(blockIdx.x) * rows; begin < batch.rows; begin += Index(gridDim.x) * rows) {
    const Index index = begin + threadIdx.x / lanes;
    const bool has_row = index < batch.rows;
    Index label = 0;
    Scan scan{};
    if (has_row) {
      const T* row = row_of<T>(batch.first, index);
      label = label_at(batch.second, index);
      scan = start_scan<Statistic>(row, batch.class_stride, label, batch.classes);
      scan_share(scan, row, int(batch.classes), batch.class_stride, lane, lanes);
    }
    merge_lanes(scan, lanes, reinterpret_cast<Scan*>(shared_memory() + launch.histogram_bytes));
    if (has_row && lane == 0) tally.count(scan.outcome, label);
  }
  tally.flush();
}
