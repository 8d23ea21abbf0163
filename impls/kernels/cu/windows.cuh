// Sums the structural similarity on the GPU. A block takes a tile of 32×32 windows at a time. It loads the tile's
// pixels into shared memory, filters them along the rows into shared memory again, and then down the columns.
#pragma once
#include "../common/windows.h"
#include "loads.cuh"

constexpr int kTileSize = kWarp, kTilePixels = kTileSize + kOverlap;

// A block's shared memory for `kRows` rows of windows. A tile in double precision takes several turns.
// The odd lengths put the rows of a column in different banks.
template <class R>
struct TileMemory {
  static constexpr int kEach = sizeof(R) == 4 ? 4 : 1;  // the adjacent windows that one thread filters
  static constexpr int kRows = kEach * kWarps, kPixelRows = kRows + kOverlap;
  R pixels[2][kPixelRows][kTilePixels + 1];
  R filtered[kMaps][kPixelRows][kTileSize + 1];
};

struct WindowMemory {
  double scratch[kWarps * kWindowSums + 1];  // of merge_grid
  unsigned inexact_threads;
  union {
    TileMemory<float> narrow;
    TileMemory<double> wide;
  };
};
static_assert(sizeof(WindowMemory) <= 36 << 10, "see WINDOW_BYTES in plans.py");

// Calls use(row, value) for every few rows of one column of a tile's pixels.
template <class R, class Use>
INLINE void load_column(Images images, const Column& input, Index plane, const Tile& tile, int column, Use use) {
  constexpr int kAtOnce = kThreads / kTilePixels;
  const Index start = plane + images.mirrored(tile.left + column, images.width()) * input.strides[0];
  const auto each_row = [&](auto load) {
    stream<sizeof(R) == 4 ? 4 : 1>(
        int(threadIdx.x / kTilePixels), threadIdx.x < kAtOnce * kTilePixels ? TileMemory<R>::kPixelRows : 0, kAtOnce,
        [&](int row) { return load(start + images.mirrored(tile.top + row, images.height()) * input.strides[1]); },
        [&](auto value, int row) { use(row, R(value)); });
  };
  if constexpr (sizeof(R) == 4) {
    if (input.type == kFloat32) return each_row([&](Index at) { return __ldg(address_of<float>(input, at)); });
    if (input.type == kUInt8) return each_row([&](Index at) { return unsigned(__ldg(address_of<Byte>(input, at))); });
    if (input.type == kFloat16) return each_row([&](Index at) { return real(*address_of<Half>(input, at)); });
    if (input.type == kBFloat16) return each_row([&](Index at) { return real(*address_of<BFloat>(input, at)); });
  }
  each_row([&](Index at) { return value_at(input, at); });
}

// Every thread of a warp gets the same pivots.
template <class R>
INLINE Similarity<R> similarity_of(Images images, const Tile& tile, Stabilizers stabilizers) {
  const Offsets at = tile.sample(images, threadIdx.x % kPivotSamples);
  R first = R(value_at(images.batch.first, at.first)) / kPivotSamples;
  R second = R(value_at(images.batch.second, at.second)) / kPivotSamples;
  for (int distance = 1; distance < kPivotSamples; distance *= 2) {
    first += __shfl_xor_sync(kWholeWarp, first, distance);
    second += __shfl_xor_sync(kWholeWarp, second, distance);
  }
  return {first, second, stabilizers};
}

// Adds this thread's share of a tile to `sums`, and returns its windows' largest excess. The tile must fit the memory.
template <Check kCheck, class R>
INLINE R add_tile(Images images, const Tile& tile, Stabilizers stabilizers, TileMemory<R>& memory,
                  unsigned& inexact_threads, R (&sums)[kWindowSums]) {
  constexpr int kEach = TileMemory<R>::kEach, kPixelRows = TileMemory<R>::kPixelRows;
  const Similarity<R> similarity = similarity_of<R>(images, tile, stabilizers);

  const int column = threadIdx.x % kTilePixels;
  const Span own_rows = tile.own_rows(images), own_columns = tile.own_columns(images);
  const bool checks = kCheck == Check::kRange && !images.are_bytes() && own_columns.has(column);
  load_column<R>(images, images.batch.first, tile.plane.first, tile, column,
                 [&](int row, R pred) { memory.pixels[kSum][row][column] = pred; });
  load_column<R>(images, images.batch.second, tile.plane.second, tile, column, [&](int row, R target) {
    const R pred = memory.pixels[kSum][row][column];
    const R p = pred - similarity.first_pivot, t = target - similarity.second_pivot;
    memory.pixels[kSum][row][column] = p + t, memory.pixels[kDifference][row][column] = p - t;
    if (checks && own_rows.has(row)) add_range_checks<R>(pred, target, sums[kFirstCheck], sums[kSecondCheck]);
  });
  __syncthreads();  // the pixels are written

  if (threadIdx.x == 0) inexact_threads = 0;
#pragma unroll 1
  for (int item = threadIdx.x; item < 2 * kPixelRows * (kTileSize / kEach); item += kThreads) {
    const int row = item % kPixelRows, map = item / kPixelRows % 2, left = item / (2 * kPixelRows) * kEach;
    R values[kEach + kOverlap], means[kEach];
    UNROLLED for (int i = 0; i < kEach + kOverlap; ++i) values[i] = memory.pixels[map][row][left + i];
    filter<R>([&](int i) { return values[i]; }, means);
    UNROLLED for (int i = 0; i < kEach; ++i) memory.filtered[map][row][left + i] = means[i];
    filter<R>([&](int i) { return values[i] * values[i]; }, means);
    UNROLLED for (int i = 0; i < kEach; ++i) memory.filtered[kSumSquared + map][row][left + i] = means[i];
  }
  __syncthreads();  // the rows are filtered

  const int lane = threadIdx.x % kWarp, top = threadIdx.x / kWarp * kEach;
  R maps[kMaps][kEach], excess = -1;
  UNROLLED for (int map = 0; map < kMaps; ++map)
    filter<R>([&](int i) { return memory.filtered[map][top + i][lane]; }, maps[map]);
  UNROLLED for (int i = 0; i < kEach; ++i) {
    const auto window = similarity.of(maps[0][i], maps[1][i], maps[2][i], maps[3][i]);
    if (lane < tile.columns && top + i < tile.rows) sums[kIndices] += window.index, excess = larger(window.excess, excess);
  }
  return excess;
}

template <class Statistic>
INLINE void sum_windows(const Launch& launch) {
  const Images images{launch.batch};
  const Stabilizers stabilizers = Statistic::stabilizers(launch.batch);
  const TileGrid grid(images, kTileSize, kTileSize);
  WindowMemory& memory = *scratch_of<WindowMemory>(launch);
  double totals[kWindowSums] = {};
  for (Index number = blockIdx.x; number < grid.count(); number += gridDim.x) {
    Tile tile = grid.tile(number);
    if (fits_single_precision(launch.batch, stabilizers)) {
      float sums[kWindowSums] = {};
      const float excess =
          add_tile<Statistic::kCheck>(images, tile, stabilizers, memory.narrow, memory.inexact_threads, sums);
      if (!is_exact_enough(sums[kIndices], excess)) atomicAdd(&memory.inexact_threads, 1u);
      __syncthreads();  // every thread has voted
      if (!memory.inexact_threads) {
        UNROLLED for (int i = 0; i < kWindowSums; ++i) totals[i] += sums[i];
        continue;
      }
    }
#pragma unroll 1
    for (int rows = tile.rows; rows > 0; rows -= tile.rows, tile.top += tile.rows) {
      tile.rows = smaller(rows, TileMemory<double>::kRows);
      add_tile<Statistic::kCheck>(images, tile, stabilizers, memory.wide, memory.inexact_threads, totals);
      __syncthreads();  // the filtered rows are read
    }
  }
  if (merge_grid(launch, totals, Plus{})) Statistic::commit(launch.batch, totals);
}
