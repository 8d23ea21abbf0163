// Sums the structural similarity on the CPU, a tile at a time, in buffers that stay in the core's own caches.
//
// A tile is walked down in blocks of rows. Each row is split into kPhases phases: the pixels 0, 4, 8, ..., the pixels
// 1, 5, 9, ... and so on. The windows of all phases then read the same few vectors, so filtering along a row needs
// 14 loads for 4 vectors of results, where adjacent pixels in a vector would need 44. The filtered rows go into a
// ring, down which a block of rows is filtered in the same way. The windows stay out of order, which a sum ignores.
#pragma once
#include "../common/windows.h"
#include "runs.h"
#include "simd_ints.h"

constexpr int kPixelBytes = 8;  // for sharing out the work, a pixel counts as this many bytes whatever its type
constexpr int kPhases = 4;
// The rows that are filtered down at once. 8 of them read 18 vectors, which fit in AVX-512's 32 registers.
constexpr int kBlockRows = kVectorBytes == 64 ? 8 : 4;
constexpr int kTileRows = 256, kTileColumns = 256;

// A group is as many adjacent pixels as fill a vector for each phase. A row's last windows reach into a further one,
// or two where vectors are short.
template <class R>
constexpr int kGroupPixels = kPhases * kLanes<R>;
template <class R>
constexpr int kFurtherGroups = (kOverlap - 1) / kGroupPixels<R> + 1;

// Leaves the even lanes of both vectors in the first, and the odd lanes in the second.
template <class V, int... Lane>
INLINE void unzip(V& a, V& b, std::integer_sequence<int, Lane...>) {
  constexpr int kCount = sizeof...(Lane);
  const V even{(2 * Lane < kCount ? a : b)[2 * Lane % kCount]...};
  b = V{(2 * Lane < kCount ? a : b)[(2 * Lane + 1) % kCount]...}, a = even;
}

#ifdef __AVX512F__
template <int... Lane>
INLINE void unzip(Floats& a, Floats& b, std::integer_sequence<int, Lane...>) {
  const Ints evens{2 * Lane...}, odds{2 * Lane + 1 ...};
  const Floats even = _mm512_permutex2var_ps(a, __m512i(evens), b);
  b = _mm512_permutex2var_ps(a, __m512i(odds), b), a = even;
}
template <int... Lane>
INLINE void unzip(Doubles& a, Doubles& b, std::integer_sequence<int, Lane...>) {
  const __m512i evens{2 * Lane...}, odds{2 * Lane + 1 ...};
  const Doubles even = _mm512_permutex2var_pd(a, evens, b);
  b = _mm512_permutex2var_pd(a, odds, b), a = even;
}
#endif

template <class R>
INLINE void load_phases(const R* from, Vector<R> (&phases)[kPhases]) {
  const auto lanes = std::make_integer_sequence<int, kLanes<R>>();
  auto a = load(from), b = load(from + kLanes<R>), c = load(from + 2 * kLanes<R>), d = load(from + 3 * kLanes<R>);
  unzip(a, b, lanes), unzip(c, d, lanes), unzip(a, c, lanes), unzip(b, d, lanes);
  phases[0] = a, phases[1] = b, phases[2] = c, phases[3] = d;
}

#if defined(__AVX2__) && !defined(__AVX512F__)
// AVX2 shuffles quickly only within each half of a vector, so the loads bring the values to the right half.
INLINE void load_phases(const float* from, Floats (&phases)[kPhases]) {
  const auto halves = [&](int at) { return _mm256_loadu2_m128(from + 16 + at, from + at); };
  const Floats a = halves(0), b = halves(4), c = halves(8), d = halves(12);
  const Floats low_ab = _mm256_shuffle_ps(a, b, 0x44), high_ab = _mm256_shuffle_ps(a, b, 0xee);
  const Floats low_cd = _mm256_shuffle_ps(c, d, 0x44), high_cd = _mm256_shuffle_ps(c, d, 0xee);
  phases[0] = _mm256_shuffle_ps(low_ab, low_cd, 0x88), phases[1] = _mm256_shuffle_ps(low_ab, low_cd, 0xdd);
  phases[2] = _mm256_shuffle_ps(high_ab, high_cd, 0x88), phases[3] = _mm256_shuffle_ps(high_ab, high_cd, 0xdd);
}
#endif

// Keeps the compiler from loading a misaligned vector again at each use, which would set the pace of a filter.
template <class V>
INLINE V in_register(V x) {
#if defined(__AVX2__) && defined(__OPTIMIZE__)
  asm volatile("" : "+v"(x));
#endif
  return x;
}

INLINE Floats load(const Byte* from) { return __builtin_convertvector(load_bytes(from), Floats); }

// Converts `count` adjacent values, and reads none beyond the last. Returns false if they are too few for that.
template <class T>
INLINE bool convert_vectors(const T* from, int count, float* to) {
  constexpr int kStep = kLanes<float>;
  int i = 0;
#pragma GCC unroll 2
  for (; i + kStep <= count; i += kStep) write(to + i, load(from + i));
  if (i == count) return true;
#ifdef __AVX512F__
  T last[kVectorBytes / sizeof(T)];
  write(last, _mm512_maskz_loadu_epi8((1ULL << (count - i) * sizeof(T)) - 1, from + i));
  _mm512_mask_storeu_ps(to + i, (1 << (count - i)) - 1, load(last));
#else
  if (count < kStep) return false;
  write(to + count - kStep, load(from + count - kStep));
#endif
  return true;
}

template <class R, class T>
void convert_pixels(const void* first, Index stride, int count, R* __restrict to) {
  const T* from = static_cast<const T*>(first);
  constexpr bool kHalves = std::is_same_v<T, Half> || std::is_same_v<T, BFloat>;
  if constexpr (std::is_same_v<R, float> && (kHalves || std::is_same_v<T, float> || std::is_same_v<T, Byte>))
    if (stride == 1 && convert_vectors(from, count, to)) return;
#pragma GCC unroll 4
  for (int i = 0; i < count; ++i)
    if constexpr (kHalves)
      to[i] = real(from[i * stride]);
    else
      to[i] = R(from[i * stride]);
}

// Reads one input's rows of a tile as adjacent `R`s, with their margins.
template <class R>
class RowReader {
 public:
  // `length` values of each row will be used, of which those past the tile's last window do not matter.
  RowReader(Images images, const Column& column, Index plane, const Tile& tile, int length, R pivot)
      : images(images), bytes(size_of(column.type)), stride(column.strides[0]), row_bytes(column.strides[1] * bytes) {
    const Index left = tile.left - images.batch.margin, first = larger<Index>(left, 0);
    before = int(first - left);
    inside = int(smaller(left + length, images.width()) - first);
    after = larger(tile.columns + kOverlap - before - inside, 0);
    start = address_of<char>(column, (plane + first * stride) * bytes);
    in_place = column.type == (sizeof(R) == 4 ? kFloat32 : kFloat64) && stride == 1 && inside == length;
    const auto choose = [&](auto value) {
      if constexpr (sizeof value <= sizeof(R)) convert = convert_pixels<R, decltype(value)>;
    };
    is_float(column.type) ? with_float_type(column.type, choose) : with_integer_type(column.type, choose);
    for (int i = before + inside + after; i < length; ++i) buffer[i] = pivot;
    group_bytes = stride <= kMostPrefetchedStride ? kGroupPixels<R> * stride * bytes : 0;
  }

  // Returns the row at `place` of the image with its margin. It stays valid until the next is read.
  INLINE const R* read(Index place) {
    const char* from = start + images.mirrored(place, images.height()) * row_bytes;
    last_read = from;
    if (in_place) return reinterpret_cast<const R*>(from);
    R *const first = buffer + before, *const last = first + inside - 1;
    convert(from, stride, inside, first);
    for (int i = 1; i <= before; ++i) first[-i] = first[i];
    for (int i = 1; i <= after; ++i) last[i] = last[-i];
    return buffer;
  }

  // Asks for a group of a later row, since the processor's own prefetcher does not follow such short runs.
  // Asking for whole rows at once would fill its queue, and stall the arithmetic.
  INLINE void prefetch_group(int group) const {
    const Index first = kRowsAhead * row_bytes + group * group_bytes;
    for (Index at = first; at < first + group_bytes; at += 64) prefetch(last_read, at);
  }

 private:
  static constexpr int kRowsAhead = 4, kMostPrefetchedStride = 4;
  const Images images;
  const Index bytes, stride, row_bytes;
  Index group_bytes;
  const char *start, *last_read;
  int before, inside, after;  // a row's pixels in the left margin, the image and the right margin
  bool in_place;
  void (*convert)(const void*, Index, int, R*);
  alignas(kVectorBytes) R buffer[kTileColumns + kFurtherGroups<R> * kGroupPixels<R>];
};

template <class R>
Similarity<R> similarity_of(Images images, const Tile& tile, Stabilizers stabilizers) {
  R first = 0, second = 0;
  for (int number = 0; number < kPivotSamples; ++number) {
    const Offsets at = tile.sample(images, number);
    first += R(value_at(images.batch.first, at.first)) / kPivotSamples;
    second += R(value_at(images.batch.second, at.second)) / kPivotSamples;
  }
  return {first, second, stabilizers};
}

struct TileSums {
  double sums[kWindowSums];
  bool exact_enough;
};

template <class R>
class TileFilter {
 public:
  TileFilter(Images images, const Tile& tile, Stabilizers stabilizers)
      : images(images),
        tile(tile),
        similarity(similarity_of<R>(images, tile, stabilizers)),
        groups(int(divide_up(tile.columns, kGroup))),
        first(images, images.batch.first, tile.plane.first, tile, row_length(), similarity.first_pivot),
        second(images, images.batch.second, tile.plane.second, tile, row_length(), similarity.second_pivot) {}

  __attribute__((noinline)) TileSums run(Check check) {
    const int blocks = int(divide_up(tile.rows, kBlockRows)), rows = tile.rows + kOverlap;
    take_row(0, check);
    for (int block = 0; block < blocks + kRingBlocks - 1; ++block) {
      // A row is filtered after the next one is split, since a load across two recent stores waits for both.
      for (int row = block * kBlockRows; row < (block + 1) * kBlockRows; ++row) {
        if (row + 1 < rows) take_row(row + 1, check);
        if (row < rows)
          filter_along(split_rows[row % 2], ring[block % kRingBlocks], row % kBlockRows);
        else
          clear(ring[block % kRingBlocks], row % kBlockRows);
      }
      if (const int done = block - (kRingBlocks - 1); done >= 0) {
        filter_down(done);
        const Block& windows = ring[done % kRingBlocks];
        const int left = tile.rows - done * kBlockRows;
        check == Check::kCancellation ? add_windows<true>(windows, left) : add_windows<false>(windows, left);
      }
    }
    const R most = fold(excess, [](V a, V b) { return larger(a, b); })[0];
    found.exact_enough = is_exact_enough(float(found.sums[kIndices]), float(most));
    return found;
  }

 private:
  using V = Vector<R>;
  static constexpr int kGroup = kGroupPixels<R>, kGroups = kTileColumns / kGroup;
  static constexpr int kRingBlocks = (kBlockRows + kOverlap - 1) / kBlockRows + 1;
  using SplitRow = V[kMaps][kPhases][kGroups + kFurtherGroups<R>];
  using Block = V[kGroups * kPhases][kMaps][kBlockRows];

  int row_length() const { return (groups + kFurtherGroups<R>) * kGroup; }

  void take_row(int row, Check check) {
    const R *x = first.read(tile.top + row), *y = second.read(tile.top + row);
    if (check == Check::kRange && tile.own_rows(images).has(row)) check_range(x, y);
    split(x, y, split_rows[row % 2]);
  }

  __attribute__((noinline)) void split(const R* x, const R* y, SplitRow& to) const {
    const V first_pivot = splat(similarity.first_pivot), second_pivot = splat(similarity.second_pivot);
    for (int group = 0, end = groups + kFurtherGroups<R>; group < end; ++group) {
      V a[kPhases], b[kPhases];
      load_phases(x + group * kGroup, a), load_phases(y + group * kGroup, b);
#pragma GCC unroll 4
      for (int phase = 0; phase < kPhases; ++phase) {
        const V p = a[phase] - first_pivot, t = b[phase] - second_pivot, sum = p + t, difference = p - t;
        to[kSum][phase][group] = sum, to[kSumSquared][phase][group] = sum * sum;
        to[kDifference][phase][group] = difference, to[kDifferenceSquared][phase][group] = difference * difference;
      }
    }
  }

  __attribute__((noinline)) void filter_along(const SplitRow& from, Block& to, int row) const {
    first.prefetch_group(groups), second.prefetch_group(groups);
    for (int group = 0, end = groups; group < end; ++group) {
      first.prefetch_group(group), second.prefetch_group(group);
      for (int map = 0; map < kMaps; ++map) {
        const auto fetch = [&](int i) __attribute__((always_inline)) {
          return in_register(load(reinterpret_cast<const R*>(from[map][i % kPhases] + group) + i / kPhases));
        };
        V means[kPhases];
        filter<R>(fetch, means);
        UNROLLED for (int phase = 0; phase < kPhases; ++phase) to[group * kPhases + phase][map][row] = means[phase];
      }
    }
  }

  void clear(Block& block, int row) const {
    for (int column = 0; column < groups * kPhases; ++column)
      for (int map = 0; map < kMaps; ++map) block[column][map][row] = V{};
  }

  // Filters down to the windows whose first rows are in this block. They take that block's place in the ring.
  __attribute__((noinline)) void filter_down(int block) {
    Block* blocks[kRingBlocks];
    for (int i = 0; i < kRingBlocks; ++i) blocks[i] = ring + (block + i) % kRingBlocks;
    for (int column = 0, end = groups * kPhases; column < end; ++column)
      for (int map = 0; map < kMaps; ++map) {
        const auto fetch = [&](int i) __attribute__((always_inline)) {
          return (*blocks[i / kBlockRows])[column][map][i % kBlockRows];
        };
        V means[kBlockRows];
        filter<R>(fetch, means);
        UNROLLED for (int row = 0; row < kBlockRows; ++row) (*blocks[0])[column][map][row] = means[row];
      }
  }

  // Adds up the windows of a block that has been filtered down.
  template <bool kChecksCancellation>
  __attribute__((noinline)) void add_windows(const Block& block, int rows) {
    const Similarity<R> shared = similarity;
    V sums[kWindowSums] = {}, most = excess;
    for (int column = 0, end = groups * kPhases; column < end; ++column) {
      const auto& maps = block[column];
      V each[kWindowSums] = {}, largest = most;
      UNROLLED for (int row = 0; row < kBlockRows; ++row) {
        if (row >= rows) break;
        const auto window = shared.of(maps[0][row], maps[1][row], maps[2][row], maps[3][row]);
        each[kIndices] += window.index, largest = larger(window.excess, largest);
        if constexpr (kChecksCancellation) {
          const V cancellation = window.bright / window.spread, covariance = window.covariance - shared.contrast;
          each[kFirstCheck] += cancellation;
          each[kSecondCheck] += larger(covariance, -covariance) < window.bright * R(1e-6) ? cancellation : V{};
        }
      }
      const int left = column / kPhases * kGroup + column % kPhases;
      const auto in_tile = lane_numbers<R>() * R(kPhases) < R(tile.columns - left);
      UNROLLED for (int i = 0; i < (kChecksCancellation ? kWindowSums : 1); ++i) sums[i] += in_tile ? each[i] : V{};
      most = in_tile ? largest : most;
    }
    UNROLLED for (int i = 0; i < (kChecksCancellation ? kWindowSums : 1); ++i) found.sums[i] += sum_of_lanes(sums[i]);
    excess = most;
  }

  __attribute__((noinline)) void check_range(const R* x, const R* y) {
    const Span own = tile.own_columns(images);
    V errors{}, far{};
    int i = own.begin;
    for (; i + kLanes<R> < own.end; i += kLanes<R>) add_range_checks<R>(load(x + i), load(y + i), errors, far);
    const auto is_own = lane_numbers<R>() < R(own.end - i);
    add_range_checks<R>(is_own ? load(x + i) : V{}, is_own ? load(y + i) : V{}, errors, far);
    found.sums[kFirstCheck] += sum_of_lanes(errors), found.sums[kSecondCheck] += sum_of_lanes(far);
  }

  const Images images;
  const Tile tile;
  const Similarity<R> similarity;
  const int groups;
  RowReader<R> first, second;
  TileSums found{};
  V excess = splat(R(-1));
  SplitRow split_rows[2];
  Block ring[kRingBlocks];
};

inline TileSums sum_tile(Images images, const Tile& tile, Stabilizers stabilizers, Check check) {
  if (check == Check::kRange && images.are_bytes()) check = Check::kNothing;
  if (fits_single_precision(images.batch, stabilizers))
    if (const TileSums found = TileFilter<float>(images, tile, stabilizers).run(check); found.exact_enough) return found;
  return TileFilter<double>(images, tile, stabilizers).run(check);
}

template <class Statistic>
void sum_windows(const Batch& batch, int threads) {
  const Images images{batch};
  const Index bands = divide_up(images.windows_down(), kTileRows);
  const TileGrid grid(images, int(divide_up(images.windows_down(), bands * kBlockRows)) * kBlockRows, kTileColumns);
  const Tasks tasks(grid.count(), kPixelBytes * batch.rows / grid.count());
  double partials[kMaxTasks][kWindowSums], sums[kWindowSums] = {};
  Pool::run(tasks.count, threads, [&](Index task) {
    for (double& sum : partials[task]) sum = 0;
    for (Index number = tasks.begin(task); number < tasks.end(task); ++number) {
      const TileSums found = sum_tile(images, grid.tile(number), Statistic::stabilizers(batch), Statistic::kCheck);
      for (int i = 0; i < kWindowSums; ++i) partials[task][i] += found.sums[i];
    }
  });
  for (Index task = 0; task < tasks.count; ++task)
    for (int i = 0; i < kWindowSums; ++i) sums[i] += partials[task][i];
  Statistic::commit(batch, sums);
}
