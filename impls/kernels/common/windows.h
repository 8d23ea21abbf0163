// The structural similarity of two batches of images. A window is 11×11 pixels of one channel, weighted by a Gaussian.
//
// The kernels filter four maps: the sum s and the difference d of the two images, and their squares. With the means m
// and the variances v of s and d in a window, its index is
//
//     (ms² - md² + 2 C1) / (ms² + md² + 2 C1)  ×  (vs - vd + 2 C2) / (vs + vd + 2 C2)
//
// A variance is a mean square less a squared mean, which cancels on a bright, flat image. So each tile of windows
// takes its pixels about a pivot, the mean of a few of them. It works in single precision, and again in double if
// some window's terms are still too large for its variances.
#pragma once
#include "batch.h"

#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

constexpr int kTaps = 11, kReach = kTaps / 2, kOverlap = kTaps - 1;

// Returns the weight of a pixel that is `distance` from the centre, for a standard deviation of 1.5. Those in single
// precision are multiples of 2^-24 that sum to exactly 1, or every variance would be off by a share of the mean square.
template <class R>
INLINE constexpr R weight_at(int distance) {
  constexpr double kWide[] = {0.2660117248617943, 0.21300553771125366, 0.1093606895097,
                              0.03600077212843082, 0.007598758135239184, 0.0010283800844791099};
  constexpr int kNarrow[] = {4462936, 3573640, 1834768, 603993, 127486, 17253};
  return sizeof(R) == 8 ? R(kWide[distance]) : R(kNarrow[distance]) * R(0x1p-24);
}

// Filters the kTaps values from each of `N` adjacent places on. `V` is an `R`, or on the CPU a vector of them.
// The sums advance side by side, from the outermost taps inwards, and each value is fetched once, when it is first used.
template <class R, int N, class V, class Fetch>
INLINE void filter(Fetch fetch, V (&sums)[N]) {
  V values[N + kOverlap];
  UNROLLED for (int tap = 0; tap <= kReach; ++tap)
    UNROLLED for (int i = 0; i < N; ++i) {
      const int low = i + tap, high = i + kOverlap - tap;
      if (tap == 0 || (i == N - 1 && low < kOverlap - tap)) values[low] = fetch(low);
      if (tap == 0 || (i == 0 && high >= N - 1 + tap)) values[high] = fetch(high);
      const V pair = tap < kReach ? values[low] + values[high] : values[low];
      sums[i] = tap ? sums[i] + pair * weight_at<R>(kReach - tap) : pair * weight_at<R>(kReach);
    }
}

enum Map { kSum, kDifference, kSumSquared, kDifferenceSquared, kMaps };

// The constants C1 and C2, which keep the two ratios stable where their denominators are small.
struct Stabilizers {
  double luminance, contrast;
};

// A batch's sizes are those of (N, C, H, W) images, from W to N. Their edges are mirrored by `margin` pixels.
struct Images {
  const Batch& batch;

  INLINE Index width() const { return batch.sizes[0]; }
  INLINE Index height() const { return batch.sizes[1]; }
  INLINE Index channels() const { return batch.sizes[2]; }
  INLINE Index count() const { return batch.sizes[3]; }
  INLINE Index windows_across() const { return width() + 2 * batch.margin - kOverlap; }
  INLINE Index windows_down() const { return height() + 2 * batch.margin - kOverlap; }
  INLINE Index windows_each() const { return channels() * windows_down() * windows_across(); }
  INLINE bool are_bytes() const { return batch.first.type == kUInt8 && batch.second.type == kUInt8; }

  // Finds a pixel by its place in the image with its margin. A place beyond that gets some pixel of the image.
  INLINE Index mirrored(Index place, Index size) const {
    const Index inside = place < batch.margin ? batch.margin - place : place - batch.margin;
    return inside < size ? inside : larger<Index>(2 * (size - 1) - inside, 0);
  }
};

// Some adjacent rows or columns of a tile's pixels.
struct Span {
  int begin, end;

  INLINE bool has(int place) const { return begin <= place && place < end; }
};

constexpr int kPivotSamples = 4;

// A rectangle of windows in one channel of one image. Its first window's first pixel is at (`top`, `left`), counted
// from the corner of the margin.
struct Tile {
  Offsets plane;
  Index top, left;
  int rows, columns;

  // Locates one of the pixels whose mean is the pivot. Each is in another quarter of the rows and of the columns.
  INLINE Offsets sample(Images images, int number) const {
    const Batch& batch = images.batch;
    const Index y = images.mirrored(top + (rows + kOverlap) * (2 * number + 1) / 8, images.height());
    const Index x = images.mirrored(left + (columns + kOverlap) * ((6 * number + 3) % 8) / 8, images.width());
    return {plane.first + y * batch.first.strides[1] + x * batch.first.strides[0],
            plane.second + y * batch.second.strides[1] + x * batch.second.strides[0]};
  }

  // Tiles overlap, so each pixel of the image belongs to one of them: that of the window around it, or the nearest.
  INLINE Span own_rows(Images images) const { return own(images, top, rows, images.windows_down()); }
  INLINE Span own_columns(Images images) const { return own(images, left, columns, images.windows_across()); }
  static INLINE Span own(Images images, Index first, int windows, Index all) {
    const int margin = int(images.batch.margin);
    return {first ? kReach : margin, windows + (first + windows < all ? kReach : kOverlap - margin)};
  }
};

// Covers the images with tiles. Those of an image's channels follow each other, since they may share their memory.
struct TileGrid {
  Images images;
  int rows, columns;
  Index down, across;

  INLINE TileGrid(Images images, int rows, int columns)
      : images(images),
        rows(rows),
        columns(columns),
        down(divide_up(images.windows_down(), rows)),
        across(divide_up(images.windows_across(), columns)) {}

  INLINE Index count() const { return images.count() * down * across * images.channels(); }
  INLINE Tile tile(Index number) const {
    const Column &first = images.batch.first, &second = images.batch.second;
    const Index channel = number % images.channels(), place = number / images.channels();
    const Index left = place % across * columns, top = place / across % down * rows, image = place / across / down;
    return {{image * first.strides[3] + channel * first.strides[2],
             image * second.strides[3] + channel * second.strides[2]},
            top,
            left,
            int(smaller<Index>(rows, images.windows_down() - top)),
            int(smaller<Index>(columns, images.windows_across() - left))};
  }
};

// Holds what all windows of a tile share.
template <class R>
struct Similarity {
  R first_pivot, second_pivot, luminance, contrast;

  INLINE Similarity(R first_pivot, R second_pivot, Stabilizers stabilizers)
      : first_pivot(first_pivot),
        second_pivot(second_pivot),
        luminance(R(2 * stabilizers.luminance)),
        contrast(R(2 * stabilizers.contrast)) {}

  template <class V>
  struct Window {
    V index;
    V excess;                      // above 0 if single precision may have moved the index by more than about 5e-5
    V bright, spread, covariance;  // ms², vs + vd and vs - vd, with their stabilizers
  };

  // Takes the four filtered maps of a window. The difference's rounding moves the index in full, and the sum's
  // only by its share of 1 - index, which is 0 where the images are flat and the rounding does not average out.
  template <class V>
  INLINE Window<V> of(V sum, V difference, V sum_squared, V difference_squared) const {
    const V ms = sum + (first_pivot + second_pivot), md = difference + (first_pivot - second_pivot);
    const V vs = (sum_squared - sum * sum) + contrast, vd = difference_squared - difference * difference;
    const V bright = ms * ms + luminance, spread = vs + vd, covariance = vs - vd;
    const V excess = (difference_squared + sum_squared * R(1. / 32)) - spread * R(128);
    return {(bright - md * md) * covariance / ((bright + md * md) * spread), excess, bright, spread, covariance};
  }
};

// Tells whether a float holds the pixels exactly, and the product of the two stabilizers without underflow.
INLINE bool fits_single_precision(const Batch& batch, Stabilizers stabilizers) {
  const auto fits = [](Type type) { return type != kFloat64 && type != kInt64 && type != kInt32; };
  return fits(batch.first.type) && fits(batch.second.type) && stabilizers.luminance > 1e-15 &&
         stabilizers.contrast > 1e-15;
}

// Tells whether a tile's sum in single precision stands. One that is not finite may have overflowed.
INLINE bool is_exact_enough(float total, float excess) { return excess <= 0 && total - total == 0; }

// A statistic sums the windows' indices, and may check the batch with two more sums: see the statistics below.
enum class Check { kNothing, kRange, kCancellation };
enum WindowSum { kIndices, kFirstCheck, kSecondCheck, kWindowSums };

template <class R, class V>
INLINE void add_range_checks(V pred, V target, V& squared_errors, V& far_targets) {
  squared_errors += (pred - target) * (pred - target);
  far_targets += (target < R(-0.5)) | (target > R(1.5)) ? V{} + 1 : V{};
}

struct WindowsInGivenRange {  // states: total; constants: C1 and C2
  static constexpr Check kCheck = Check::kNothing;
  static INLINE Stabilizers stabilizers(const Batch& batch) { return *static_cast<const Stabilizers*>(batch.state[1]); }
  static INLINE void commit(const Batch& batch, const double* sums) {
    const Images images{batch};
    *static_cast<double*>(batch.state[0]) += sums[kIndices] / double(images.windows_each());
    *batch.rows_seen += images.count();
  }
};

// Also counts what tells the range of images, by the rule of metrics/images.py.
struct WindowsInImpliedRange {  // states: total, squared_error, outside, byte_images
  static constexpr Check kCheck = Check::kRange;
  static INLINE Stabilizers stabilizers(const Batch& batch) {
    const double range = Images{batch}.are_bytes() ? 255 : 1;
    return {(0.01 * range) * (0.01 * range), (0.03 * range) * (0.03 * range)};
  }
  static INLINE void commit(const Batch& batch, const double* sums) {
    const Images images{batch};
    WindowsInGivenRange::commit(batch, sums);
    const Index pixels = images.channels() * images.height() * images.width();
    *static_cast<double*>(batch.state[1]) += sums[kFirstCheck] / double(pixels);
    *static_cast<Index*>(batch.state[2]) += Index(sums[kSecondCheck]);
    *static_cast<Index*>(batch.state[3]) += images.are_bytes() ? images.count() : 0;
  }
};

// Also sums how far sums of squares about 0 would cancel: over all windows, and over those in which an image is flat.
// Only the CPU has it.
struct WindowsWithCancellation {  // states: total, cancellation, flat_cancellation; constants: C1 and C2
  static constexpr Check kCheck = Check::kCancellation;
  static INLINE Stabilizers stabilizers(const Batch& batch) { return *static_cast<const Stabilizers*>(batch.state[3]); }
  static INLINE void commit(const Batch& batch, const double* sums) {
    WindowsInGivenRange::commit(batch, sums);
    for (int i = kFirstCheck; i <= kSecondCheck; ++i)
      *static_cast<double*>(batch.state[i]) += sums[i] / double(Images{batch}.windows_each());
  }
};
