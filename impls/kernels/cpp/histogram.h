// Counts how often each of a few cells occurs, apart from the state.
//
// Where one cell occurs again and again, each addition would wait for the one before. So a cell has several
// counters side by side, which neighbouring rows use in turn.
#pragma once
#include "simd.h"

class Histogram {
 public:
  // Whether the cells fit, and so many rows repay clearing and reading them, yet overflow no counter.
  static bool repays(Index cells, Index rows) { return cells <= kCapacity && rows >= 2 * cells && rows >> 32 == 0; }

  Histogram(int cells, Index rows) {
    while (shift < kMostShift && cells << (shift + 1) <= smaller<Index>(kCapacity, rows / 4)) ++shift;
    __builtin_memset(counters, 0, (cells << shift) * sizeof(unsigned));
  }

  // Returns the counter that a row uses for a cell.
  INLINE int counter(int cell, int row) const { return (cell << int(shift)) + (row & ((1 << shift) - 1)); }
  // Returns `counter` as a function of a vector of neighbouring rows' cells. It holds its own copies of the
  // constants, so that a loop which raises counters need not load them again.
  auto counters_by_lane() const {
    const Ints shifts = splat(int(shift)), copies = lane_numbers<int>() & ((1 << shift) - 1);
    return [=](Ints cells) { return (cells << shifts) + copies; };
  }
  INLINE void raise(int counter) { ++counters[counter]; }

  Index operator[](int cell) const {
    unsigned sum = 0;
    for (int copy = 0; copy < 1 << shift; ++copy) sum += counters[(cell << shift) + copy];
    return sum;
  }

 private:
  static constexpr int kCapacity = 8192, kMostShift = 3;
  Index shift = 0;  // a cell has 2^shift counters
  alignas(64) unsigned counters[kCapacity];
};
