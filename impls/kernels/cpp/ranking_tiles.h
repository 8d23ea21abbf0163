// Reads the batches that a metric has kept, in tiles of a few columns that fit in the first-level cache.
#pragma once
#include "simd.h"

// One batch. kernels/sorting.py packs this and `Table`, so every field is 8 bytes wide. Strides are in elements.
struct Chunk {
  Index end;  // the rows of this chunk and of all before it
  const void* scores;
  Type type;
  Index row_stride, column_stride;
  const void* labels;
  Index label_row_stride, label_column_stride;
};

// Labels are bools, int8 for each score, or one int64 class for each row. A negative one is ignored.
enum LabelForm : Index { kBools, kSigned, kClasses };

struct Table {
  const Chunk* chunks;
  Index rows;
  LabelForm form;
  Index first, width;  // the columns to read
  Index wide;          // whether scores are compared as doubles, or else as floats
  Index shards, threads;
};

constexpr Byte kPositive = 1, kNegative = 2;

template <class T, int Width>
struct Tile {
  static constexpr int kWidth = Width, kRows = 4096 / Width;
  T scores[kRows * Width];
  Byte marks[kRows * Width];  // kPositive, kNegative, or 0 for an ignored score
  Index column;               // the first, counted from the table's first
  int rows, columns;

  void count(Index* positives, Index* negatives) const {
    unsigned short positive[Width] = {}, negative[Width] = {};
    for (int row = 0; row < rows; ++row)
      for (int i = 0; i < Width; ++i)
        positive[i] += marks[row * Width + i] & 1, negative[i] += marks[row * Width + i] >> 1;
    for (int i = 0; i < columns; ++i) positives[i] += positive[i], negatives[i] += negative[i];
  }

  // Appends a column's scores to its two runs. Each is stored in both, which is cheaper than a branch on its label.
  void split(int i, T* positives, Index& positives_end, T* negatives, Index& negatives_end) const {
    T positive[kRows], negative[kRows];
    Index p = 0, n = 0;
#pragma GCC unroll 4
    for (Index at = i, end = rows * Width; at < end; at += Width) {
      const Index mark = marks[at];
      positive[p] = negative[n] = scores[at];
      p += mark & 1, n += mark >> 1;
    }
    if (p) __builtin_memcpy(positives + positives_end, positive, p * sizeof(T));
    if (n) __builtin_memcpy(negatives + negatives_end, negative, n * sizeof(T));
    positives_end += p, negatives_end += n;
  }

  // Replaces all other scores with NaN.
  void keep_negatives() {
    for (int at = 0; at < kRows * Width; ++at) scores[at] = marks[at] == kNegative ? scores[at] : T(__builtin_nan(""));
  }

  // Copies a column's scores from `least` up, and returns their number.
  Index scores_from(int i, T least, T* __restrict to) const {
    Index count = 0;
#pragma GCC unroll 4
    for (Index at = i, end = rows * Width; at < end; at += Width) {
      const T score = to[count] = scores[at];
      count += score >= least;
    }
    return count;
  }
};

// Converts a block of values into rows of `Width`. It also asks for the memory of the tile below.
template <int Width, int Rows, class From, class To, class Convert>
INLINE void copy_block(const From* from, Index row_stride, Index column_stride, int rows, int columns,
                       To* __restrict to, Convert convert) {
  if (Width == 1 && row_stride == 1) {
    for (int row = 0; row < rows; ++row) to[row] = convert(from[row]);
  } else if (columns == Width && column_stride == 1) {
    for (int row = 0; row < rows; ++row, from += row_stride) {
      prefetch(from, Rows * row_stride);
      if (sizeof(From) > 1) prefetch(from, Rows * row_stride + Width - 1);
      for (int i = 0; i < Width; ++i) to[row * Width + i] = convert(from[i]);
    }
  } else {
    for (int row = 0; row < rows; ++row)
      for (int i = 0; i < columns; ++i) to[row * Width + i] = convert(from[row * row_stride + i * column_stride]);
  }
}

// Puts `rows` rows of a chunk, from its row `first` on, below those that the tile has.
template <class T, int Width>
void append_rows(const Table& table, const Chunk& chunk, Index first, int rows, bool with_scores, Tile<T, Width>& tile) {
  constexpr int kRows = Tile<T, Width>::kRows;
  const Index column = table.first + tile.column;
  if (with_scores)
    with_float_type(chunk.type, [&](auto zero) {
      const auto* from = static_cast<const decltype(zero)*>(chunk.scores);
      copy_block<Width, kRows>(from + first * chunk.row_stride + column * chunk.column_stride, chunk.row_stride,
                               chunk.column_stride, rows, tile.columns, tile.scores + tile.rows * Width,
                               [](auto score) { return T(real(score)); });
    });
  Byte* marks = tile.marks + tile.rows * Width;
  if (table.form == kClasses) {
    __builtin_memset(marks, kNegative, rows * Width);
    for (int row = 0; row < rows; ++row) {
      const Index label = static_cast<const Index*>(chunk.labels)[(first + row) * chunk.label_row_stride];
      if (label < 0) __builtin_memset(marks + row * Width, 0, Width);
      else if (label >= column && label < column + Width) marks[row * Width + label - column] = kPositive;
    }
  } else {
    const Byte most_positive = table.form == kBools ? 255 : 127;
    const Index offset = first * chunk.label_row_stride + column * chunk.label_column_stride;
    copy_block<Width, kRows>(static_cast<const Byte*>(chunk.labels) + offset, chunk.label_row_stride,
                             chunk.label_column_stride, rows, tile.columns, marks,
                             [=](Byte label) { return Byte((label == 0) + (label <= most_positive)); });
  }
  tile.rows += rows;
}

// Calls `visit` with each tile of these rows: from left to right, and then downwards.
template <class AnyTile, class Visit>
void read_tiles(const Table& table, Index begin, Index end, bool with_scores, Visit visit) {
  AnyTile tile{};
  const Chunk* top_chunk = table.chunks;
  for (Index top = begin; top < end; top += tile.kRows) {
    const Index bottom = smaller(end, top + tile.kRows);
    while (top_chunk->end <= top) ++top_chunk;
    for (tile.column = 0; tile.column < table.width; tile.column += tile.kWidth) {
      tile.rows = 0, tile.columns = int(smaller<Index>(tile.kWidth, table.width - tile.column));
      for (const Chunk* chunk = top_chunk; top + tile.rows < bottom; ++chunk) {
        const Index row = top + tile.rows, first = row - (chunk == table.chunks ? 0 : chunk[-1].end);
        append_rows(table, *chunk, first, int(smaller(bottom, chunk->end) - row), with_scores, tile);
      }
      visit(tile);
    }
  }
}

// Copies the lowest byte of each label, and returns the bits that any of them has set.
inline Index narrow_bits(const Index* labels, Index size, Byte* __restrict to) {
  constexpr int kStep = 64;
  Index bits = 0, i = 0;
  for (; i + kStep <= size; i += kStep) {
    prefetch_ahead(labels + i, kStep * sizeof(Index));
    for (int j = 0; j < kStep; ++j) bits |= labels[i + j], to[i + j] = Byte(labels[i + j]);
  }
  for (; i < size; ++i) bits |= labels[i], to[i] = Byte(labels[i]);
  return bits;
}
