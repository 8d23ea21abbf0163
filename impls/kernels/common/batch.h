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

// These are in the order of TYPES in structs.py. A bool is read as a byte.
enum Type : Index { kFloat32, kFloat16, kBFloat16, kFloat64, kInt64, kInt32, kInt16, kInt8, kUInt8 };

INLINE bool is_float(Type type) { return type <= kFloat64; }

struct Half {
  unsigned short bits;
};

struct BFloat {
  unsigned short bits;
};

struct Column {
  const void* data;
  Type type;
  Index stride;  // from one row to the next, in elements
};

// structs.py packs this, so every field is 8 bytes wide.
struct Batch {
  Column first, second;
  Index rows;
  Index has_scores;    // whether the first column is a matrix, with one score per class
  Index class_stride;  // from one class's score to the next
  Index classes, k;
  Index* rows_seen;
  Index* bad_labels;
  void* state[3];  // the statistic's own states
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

template <class T>
INLINE const T* row_of(const Column& column, Index row) {
  return static_cast<const T*>(column.data) + row * column.stride;
}

INLINE Index integer_at(const Column& column, Index row) {
  if (column.type == kInt64) return *row_of<Index>(column, row);
  if (column.type == kInt32) return *row_of<int>(column, row);
  if (column.type == kInt16) return *row_of<short>(column, row);
  if (column.type == kInt8) return *row_of<signed char>(column, row);
  return *row_of<unsigned char>(column, row);
}

INLINE double value_at(const Column& column, Index row) {
  if (column.type == kFloat32) return *row_of<float>(column, row);
  if (column.type == kFloat16) return real(*row_of<Half>(column, row));
  if (column.type == kBFloat16) return real(*row_of<BFloat>(column, row));
  if (column.type == kFloat64) return *row_of<double>(column, row);
  return double(integer_at(column, row));
}
