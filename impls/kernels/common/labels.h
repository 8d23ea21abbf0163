// Reads labels, and sorts out those that are ignored or bad.
//
// An ignored row counts nowhere. Any other adds to `rows_seen`, and if its label is no class, to `bad_labels`.
#pragma once
#include "batch.h"

constexpr Index kNotWhole = Index(1) << 32;  // neither a class nor an ignore_index, which both fit an int

// A label may come as a float. One that is not a whole number is out of range.
INLINE Index label_of(double value) {
  return value >= -0x1p31 && value < 0x1p31 && value == int(value) ? int(value) : kNotWhole;
}

INLINE Index label_at(const Column& column, Index offset) {
  return is_float(column.type) ? label_of(value_at(column, offset)) : integer_at(column, offset);
}

INLINE bool is_ignored(const Batch& batch, Index label) {
  return (batch.has_ignore_index != 0) & (label == batch.ignore_index);
}

INLINE bool is_class(Index label, Index classes) {
  return static_cast<unsigned long long>(label) < static_cast<unsigned long long>(classes);
}

// Whether a probability is outside [0, 1], which a NaN is not.
template <class R>
INLINE bool is_bad_score(R score) {
  return (score < 0) | (score > 1);
}
