// Describes one update to a kernel. The files in this folder are compiled by both the host compiler
// and NVRTC, which has no standard library.
#pragma once

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#else
#define INLINE inline __attribute__((always_inline))
#endif

#ifdef __F16C__
#include <immintrin.h>
#endif

using Index = long long;

// These are in the order of TYPES in structs.py.
enum Type : Index { kFloat32, kFloat16, kBFloat16, kFloat64, kInt64, kInt32, kInt16, kInt8, kUInt8, kBool };

INLINE bool is_float(Type type) { return type <= kFloat64; }

struct Half {
  unsigned short bits;
};

struct BFloat {
  unsigned short bits;
};

// Any byte but 0 is true, as in torch and NumPy: PIL writes 255. C++'s own bool may hold only 0 or 1.
struct Bool {
  unsigned char byte;

  INLINE operator int() const { return byte != 0; }
};

// A row is one label, or one pair of values, with the scores that belong to it: a sample, a pixel or a token.
// Rows are laid out in up to kDims dimensions, innermost first. A line is a run of rows along the innermost.
constexpr int kDims = 5;

// One input. Strides are in elements, and never negative.
struct Column {
  const void* data;
  Type type;
  Index class_stride;    // from one class's value to the next, or 0 if a row has only one value
  Index strides[kDims];  // from one row to the next, in each dimension
};

constexpr int kStates = 4;

// structs.py packs this, so every field is 8 bytes wide.
struct Batch {
  Column first, second;
  Index rows;          // the product of the sizes, so ignored rows are included
  Index dims;          // 1 or more
  Index sizes[kDims];  // only the first `dims` are set
  Index has_scores;    // whether a row of the first column has a value for each class
  Index classes, k, bins;
  Index margin;  // the pixels by which images are mirrored at each edge
  double threshold;
  Index has_ignore_index, ignore_index;
  Index *rows_seen, *bad_labels, *bad_scores;  // a kernel adds the labels that are not ignored to `rows_seen`
  void* state[kStates];                        // the statistic's own states
};

template <class To, class From>
INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDACC__
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(&to, &from, sizeof to);
#endif
  return to;
}

template <class T>
INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

INLINE Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

// Every value of the 16-bit types is exactly a float.
INLINE float real(float x) { return x; }
INLINE double real(double x) { return x; }
INLINE float real(BFloat x) { return bit_cast<float>(unsigned(x.bits) << 16); }
INLINE float real(Half x) {
#if defined(__CUDACC__)
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#elif defined(__F16C__)
  return _cvtsh_ss(x.bits);
#else
  const unsigned size = x.bits & 0x7fff, sign = unsigned(x.bits & 0x8000) << 16;
  const unsigned normal = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
  return bit_cast<float>(sign | (size < 0x400 ? bit_cast<unsigned>(float(size) * 0x1p-24f) : normal));
#endif
}

template <class T>
using Real = decltype(real(T{}));

// How many elements into each column a row begins.
struct Offsets {
  Index first, second;
};

INLINE Offsets offsets_of(const Batch& batch, Index row) {
  Offsets offsets{0, 0};
#ifdef __CUDACC__
#pragma unroll
#endif
  for (int dim = 0; dim < kDims; ++dim) {
    const bool outermost = dim + 1 == batch.dims;
    const Index outer = outermost ? 0 : row / batch.sizes[dim], place = row - outer * batch.sizes[dim];
    offsets.first += place * batch.first.strides[dim];
    offsets.second += place * batch.second.strides[dim];
    if (outermost) break;
    row = outer;
  }
  return offsets;
}

template <class T>
INLINE const T* address_of(const Column& column, Index offset) {
  return static_cast<const T*>(column.data) + offset;
}

INLINE Index integer_at(const Column& column, Index offset) {
  if (column.type == kInt64) return *address_of<Index>(column, offset);
  if (column.type == kInt32) return *address_of<int>(column, offset);
  if (column.type == kInt16) return *address_of<short>(column, offset);
  if (column.type == kInt8) return *address_of<signed char>(column, offset);
  if (column.type == kBool) return *address_of<Bool>(column, offset);
  return *address_of<unsigned char>(column, offset);
}

INLINE double value_at(const Column& column, Index offset) {
  if (column.type == kFloat32) return *address_of<float>(column, offset);
  if (column.type == kFloat16) return real(*address_of<Half>(column, offset));
  if (column.type == kBFloat16) return real(*address_of<BFloat>(column, offset));
  if (column.type == kFloat64) return *address_of<double>(column, offset);
  return double(integer_at(column, offset));
}
