// Counts how many scores of one run are as high as each score of another, and how many are higher.
//
// Each comparison is of one score with a vector of neighbouring ones. No branch depends on a single score, which
// makes this several times as fast as a merge or a binary search.
#pragma once
#include "simd.h"

template <class T>
struct Reach {
  using Counts = Vector<Whole<T>>;
  Counts at_least{}, above{};

  INLINE void add(Vector<T> scores, T other) {
    const Vector<T> others = splat(other);
#ifdef __AVX512F__  // Its comparisons give a mask, under which the addition is one instruction.
    at_least = others >= scores ? at_least + 1 : at_least;
    above = others > scores ? above + 1 : above;
#else
    at_least -= Counts(others >= scores);
    above -= Counts(others > scores);
#endif
  }
};

// Returns how many of the sorted values are below `limit`.
template <class T>
INLINE Index count_below(const T* values, Index length, T limit) {
  Index low = 0;
  for (Index high = length; low < high;) {
    const Index middle = (low + high) / 2;
    values[middle] < limit ? low = middle + 1 : high = middle;
  }
  return low;
}

// Walks two sorted runs. For each vector of the first it calls `use(first, lanes, reach, higher)`, where `first` is the
// vector's place in the run, and `higher` counts the others that are above all its lanes and are not in `reach`.
template <class T, class Use>
INLINE void compare_sorted(const T* run, Index length, const T* others, Index size, Use use) {
  constexpr int kCount = kLanes<T>;
  using Counts = typename Reach<T>::Counts;
  Index start = count_below(others, size, run[0]), stop = start;
  Reach<T> reach;
  // Only the others from `start` to `stop` need comparing: those before are lower than the vector, and the rest higher.
  const auto compare = [&](const T* scores) __attribute__((always_inline)) {
    const Vector<T> vector = load(scores);
    const T highest = scores[kCount - 1];
    reach = {};
    for (stop = start; stop + kCount <= size && others[stop] <= highest; stop += kCount)
#pragma GCC unroll 16
      for (int other = 0; other < kCount; ++other) reach.add(vector, others[stop + other]);
    if (stop + kCount > size)
      for (; stop < size; ++stop) reach.add(vector, others[stop]);
    start = stop - reach.at_least[kCount - 1];
  };
  Index i = 0;
  for (; i + kCount <= length; i += kCount) {
    if (i && run[i - 1] == run[i + kCount - 1])  // A long tie would otherwise be read again for each vector.
      reach = {Counts{} + reach.at_least[kCount - 1], Counts{} + reach.above[kCount - 1]};
    else
      compare(run + i);
    use(i, std::integral_constant<int, kCount>(), reach, size - stop);
  }
  if (i == length) return;
  T last[kCount];
  for (int lane = 0; lane < kCount; ++lane) last[lane] = run[smaller(i + lane, length - 1)];
  compare(last);
  use(i, int(length - i), reach, size - stop);
}

// Counts the pairs of a score and another: 2 if the other is higher, and 1 for a tie.
template <class T>
Index count_higher_pairs(const T* run, Index length, const T* others, Index size) {
  using Unsigned = std::make_unsigned_t<Whole<T>>;
  Index sum = 0;
  compare_sorted(run, length, others, size, [&](Index, auto lanes, const Reach<T>& reach, Index higher) {
    Unsigned both[kLanes<T>];
    write(both, Vector<Unsigned>(reach.at_least) + Vector<Unsigned>(reach.above));
    for (int lane = 0; lane < lanes; ++lane) sum += both[lane];
    sum += 2 * higher * lanes;
  });
  return sum;
}

// Adds to each score's count how many others are as high. `counts` has room for a whole last vector.
template <class T>
void add_at_least(const T* run, Index length, const T* others, Index size, double* counts) {
  compare_sorted(run, length, others, size, [&](Index first, auto, const Reach<T>& reach, Index higher) {
    Whole<T> at_least[kLanes<T>];
    write(at_least, reach.at_least);
    for (int lane = 0; lane < kLanes<T>; ++lane) counts[first + lane] += double(at_least[lane]) + double(higher);
  });
}

// A short sorted run, in which any score finds its place with two comparisons of vectors.
template <class T>
struct Ladder {
  const T* scores;  // padded to whole vectors with at least one infinity
  const T* rungs;   // the last of each of those vectors, padded likewise
  Index rung_count;

  // Returns twice the number of scores below `other`, plus 1 if the next equals it.
  INLINE unsigned place(T other) const {
    const Vector<T> others = splat(other);
    Index rung = __builtin_popcountll(lower_lanes(load(rungs), others));
    for (Index i = kLanes<T>; __builtin_expect(i < rung_count, false); i += kLanes<T>)
      rung += __builtin_popcountll(lower_lanes(load(rungs + i), others));
    const Vector<T> near = load(scores + rung * kLanes<T>);
    const Index below = rung * kLanes<T> + __builtin_popcountll(lower_lanes(near, others));
    return unsigned(2 * below + (equal_lanes(near, others) != 0));
  }
};
