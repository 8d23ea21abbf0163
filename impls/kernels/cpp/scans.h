// Vectorises the scans of common/classes.h for rows of adjacent scores. These leave the ordering of NaNs
// to the caller, which scans a row that they are unsure of one score at a time.
#pragma once
#include "../common/classes.h"
#include "simd.h"

constexpr int kUnsure = -1;
constexpr int kGroup = 4;  // vectors in a group; 4 times 16 lanes fill LaneBits
constexpr unsigned kLongRowBytes = 16 << 10;

template <class V>
INLINE bool has_nan(V x) {
  return equal_lanes(x, x) != (1ull << sizeof(V) / sizeof(x[0])) - 1;
}

template <int Distance, class V, int... Lane>
INLINE V larger_of_partners(V a, V b, std::integer_sequence<int, Lane...>) {
  return larger(V{(Lane & Distance ? b[Lane ^ Distance] : a[Lane])...},
                V{(Lane & Distance ? b[Lane] : a[Lane ^ Distance])...});
}

// Lane i of the result is the largest lane of vectors[i], for well under half the work of folding each.
template <int Distance = 1, class V>
INLINE V largest_lane_of_each(const V* vectors) {
  constexpr int kCount = sizeof(V) / sizeof(V{}[0]);
  if constexpr (Distance == kCount)
    return *vectors;
  else
    return larger_of_partners<Distance>(largest_lane_of_each<2 * Distance>(vectors),
                                        largest_lane_of_each<2 * Distance>(vectors + Distance),
                                        std::make_integer_sequence<int, kCount>());
}

// Finds the maxima of as many rows as a vector has lanes, each of up to N vectors. Returns false if unsure of
// any. Where a row ends inside a vector, that one overlaps the one before. N = 1 reads a whole vector however
// short the row is, so the caller must know that the tensor goes on.
template <int N, class T>
INLINE bool first_maxima_of_few(const T* rows, Index stride, int classes, int* outcomes) {
  using R = Real<T>;
  const auto offset = [&](int i) { return i == 0 ? 0 : smaller(i * kLanes<R>, classes - kLanes<R>); };
  // The sum is NaN if any score is. It also is for inf beside -inf, which only costs time.
  Vector<R> tops[kLanes<R>], sum{};
#pragma GCC unroll 4
  for (int row = 0; row < kLanes<R>; ++row) {
    prefetch_ahead(rows + row * stride, N * kLanes<R> * sizeof(T));
    Vector<R> top = load(rows + row * stride);
    if (N == 1) top = lane_numbers<Whole<R>>() < classes ? top : splat(R(-__builtin_inff()));
    Vector<R> row_sum = top;
#pragma GCC unroll 4
    for (int i = 1; i < N; ++i) {
      const auto scores = load(rows + row * stride + offset(i));
      top = larger(top, scores);
      row_sum += scores;
    }
    tops[row] = top;
    sum += row_sum;
  }
  if (has_nan(sum)) return false;

  R maxima[kLanes<R>];
  write(maxima, largest_lane_of_each(tops));
#pragma GCC unroll 4
  for (int row = 0; row < kLanes<R>; ++row) {
    LaneBits found = 0;
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i)
      found |= equal_lanes(load(rows + row * stride + offset(i)), splat(maxima[row])) << offset(i);
    outcomes[row] = __builtin_ctzll(found);
  }
  return true;
}

// Finds the maximum in a row of a group or more. Each lane keeps only its maximum's group, which is read again.
template <class T>
INLINE int first_maximum_of_many(const T* row, int classes) {
  using R = Real<T>;
  using Positions = Vector<Whole<R>>;
  constexpr int kStep = kLanes<R>, kWidth = kGroup * kStep;
  Vector<R> best = splat(R(-__builtin_inff())), sum{};
  Positions where{};
  const auto see = [&](int start) __attribute__((always_inline)) {
    const T* group = row + start;
    prefetch_ahead(group, kWidth * sizeof(T));
    const auto a = load(group), b = load(group + kStep), c = load(group + 2 * kStep), d = load(group + 3 * kStep);
    const auto top = larger(larger(a, b), larger(c, d));
    where = top > best ? splat(Whole<R>(start)) : where;
    best = larger(top, best);
    sum += (a + b) + (c + d);
  };
  for (int start = 0; start < classes - kWidth; start += kWidth) see(start);
  see(classes - kWidth);
  if (has_nan(sum)) return kUnsure;

  const auto top = fold(best, [](Vector<R> a, Vector<R> b) { return larger(a, b); });
  where = best == top ? where : splat(Whole<R>(classes));
  const int start = fold(where, [](Positions a, Positions b) { return smaller(a, b); })[0];
  LaneBits found = 0;
#pragma GCC unroll 4
  for (int i = 0; i < kGroup; ++i) found |= equal_lanes(load(row + start + i * kStep), top) << i * kStep;
  return start + __builtin_ctzll(found);
}

// Returns the lanes that do not outrank the label, which is in lane `label` if that is a lane at all.
template <class V>
INLINE LaneBits lanes_behind(V scores, V own, int label) {
  const LaneBits from_label = ~0ull << smaller(larger(label, 0), 63);
  return lower_lanes(scores, own) | (equal_lanes(scores, own) & from_label);
}

// Ranks the label in a row of at most one vector. Reads a whole vector however short the row is.
template <class T>
INLINE int rank_in_part(const T* row, int classes, int label) {
  const auto own = real(row[label]);
  if (own != own) return kUnsure;
  return __builtin_popcountll(~lanes_behind(load(row), splat(own), label) & ((1ull << classes) - 1));
}

// Counts how many of the first `count` scores equal `own`, in a row of a vector or more.
template <class T, class V>
INLINE int equals_among(const T* row, int count, V own) {
  constexpr int kStep = kLanes<Real<T>>;
  Vector<Whole<Real<T>>> equal{};
  int start = 0;
  for (; start + kStep <= count; start += kStep) equal -= load(row + start) == own;
  const int last = larger(count - kStep, 0);
  const LaneBits rest = equal_lanes(load(row + last), own) >> (start - last) & ((1ull << (count - start)) - 1);
  return int(sum_of_lanes(equal)) + __builtin_popcountll(rest);
}

// Ranks the label in a row of a vector or more. Only if the label ties is the row read twice, to break the tie.
template <class T>
INLINE int rank_in_many(const T* row, int classes, int label) {
  using R = Real<T>;
  constexpr int kStep = kLanes<R>, kWidth = kGroup * kStep;
  if (real(row[label]) != real(row[label])) return kUnsure;
  const auto own = splat(real(row[label]));
  Vector<Whole<R>> lower{}, equal{};  // a comparison that holds gives -1
  int start = 0;
  for (; start + kWidth < classes; start += kWidth) {
    const T* group = row + start;
    prefetch_ahead(group, kWidth * sizeof(T));
    const auto a = load(group), b = load(group + kStep), c = load(group + 2 * kStep), d = load(group + 3 * kStep);
    lower -= ((a < own) + (b < own)) + ((c < own) + (d < own));
    equal -= ((a == own) + (b == own)) + ((c == own) + (d == own));
  }
  for (; start + kStep < classes; start += kStep) {
    lower -= load(row + start) < own;
    equal -= load(row + start) == own;
  }
  const int last = classes - kStep;
  const auto rest = load(row + last);
  const int ties = int(sum_of_lanes(equal)) + __builtin_popcountll(equal_lanes(rest, own) >> (start - last));
  const int behind = int(sum_of_lanes(lower)) + __builtin_popcountll(lower_lanes(rest, own) >> (start - last));
  return classes - behind - ties + (ties > 1 ? equals_among(row, label, own) : 0);
}

// Returns 0 if the label ranks first and else some higher number, which is all that accuracy needs. It stops at
// the first score that beats the label's. The row must fill a vector or more.
template <class T>
INLINE int rank_if_first(const T* row, int classes, int label) {
  using R = Real<T>;
  constexpr int kStep = kLanes<R>, kWidth = 2 * kGroup * kStep;
  const auto own = splat(real(row[label]));
  Vector<Whole<R>> lower{};
  Vector<R> top = own;
  // A round reads two parts. In a long row they are far apart, since memory delivers two streams sooner than one.
  const bool is_long = classes * sizeof(T) >= kLongRowBytes;
  int start = (classes - 1) / kWidth * kWidth;  // of what the rounds leave
  const int gap = is_long ? start / 2 : kWidth / 2, step = is_long ? kWidth / 2 : kWidth;
  for (const T *part = row, *end = row + (is_long ? gap : start); part < end; part += step) {
    prefetch_ahead(part, kWidth / 2 * sizeof(T));
    prefetch_ahead(part + gap, kWidth / 2 * sizeof(T));
    top = own;  // start anew, so that no round waits for the one before
#pragma GCC unroll 4
    for (int i = 0; i < kWidth / 2; i += kStep) {
      const auto a = load(part + i), b = load(part + gap + i);
      top = larger(top, larger(a, b));
      lower -= (a < own) + (b < own);
    }
    if (lower_lanes(own, top)) return 1;
  }
  prefetch_ahead(row + start, kWidth * sizeof(T));
  for (; start + kStep < classes; start += kStep) {
    top = larger(top, load(row + start));
    lower -= load(row + start) < own;
  }
  const int last = classes - kStep;
  const auto rest = load(row + last);
  const int behind = int(sum_of_lanes(lower)) + __builtin_popcountll(lower_lanes(rest, own) >> (start - last));
  const bool beaten = lower_lanes(own, larger(top, rest));
  // If the label is neither beaten nor alone at the top, there is a tie or a NaN.
  return beaten | (behind == classes - 1) ? beaten : rank_in_many(row, classes, label);
}
