// Counts how often each of a few cells occurs, apart from the state.
//
// Where one cell occurs again and again, each addition would wait for the one before. So neighbouring rows are
// counted in different copies of the cells.
#pragma once
#include "../common/batch.h"

class Histogram {
 public:
  // Whether the cells fit, and so many rows repay clearing and reading them.
  static bool repays(Index cells, Index rows) { return cells <= kCapacity && rows >= 2 * cells; }

  Histogram(int cells, Index rows) : distance(kCopies * cells <= kCapacity && rows >= 16 * cells ? cells : 0) {
    __builtin_memset(counts, 0, (cells + (kCopies - 1) * distance) * sizeof(Index));
  }

  __attribute__((noinline)) void add(const int* cells, int count) {
    int i = 0;
    for (const Index step = distance; i + kCopies <= count; i += kCopies)
#pragma GCC unroll 8
      for (int copy = 0; copy < kCopies; ++copy) ++(counts + copy * step)[cells[i + copy]];
    for (; i < count; ++i) ++counts[cells[i]];
  }

  Index operator[](Index cell) const {
    Index sum = counts[cell];
    for (int copy = 1; distance && copy < kCopies; ++copy) sum += counts[copy * distance + cell];
    return sum;
  }

 private:
  static constexpr int kCapacity = 4096, kCopies = 4;
  const int distance;  // from one copy to the next, or 0 if there is only one
  Index counts[kCapacity];
};
