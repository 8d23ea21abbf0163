// The loops around NumPy's sort in the exact curves, as a library of plain C functions for kernels/sorting.py.
//
// A run is one column's positive or negative scores. The runs of some columns lie end to end, and all fields and
// arguments are 8 bytes wide. No result depends on the number of threads.
#include "pool.h"
#include "ranking_counts.h"
#include "ranking_tiles.h"

struct Runs {
  const void* values;
  const Index* offsets;  // where each run begins, and where the last ends

  template <class T>
  const T* run(Index column) const {
    return static_cast<const T*>(values) + offsets[column];
  }
  Index length(Index column) const { return offsets[column + 1] - offsets[column]; }
};

// Sorted positive scores, to compare with other runs.
struct Comparison {
  Runs positives;
  Index columns, wide, threads;
};

namespace {

constexpr Index kPiece = 2048;

Index start_of(Index shard, Index shards, Index size) { return size / shards * shard + smaller(shard, size % shards); }

// Calls `use(tile, shard)` for each tile of the table. A shard is a share of the rows, and is done by one thread.
template <class T, class Use>
void for_tiles(const Table& table, bool with_scores, Use use) {
  Pool::run(table.shards, int(table.threads), [&](Index shard) {
    const Index begin = start_of(shard, table.shards, table.rows), end = start_of(shard + 1, table.shards, table.rows);
    const auto visit = [&](auto& tile) { use(tile, shard); };
    if (table.width == 1) return read_tiles<Tile<T, 1>>(table, begin, end, with_scores, visit);
    read_tiles<Tile<T, 16>>(table, begin, end, with_scores, visit);
  });
}

template <class Use>
void with_score_type(Index wide, Use use) {
  wide ? use(double{}) : use(float{});
}

// Cuts the positives into pieces, and stores `sum(scores, length, column)` of each column's part of each piece in
// `sums[piece + column]`, which no two parts share.
template <class Result, class Sum>
void for_pieces(const Comparison& comparison, Result* sums, Sum sum) {
  const Index* offsets = comparison.positives.offsets;
  const Index size = offsets[comparison.columns];
  with_score_type(comparison.wide, [&](auto zero) {
    const auto* scores = static_cast<const decltype(zero)*>(comparison.positives.values);
    Pool::run(divide_up(size, kPiece), int(comparison.threads), [&](Index piece) {
      const Index first = piece * kPiece, last = smaller(size, first + kPiece);
      for (Index column = count_below(offsets, comparison.columns, first + 1) - 1; offsets[column] < last; ++column) {
        const Index begin = larger(first, offsets[column]), end = smaller(last, offsets[column + 1]);
        if (begin < end) sums[piece + column] = sum(scores + begin, end - begin, column);
      }
    });
  });
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// Adds the numbers of positive and of negative rows to `counts`, which is (2, shards, width).
EXPORT void count_labels(const Table* table, Index* counts) {
  for_tiles<float>(*table, false, [&](auto& tile, Index shard) {
    Index* positives = counts + shard * table->width + tile.column;
    tile.count(positives, positives + table->shards * table->width);
  });
}

// Copies each score to its run. `places` is (2, shards, width), and says where each shard's part of a run begins.
EXPORT void split_scores(const Table* table, Index* places, void* positives, void* negatives) {
  with_score_type(table->wide, [&](auto zero) {
    using T = decltype(zero);
    for_tiles<T>(*table, true, [&](auto& tile, Index shard) {
      Index* place = places + shard * table->width + tile.column;
      for (int column = 0; column < tile.columns; ++column)
        tile.split(column, static_cast<T*>(positives), place[column], static_cast<T*>(negatives),
                   place[table->shards * table->width + column]);
    });
  });
}

EXPORT Index vector_lanes(Index wide) { return wide ? kLanes<double> : kLanes<float>; }

// Counts the negative scores, where they lie, by their places among their column's few positive ones. Those and their
// rungs are padded as for a `Ladder`. `bins` is (shards, padded positives, 2).
EXPORT void place_negatives(const Table* table, const Runs* positives, const Runs* rungs, unsigned* bins) {
  with_score_type(table->wide, [&](auto zero) {
    using T = decltype(zero);
    for_tiles<T>(*table, true, [&](auto& tile, Index shard) {
      tile.keep_negatives();
      for (int i = 0; i < tile.columns; ++i) {
        const Index column = tile.column + i;
        const Ladder<T> ladder{positives->run<T>(column), rungs->run<T>(column), rungs->length(column)};
        unsigned* own = bins + 2 * (shard * positives->offsets[table->width] + positives->offsets[column]);
        // A score below all positive ones counts for nothing, and with a good model most are.
        T rivals[tile.kRows];
        const Index count = tile.scores_from(i, ladder.scores[0], rivals);
        // In one loop, each addition would hold up the loads of the next search: that took three times as long.
        unsigned places[tile.kRows];
#pragma GCC unroll 2
        for (Index at = 0; at < count; ++at) places[at] = ladder.place(rivals[at]);
#pragma GCC unroll 4
        for (Index at = 0; at < count; ++at) ++own[places[at]];
      }
    });
  });
}

EXPORT Index piece_length() { return kPiece; }

// Counts 2 for each pair of a positive and a higher negative score, and 1 for each tie.
EXPORT void count_misordered(const Comparison* comparison, const Runs* negatives, Index* sums) {
  for_pieces(*comparison, sums, [&](auto* scores, Index length, Index column) {
    using T = std::decay_t<decltype(*scores)>;
    return count_higher_pairs(scores, length, negatives->run<T>(column), negatives->length(column));
  });
}

// Adds up the precision at each score. `positives` and `negatives` have the runs of each rank.
EXPORT void sum_precisions(const Comparison* comparison, const Runs* positives, const Runs* negatives, Index ranks,
                           double* sums) {
  for_pieces(*comparison, sums, [&](auto* scores, Index length, Index column) {
    using T = std::decay_t<decltype(*scores)>;
    double found[kPiece], mistaken[kPiece];
    const Index padded = divide_up(length, kLanes<T>) * kLanes<T>;
    for (Index i = 0; i < padded; ++i) found[i] = mistaken[i] = 0;
    for (Index rank = 0; rank < ranks; ++rank) {
      add_at_least(scores, length, positives[rank].run<T>(column), positives[rank].length(column), found);
      add_at_least(scores, length, negatives[rank].run<T>(column), negatives[rank].length(column), mistaken);
    }
    Doubles sum{};
    for (Index i = length; i < padded; ++i) found[i] = 0, mistaken[i] = 1;
    for (Index i = 0; i < padded; i += kLanes<double>) sum += load(found + i) / (load(found + i) + load(mistaken + i));
    return sum_of_lanes(sum);
  });
}

// Narrows int64 labels to bytes. Returns whether all are 0 or 1; if not, the bytes are of no use.
EXPORT Index narrow_labels(const Index* labels, Index size, Byte* narrow, Index threads) {
  const Tasks tasks(size, sizeof(Index));
  Index stray = 0;
  Pool::run(tasks.count, int(threads), [&](Index task) {
    const Index begin = tasks.begin(task);
    __atomic_fetch_or(&stray, narrow_bits(labels + begin, tasks.end(task) - begin, narrow + begin), __ATOMIC_RELAXED);
  });
  return !(stray & ~Index(1));
}
