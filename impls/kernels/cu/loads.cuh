// Finds rows in memory and loads them. A pack is several adjacent values that one thread loads at once.
#pragma once
#include "device.cuh"

constexpr int kPackBytes = 16;  // the widest load

// Divides without a division, which a GPU does in software. The product is the quotient or one less.
INLINE Index divide(Index dividend, Index divisor, Unsigned reciprocal) {
  const Index quotient = Index(__umul64hi(Unsigned(dividend), reciprocal));
  return quotient + (dividend - quotient * divisor >= divisor);
}

// Returns where a row begins in each column.
INLINE Offsets locate(const Launch& launch, Index row) {
  const Batch& batch = launch.batch;
  Offsets offsets{0, 0};
  int dim = 0;
#pragma unroll 1
  for (; dim + 1 < int(batch.dims); ++dim) {
    const Index outer = divide(row, batch.sizes[dim], launch.size_reciprocals[dim]);
    const Index place = row - outer * batch.sizes[dim];
    offsets.first += place * batch.first.strides[dim];
    offsets.second += place * batch.second.strides[dim];
    row = outer;
  }
  return {offsets.first + row * batch.first.strides[dim], offsets.second + row * batch.second.strides[dim]};
}

template <class T, int N>
struct Array {
  T values[N];
};

// Holds values as they were loaded, in 32-bit words. An array of narrower values would be unpacked right after its
// load, which makes the thread wait for that load before it issues the next.
template <class T, int N = kPackBytes / sizeof(T)>
struct Pack {
  static constexpr int kSize = N, kBytes = N * sizeof(T);
  unsigned words[(kBytes + 3) / 4];

  INLINE T operator[](int i) const {
    if constexpr (sizeof(T) == 8) return bit_cast<T>(uint2{words[2 * i], words[2 * i + 1]});
    else if constexpr (sizeof(T) == 4) return bit_cast<T>(words[i]);
    else if constexpr (sizeof(T) == 2) return bit_cast<T>(static_cast<unsigned short>(words[i / 2] >> i % 2 * 16));
    else return T{Byte(words[i / 4] >> i % 4 * 8)};
  }
};

template <class Word>
INLINE Word load_word(const void* from, int index = 0) {
  return __ldg(static_cast<const Word*>(from) + index);
}

// The address must be a multiple of the pack's size, or of kPackBytes if that is less.
template <int N, class T>
INLINE Pack<T, N> load_pack(const T* from) {
  using Loaded = Pack<T, N>;
  if constexpr (Loaded::kBytes == 1) return {{load_word<Byte>(from)}};
  else if constexpr (Loaded::kBytes == 2) return {{load_word<unsigned short>(from)}};
  else if constexpr (Loaded::kBytes == 4) return {{load_word<unsigned>(from)}};
  else if constexpr (Loaded::kBytes == 8) return bit_cast<Loaded>(load_word<uint2>(from));
  else {
    Array<uint4, Loaded::kBytes / kPackBytes> loads;
#pragma unroll
    for (int i = 0; i < Loaded::kBytes / kPackBytes; ++i) loads.values[i] = load_word<uint4>(from, i);
    return bit_cast<Loaded>(loads);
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

// Shares out two columns among the grid's threads, and calls use(first pack, second pack, first row). Every line
// must be aligned and have a stride of 1. Only a batch of one line may end in part of a pack; those last values
// come as packs of one.
template <int N, int Depth, class First, class Second, class Use>
INLINE void stream_packs(const Launch& launch, Use use) {
  struct Packs {
    Pack<First, N> first;
    Pack<Second, N> second;
  };
  const Batch& batch = launch.batch;
  const auto* first = address_of<First>(batch.first, 0);
  const auto* second = address_of<Second>(batch.second, 0);
  const Index packed_rows = batch.rows / N * N;
  stream<Depth>(
      thread_in_grid() * N, packed_rows, threads_in_grid() * N,
      [&](Index row) {
        const Offsets at = int(batch.dims) > 1 ? locate(launch, row) : Offsets{row, row};
        return Packs{load_pack<N>(first + at.first), load_pack<N>(second + at.second)};
      },
      [&](const Packs& loaded, Index row) { use(loaded.first, loaded.second, row); });
  if (const Index row = packed_rows + thread_in_grid(); row < batch.rows)
    use(load_pack<1>(first + row), load_pack<1>(second + row), row);
}
