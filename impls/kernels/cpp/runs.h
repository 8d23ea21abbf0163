// Walks over a batch in runs: rows that follow each other in one line, and so are evenly spaced in memory.
#pragma once
#include "pool.h"
#include "simd.h"

constexpr int kRunRows = 1024;  // what is kept of so many rows stays in the first-level cache

struct Run {
  Offsets at;
  int count;
  Index to_line_end;  // the rows from its first to the end of the line
};

// Calls `use` with each run of the rows. None is longer than `most`.
template <class Use>
INLINE void for_each_run(const Batch& batch, Index begin, Index end, int most, Use use) {
  while (begin < end) {
    const Index to_line_end = batch.sizes[0] - (batch.dims == 1 ? begin : begin % batch.sizes[0]);
    const int count = int(smaller<Index>(smaller(to_line_end, end - begin), most));
    use(Run{offsets_of(batch, begin), count, to_line_end});
    begin += count;
  }
}

// Some evenly spaced values of one input.
struct Slice {
  const Column& column;
  Index offset, stride;
  int count;

  template <class T>
  const T* data() const {
    return address_of<T>(column, offset);
  }
};

INLINE Slice first_of(const Batch& batch, Run run) {
  return {batch.first, run.at.first, batch.first.strides[0], run.count};
}
INLINE Slice second_of(const Batch& batch, Run run) {
  return {batch.second, run.at.second, batch.second.strides[0], run.count};
}

// Calls `use` with a value of the integer type that `type` names.
template <class Use>
INLINE void with_integer_type(Type type, Use use) {
  if (type == kInt64) return use(Index{});
  if (type == kInt32) return use(int{});
  if (type == kInt16) return use(short{});
  if (type == kInt8) return use(static_cast<signed char>(0));
  if (type == kBool) return use(Bool{});
  use(Byte{});
}

// Returns the values as adjacent `R`s: in place if they are that already, else copied to `buffer`.
// Only a type that a float holds exactly may be read as floats.
template <class R>
__attribute__((noinline)) const R* read_values(const Slice& slice, R* __restrict buffer) {
  const Type type = slice.column.type;
  const Index stride = slice.stride;
  const int count = slice.count;
  if (type == (sizeof(R) == 4 ? kFloat32 : kFloat64) && stride == 1) return slice.data<R>();
  if (sizeof(R) == 8 && !is_float(type)) {
    with_integer_type(type, [&](auto value) {
      const auto* from = slice.data<decltype(value)>();
      for (int i = 0; i < count; ++i) buffer[i] = R(from[i * stride]);
    });
    return buffer;
  }
  with_float_type(type, [&](auto value) {
    const auto* from = slice.data<decltype(value)>();
    int i = 0;
    for (; stride == 1 && i + kLanes<float> <= count; i += kLanes<float>) {
      prefetch_ahead(from + i, 1);
      if constexpr (sizeof(R) == 8)
        write(buffer + i, load_widened(from + i));
      else if constexpr (sizeof value < 8)
        write(buffer + i, load(from + i));
    }
    for (; i < count; ++i) buffer[i] = R(real(from[i * stride]));
  });
  return buffer;
}

// Returns the bytes that a row's values take up in both inputs.
INLINE Index row_bytes(const Batch& batch) {
  return (batch.has_scores ? batch.classes : 1) * size_of(batch.first.type) +
         (batch.second.class_stride ? batch.classes : 1) * size_of(batch.second.type);
}

// Calls `work(begin, end, lock)` for each task of the batch. The lock guards the states.
template <class Work>
INLINE void for_each_task(const Batch& batch, int threads, Work work) {
  const Tasks tasks(batch.rows, row_bytes(batch));
  Lock lock(threads);
  Pool::run(tasks.count, threads, [&](Index task) { work(tasks.begin(task), tasks.end(task), lock); });
}
