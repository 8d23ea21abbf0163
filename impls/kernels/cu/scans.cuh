// Scans rows of class scores, with one kernel for each way that they lie in memory. The statistic's RowCounter
// names the scan, and takes its result.
#pragma once
#include "classes.cuh"

template <class Statistic, class T>
using ScanOf = typename RowCounter<Statistic>::template Scan<Real<T>>;

// Bytes have a load of their own. One that they shared with int8 would be followed at once by a test of the sign,
// and the thread would wait there.
INLINE Index load_label(const Column& column, Index offset) {
  return column.type == kUInt8 ? load_word<Byte>(address_of<Byte>(column, offset)) : label_at(column, offset);
}

// A row that will not be counted is scanned as if it were of class 0. The compiler drops the load of the label's
// score for a scan that does not use it.
template <class Scan, class T>
INLINE Scan start_scan(const T* row, Index class_stride, int label) {
  const int own = larger(label, 0);
  return Scan::start(real(row[own * class_stride]), own);
}

// Counts short rows without gaps, from an aligned address. The block copies a tile of kThreads rows to shared
// memory with wide loads, and each thread scans one of them there.
template <class Statistic, class T>
INLINE void count_short_rows(const Launch& launch) {
  constexpr int kPack = kPackBytes / sizeof(T);
  const Batch& batch = launch.batch;
  RowCounter<Statistic> counter(launch);
  const int classes = int(batch.classes), thread = threadIdx.x;
  T* tile = scratch_of<T>(launch);
  // Rows of whole packs begin in only a few banks, so their threads begin at different classes.
  const bool staggered = classes % kPack == 0;
  const int first_class = thread % kWarp % classes;

  for (Index begin = Index(blockIdx.x) * kThreads; begin < batch.rows; begin += threads_in_grid()) {
    const int rows = int(smaller<Index>(kThreads, batch.rows - begin)), packs = rows * classes / kPack;
    const Index given = thread < rows ? load_label(batch.second, (begin + thread) * batch.second.strides[0]) : 0;
    const T* source = address_of<T>(batch.first, begin * classes);
    stream<4>(
        thread, packs, kThreads, [&](int pack) { return __ldg(reinterpret_cast<const uint4*>(source) + pack); },
        [&](uint4 loaded, int pack) { reinterpret_cast<uint4*>(tile)[pack] = loaded; });
    if (const int rest = packs * kPack + thread; rest < rows * classes) tile[rest] = source[rest];
    __syncthreads();  // the tile is written

    if (thread < rows) {
      const T* row = tile + thread * classes;
      const int label = class_of(batch, given);
      auto scan = start_scan<ScanOf<Statistic, T>>(row, 1, label);
      if (staggered)
        for (int seen = 0, i = first_class; seen < classes; ++seen, i = i + 1 == classes ? 0 : i + 1)
          scan.any(real(row[i]), i);
      else
        for (int i = 0; i < classes; ++i) scan.next(real(row[i]), i);
      counter.count(scan, label);
    }
    __syncthreads();  // the tile is read
  }
  counter.flush();
}

template <int N, class Label>
INLINE Array<int, N> load_classes(const Batch& batch, Index offset) {
  const auto labels = load_pack<N>(address_of<Label>(batch.second, offset));
  Array<int, N> classes;
#pragma unroll
  for (int i = 0; i < N; ++i) classes.values[i] = class_of(batch, labels[i]);
  return classes;
}

// A pack of 16-bit probabilities has eight scans with a count each, which leave registers for only two loads.
template <class Statistic, class T>
constexpr int kPlanesAtOnce = 4;
template <class T>
constexpr int kPlanesAtOnce<Calibration, T> = sizeof(T) == 2 ? 2 : 4;

// Counts channels-first maps, where each class has a plane of scores. A thread takes a pack of adjacent pixels
// through all planes. Every line must be aligned and of whole packs, with labels of int64, int32, uint8 or bool.
template <class Statistic, class T>
INLINE void count_planes(const Launch& launch) {
  constexpr int kPack = kPackBytes / sizeof(T);
  using Scan = ScanOf<Statistic, T>;
  const Batch& batch = launch.batch;
  const Index plane = batch.first.class_stride;
  RowCounter<Statistic> counter(launch);

  for (Index pixel = thread_in_grid() * kPack; pixel < batch.rows; pixel += threads_in_grid() * kPack) {
    const Offsets at = locate(launch, pixel);
    const T* scores = address_of<T>(batch.first, at.first);
    const auto labels = batch.second.type == kInt64   ? load_classes<kPack, Index>(batch, at.second)
                        : batch.second.type == kInt32 ? load_classes<kPack, int>(batch, at.second)
                        : batch.second.type == kBool  ? load_classes<kPack, Bool>(batch, at.second)
                                                      : load_classes<kPack, Byte>(batch, at.second);
    Scan scans[kPack];
#pragma unroll
    for (int i = 0; i < kPack; ++i) scans[i] = start_scan<Scan>(scores + i, plane, labels.values[i]);
    stream<kPlanesAtOnce<Statistic, T>>(
        0, int(batch.classes), 1, [&](int index) { return load_pack<kPack>(scores + index * plane); },
        [&](const Pack<T>& loaded, int index) {
#pragma unroll
          for (int i = 0; i < kPack; ++i) scans[i].next(real(loaded[i]), index);
        });
#pragma unroll
    for (int i = 0; i < kPack; ++i) counter.count(scans[i], labels.values[i]);
  }
  counter.flush();
}

template <class Scan, class T>
INLINE void scan_pack(Scan& scan, const Pack<T>& scores, int first_class) {
#pragma unroll
  for (int i = 0; i < scores.kSize; ++i) scan.next(real(scores[i]), first_class + i);
}

// Scans one lane's share of a row: single scores up to an aligned address, then packs, then single scores.
template <class Scan, class T>
INLINE void scan_share(Scan& scan, const T* row, int classes, Index class_stride, int lane, int lanes) {
  constexpr int kPack = kPackBytes / sizeof(T);
  constexpr int kDepth = sizeof(Scan) > 16 ? 2 : 4;  // more would not fit in registers beside a large scan
  const int to_aligned = int(-reinterpret_cast<Unsigned>(row) % kPackBytes / sizeof(T));
  const int head = class_stride == 1 ? smaller(to_aligned, classes) : classes, packs = (classes - head) / kPack;
  const int from_last = lanes - 1 - lane;  // the last lanes have the fewest packs, so they take the single scores
  stream<2 * kDepth>(
      from_last, head, lanes, [&](int i) { return load_pack<1>(row + i * class_stride); },
      [&](Pack<T, 1> loaded, int i) { scan.next(real(loaded[0]), i); });
  const auto* aligned = reinterpret_cast<const Array<T, kPack>*>(row + head);
  stream<kDepth>(
      lane, packs, lanes, [&](int pack) { return load_pack<kPack>(aligned[pack].values); },
      [&](const Pack<T>& loaded, int pack) { scan_pack(scan, loaded, head + pack * kPack); });
#pragma unroll 1
  for (int i = head + packs * kPack + from_last; i < classes; i += lanes) scan.next(real(row[i]), i);
}

// Returns the scan of the lane whose number differs from this one's by the bit `distance`.
template <class Scan>
INLINE Scan exchange(Scan scan, int distance) {
  scan.score = __shfl_xor_sync(kWholeWarp, scan.score, distance);
  scan.outcome = __shfl_xor_sync(kWholeWarp, scan.outcome, distance);
  return scan;
}

template <class R>
INLINE CheckedMaximum<R> exchange(CheckedMaximum<R> scan, int distance) {
  return {exchange<FirstMaximum<R>>(scan, distance), __shfl_xor_sync(kWholeWarp, scan.bad_scores, distance)};
}

// Leaves a row's result in its first lane. Every thread of the block must call it.
template <class Scan>
INLINE void merge_lanes(Scan& scan, int lanes, Scan* scratch) {
  for (int distance = smaller(lanes, kWarp) / 2; distance; distance /= 2) scan.merge(exchange(scan, distance));
  if (lanes <= kWarp) return;
  if (threadIdx.x % kWarp == 0) scratch[threadIdx.x / kWarp] = scan;
  __syncthreads();  // every warp's scan is written
  if (threadIdx.x == 0)
#pragma unroll 1
    for (int warp = 1; warp < kWarps; ++warp) scan.merge(scratch[warp]);
  __syncthreads();  // every warp's scan is read
}

// Counts rows of any layout, and reads only those whose label is a class. `lanes` is a power of two up to a warp,
// or the whole block.
template <class Statistic, class T>
INLINE void count_rows(const Launch& launch) {
  using Scan = ScanOf<Statistic, T>;
  struct Row {
    Index offset, label;
  };
  const Batch& batch = launch.batch;
  RowCounter<Statistic> counter(launch);
  const int lanes = int(launch.lanes), lane = threadIdx.x % lanes, rows = kThreads / lanes, group = threadIdx.x / lanes;
  const Index step = Index(gridDim.x) * rows;
  const auto find = [&](Index index) {
    if (index >= batch.rows) return Row{};
    const Offsets at = locate(launch, index);
    return Row{at.first, load_label(batch.second, at.second)};
  };

  // The bounds are the same for the whole block, since threads without a row still take part in the merge.
  Row next = find(Index(blockIdx.x) * rows + group);
  for (Index begin = Index(blockIdx.x) * rows; begin < batch.rows; begin += step) {
    const T* row = address_of<T>(batch.first, next.offset);
    const int label = begin + group < batch.rows ? class_of(batch, next.label) : kIgnored;
    next = find(begin + group + step);  // now, so that the loads of its scores need not wait for its label
    Scan scan{};
    if (label >= 0) {
      scan = start_scan<Scan>(row, batch.first.class_stride, label);
      scan_share(scan, row, int(batch.classes), batch.first.class_stride, lane, lanes);
    }
    merge_lanes(scan, lanes, scratch_of<Scan>(launch));
    if (lane == 0) counter.count(scan, label);
  }
  counter.flush();
}
