// Checks the shapes of two tensors and describes them as a Batch, as Statistic.check and layout.py do in Python.
// It takes every pair that Python's check returns, and of the others only some that the check would accept.
#pragma once
#include <stdint.h>

#include "../common/windows.h"

// These are in the order of SHAPES in cpu.py.
enum class Shapes : int { kColumns, kMatrices, kSame, kClasses, kTokens, kImages };

struct Input {
  const void* data;
  Type type;
  int ndim;
  const int64_t *shape, *strides;
  int class_dim = -1, channel_dim = -1;  // no rows lie along these

  int row_dims() const { return ndim - (class_dim >= 0) - (channel_dim >= 0); }
  // Returns the next dimension of rows that comes before `dim`.
  int row_dim_before(int dim) const {
    do --dim;
    while (dim == class_dim || dim == channel_dim);
    return dim;
  }
  // Leaves out a second dimension of size 1, if that leaves `wanted` dimensions.
  void drop_channel(int wanted) {
    if (ndim == wanted + 1 && ndim > 1 && shape[1] == 1) channel_dim = 1;
  }
  void describe(Column& column) const {
    column.data = data, column.type = type, column.class_stride = class_dim < 0 ? 0 : strides[class_dim];
  }
};

// Finds the dimensions of classes and channels. Returns false if the inputs have no such shapes.
INLINE bool find_dims(Shapes shapes, Index classes, Input& first, Input& second) {
  const auto has_classes = [&](const Input& input) { return input.ndim > 1 && input.shape[1] == classes; };
  if (shapes == Shapes::kMatrices) {
    first.class_dim = second.class_dim = 1;
    return first.ndim == 2 && has_classes(first) && has_classes(second);
  }
  if (shapes == Shapes::kTokens) {
    first.class_dim = first.ndim - 1;
    return first.shape[first.class_dim] >= 2 && first.shape[first.class_dim] <= 1 << 30;
  }
  if (shapes == Shapes::kSame) return first.drop_channel(second.ndim), second.drop_channel(first.ndim), true;
  if (shapes == Shapes::kClasses && is_float(first.type) && has_classes(first))
    return first.class_dim = 1, second.drop_channel(first.ndim - 1), true;
  if (shapes == Shapes::kClasses && !is_float(first.type) && first.ndim == second.ndim) return true;
  return first.drop_channel(1), second.drop_channel(1), first.row_dims() == 1;
}

struct Dimension {
  Index size, first, second;

  Index order() const { return first ? first : second; }
  bool continues_as(Dimension outer) const { return outer.first == size * first && outer.second == size * second; }
};

// Fills in the batch's rows. Returns false if the inputs' shapes differ, or need more than kDims dimensions.
inline bool merge_dims(const Input& first, const Input& second, Batch& batch) {
  constexpr int kMostDims = 64, kShortLine = 16;
  if (first.row_dims() > kMostDims) return false;
  Dimension dims[kMostDims];
  int count = 0;
  batch.rows = 1;
  for (int left = first.row_dims(), a = first.ndim, b = second.ndim; left; --left) {
    a = first.row_dim_before(a), b = second.row_dim_before(b);
    if (first.shape[a] != second.shape[b]) return false;
    const Dimension dim{first.shape[a], first.strides[a], second.strides[b]};
    batch.rows *= dim.size;
    if (dim.size == 1) continue;
    int place = count++;
    for (; place && dims[place - 1].order() > dim.order(); --place) dims[place] = dims[place - 1];
    dims[place] = dim;
  }
  if (!count || !batch.rows) dims[0] = {batch.rows, 1, 1}, count = 1;

  int last = 0;
  for (int i = 1; i < count; ++i)
    if (dims[last].continues_as(dims[i]))
      dims[last].size *= dims[i].size;
    else
      dims[++last] = dims[i];
  if (last >= kDims) return false;
  // Starting a line takes longer than reading a few values that are not adjacent.
  if (const Dimension inner = dims[0]; last && inner.size < kShortLine && dims[1].size > inner.size)
    dims[0] = dims[1], dims[1] = inner;

  batch.dims = last + 1;
  for (int i = 0; i <= last; ++i)
    batch.sizes[i] = dims[i].size, batch.first.strides[i] = dims[i].first, batch.second.strides[i] = dims[i].second;
  return true;
}

// Fills in all that depends on the inputs, or returns false.
INLINE bool describe_inputs(const Input& first, const Input& second, Batch& batch) {
  if (first.row_dims() != second.row_dims()) return false;
  first.describe(batch.first), second.describe(batch.second);
  batch.has_scores = first.class_dim >= 0;
  if (batch.has_scores) batch.classes = first.shape[first.class_dim];
  if (first.row_dims() != 1) return merge_dims(first, second, batch);
  batch.dims = 1, batch.rows = batch.sizes[0] = first.shape[0];
  batch.first.strides[0] = first.strides[0], batch.second.strides[0] = second.strides[0];
  return first.shape[0] == second.shape[0];
}

// Does the same for two (N, C, H, W) images with room for a window. Their dimensions stay apart and in order.
inline bool describe_images(const Input& first, const Input& second, Batch& batch) {
  if (first.ndim != 4 || second.ndim != 4) return false;
  first.describe(batch.first), second.describe(batch.second);
  batch.has_scores = false, batch.dims = 4, batch.rows = 1;
  for (int dim = 0; dim < 4; ++dim) {
    if (first.shape[3 - dim] != second.shape[3 - dim]) return false;
    batch.rows *= batch.sizes[dim] = first.shape[3 - dim];
    batch.first.strides[dim] = first.strides[3 - dim], batch.second.strides[dim] = second.strides[3 - dim];
  }
  return smaller(batch.sizes[0], batch.sizes[1]) + batch.margin >= kTaps;
}
