// The statistics of two columns of values. All arithmetic is in double precision; `V` is a double, or on the
// CPU a vector of them.
//
// A statistic keeps `kSums` partial results, which start at 0. `add` takes in a pair, `merge` combines two
// partial results, and `commit` moves those of `rows` pairs into the state.
//
// The `origin` is one of those pairs. Moments are summed about it, which keeps a large offset from cancelling
// their digits and gives a constant column a variance of exactly 0.
#pragma once
#include "batch.h"

INLINE Index bits_of(double x) { return bit_cast<Index>(x); }

template <class V>
INLINE V magnitude(V x) {
  return bit_cast<V>(bits_of(x) & 0x7fffffffffffffff);
}

// Divides, but gives 0 for a perfect prediction, even where `size` is 0.
template <class V>
INLINE V ratio(V error, V size) {
  return error == 0 ? V{} : error / size;
}

struct Pair {
  double first, second;
};

INLINE Pair pair_at(const Batch& batch, Index row) {
  const Offsets offsets = offsets_of(batch, row);
  return {value_at(batch.first, offsets.first), value_at(batch.second, offsets.second)};
}

INLINE double* sums_of(const Batch& batch, int state) { return static_cast<double*>(batch.state[state]); }

template <int N>
struct Sums {
  static constexpr int kSums = N;
  template <class V>
  static INLINE V merge(V a, V b) {
    return a + b;
  }
  static INLINE void commit(const Batch& batch, const double* sums, Pair, double) {
    for (int i = 0; i < N; ++i) *sums_of(batch, i) += sums[i];
  }
};

struct SquaredError : Sums<1> {
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair) {
    sums[0] += (pred - target) * (pred - target);
  }
};

// Also counts what tells the range of images, by the rule of metrics/images.py.
struct ImageErrors : SquaredError {  // states: total, outside, byte_pixels
  static constexpr int kSums = 2;
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair origin) {
    SquaredError::add(sums, pred, target, origin);
    sums[1] += magnitude(target - 0.5) > 1 ? V{} + 1 : V{};
  }
  static INLINE void commit(const Batch& batch, const double* sums, Pair origin, double rows) {
    SquaredError::commit(batch, sums, origin, rows);
    const bool bytes = (batch.first.type == kUInt8) & (batch.second.type == kUInt8);
    *static_cast<Index*>(batch.state[1]) += Index(bytes ? 0 : sums[1]);
    *static_cast<Index*>(batch.state[2]) += Index(bytes ? rows : 0);
  }
};

struct AbsoluteError : Sums<1> {
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair) {
    sums[0] += magnitude(pred - target);
  }
};

struct NormalizedBias : Sums<1> {
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair) {
    sums[0] += (target - pred) / target;
  }
};

struct FractionalBias : Sums<1> {
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair) {
    sums[0] += ratio(2 * (target - pred), pred + target);
  }
};

struct WaveHedges : Sums<1> {
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair) {
    sums[0] += ratio(magnitude(target - pred), larger(pred, target));
  }
};

struct WeightedSum : Sums<2> {  // states: total, weight
  template <class V>
  static INLINE void add(V* sums, V value, V weight, Pair) {
    sums[0] += value * weight;
    sums[1] += weight;
  }
};

struct RawMoments : Sums<3> {  // states: the sums of the targets' squares, of the targets, and of the squared errors
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair) {
    sums[0] += target * target;
    sums[1] += target;
    sums[2] += (pred - target) * (pred - target);
  }
};

struct LargestError {
  static constexpr int kSums = 1;
  // Without a sign, doubles are ordered as their bits are, with NaN on top: so a NaN stays.
  template <class V>
  static INLINE V merge(V a, V b) {
    return bit_cast<V>(larger(bits_of(a), bits_of(b)));
  }
  template <class V>
  static INLINE void add(V* largest, V pred, V target, Pair) {
    largest[0] = merge(largest[0], magnitude(pred - target));
  }
  static INLINE void commit(const Batch& batch, const double* largest, Pair, double) {
    *sums_of(batch, 0) = merge(magnitude(*sums_of(batch, 0)), largest[0]);
  }
};

// Merges `rows` more rows into centred moments, by Chan's formula.
struct Merger {
  double rows, share, weight;

  // Holds how far the new rows' mean is from the old, and their sum about the origin.
  struct Shift {
    double distance, sum;
  };

  static INLINE Merger count(double& seen, double rows) {
    const double share = rows / (seen + rows), weight = seen * share;
    seen += rows;
    return {rows, share, weight};
  }
  INLINE Shift move(double& mean, double origin, double sum) const {
    const double distance = (origin - mean) + sum / rows;
    mean += distance * share;
    return {distance, sum};
  }
  INLINE double comoment(Shift a, Shift b, double products) const {
    return (products - a.sum / rows * b.sum) + a.distance * weight * b.distance;
  }
};

struct Residuals : Sums<3> {  // states: squared error; [n, mean, M2] of the targets
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair origin) {
    const V t = target - origin.second;
    SquaredError::add(sums, pred, target, origin);
    sums[1] += t;
    sums[2] += t * t;
  }
  static INLINE void commit(const Batch& batch, const double* sums, Pair origin, double rows) {
    SquaredError::commit(batch, sums, origin, rows);
    double* moments = sums_of(batch, 1);
    const auto merger = Merger::count(moments[0], rows);
    const auto t = merger.move(moments[1], origin.second, sums[1]);
    moments[2] += merger.comoment(t, t, sums[2]);
  }
};

struct Comoments : Sums<5> {  // state: [n, both means, both M2, the co-moment]
  template <class V>
  static INLINE void add(V* sums, V pred, V target, Pair origin) {
    const V p = pred - origin.first, t = target - origin.second;
    sums[0] += p;
    sums[1] += t;
    sums[2] += p * p;
    sums[3] += t * t;
    sums[4] += p * t;
  }
  static INLINE void commit(const Batch& batch, const double* sums, Pair origin, double rows) {
    double* moments = sums_of(batch, 0);
    const auto merger = Merger::count(moments[0], rows);
    const auto p = merger.move(moments[1], origin.first, sums[0]), t = merger.move(moments[2], origin.second, sums[1]);
    moments[3] += merger.comoment(p, p, sums[2]);
    moments[4] += merger.comoment(t, t, sums[3]);
    moments[5] += merger.comoment(p, t, sums[4]);
  }
};
