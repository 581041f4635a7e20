// Rows ranked within their queries, and scores per query. Twin: backends/cpu/ranking.py.
#include "rank_keys.cuh"
#include "sums.cuh"

enum QueryScore { DISCOUNTED_GAIN, PRECISION_AT_HITS, ROC_AREA, PRECISION_AREA, PRECISION };

constexpr double LN2 = 0.6931471805599453;

extern "C" __global__ void prepare_positions(const int32* __restrict__ starts, int query_count,
                                             int size, const int32* __restrict__ rows,
                                             const double* __restrict__ labels, int exponential,
                                             int32* query_of_position, double* gains) {
  const int64 position = first_index();
  if (position >= size) return;
  query_of_position[position] = count_below(starts, query_count, (int32)position + 1) - 1;
  const double label = labels[rows ? rows[position] : position];
  gains[position] = narrowed(exponential ? portable_exp(label * LN2) - 1.0 : label);
}

extern "C" __global__ void write_keys(const double* __restrict__ values,
                                      const int32* __restrict__ rows, int size, uint64* keys) {
  const int64 position = first_index();
  if (position >= size) return;
  keys[position] = falling_key(values[rows ? rows[position] : position], position);
}

// Sorts each run of `run` keys of a query by counting smaller keys; a warp reads them together.
extern "C" __global__ void sort_runs(const int32* __restrict__ starts,
                                     const int32* __restrict__ query_of_position, int size, int run,
                                     const uint64* __restrict__ keys, uint64* __restrict__ sorted) {
  const int64 position = first_index();
  if (position >= size) return;
  const int query = query_of_position[position];
  const int first = (int)position - ((int)position - starts[query]) % run;
  const int count = min(run, starts[query + 1] - first);
  const uint64 key = keys[position];
  int below = 0;
#pragma unroll 8
  for (int other = 0; other < count; other++) below += keys[first + other] < key;
  sorted[first + below] = key;
}

// Merges the sorted runs of each query in twos.
extern "C" __global__ void merge_runs(const int32* __restrict__ starts,
                                      const int32* __restrict__ query_of_position, int size,
                                      int64 run, const uint64* __restrict__ keys,
                                      uint64* __restrict__ merged) {
  const int64 position = first_index();
  if (position >= size) return;
  const int query = query_of_position[position];
  const int64 start = starts[query], offset = position - start;
  const int64 partner = start + ((offset & -run) ^ run);
  const int count = (int)max(min(run, starts[query + 1] - partner), 0ll);
  const uint64 key = keys[position];
  const int below = count ? count_below(keys + partner, count, key) : 0;
  merged[start + (offset & ~run) + below] = key;
}

// A run of equal margins scores the mean over all of its orders.
__device__ inline double ranking_score(int score, const uint64* keys, int count, int cutoff,
                                       const double* gains, const double* discounts) {
  double total = 0.0, earlier_hits = 0.0;
  for (int first = 0, end = 0; first < min(count, cutoff); first = end) {
    double hits = 0.0;
    while (end < count && keys[end] >> 32 == keys[first] >> 32)
      hits += gains[position_of(keys[end++])];
    const double size = end - first;
    if (score == ROC_AREA) {
      total += (size - hits) * (2.0 * earlier_hits + hits);
    } else if (score == PRECISION_AREA) {
      total += hits * (earlier_hits + hits) / end;
    } else if (score == PRECISION) {
      for (int rank = first; rank < min(end, cutoff); rank++) total += hits / size;
    } else {
      const double mean = hits / size, others = (hits - 1.0) / fmax(size - 1.0, 1.0);
      for (int rank = first; rank < min(end, cutoff); rank++) {
        total += score == DISCOUNTED_GAIN
                     ? mean * discounts[rank]
                     : mean * (earlier_hits + 1.0 + (rank - first) * others) / (rank + 1.0);
      }
    }
    earlier_hits += hits;
  }
  return total;
}

extern "C" __global__ void score_queries(const int32* __restrict__ starts, int query_count,
                                         int score, int cutoff, const uint64* __restrict__ keys,
                                         const double* __restrict__ gains,
                                         const double* __restrict__ discounts, double* scores) {
  const int64 query = first_index();
  if (query >= query_count) return;
  const int count = starts[query + 1] - starts[query];
  scores[query] = ranking_score(score, keys + starts[query], count, cutoff, gains, discounts);
}

extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_query_scores(const int32* __restrict__ starts, int query_count,
                     const int32* __restrict__ rows, const double* __restrict__ weights,
                     const double* __restrict__ scores, const double* __restrict__ best_scores,
                     int counts_blank, double blank, int64* sums) {
  sum_exactly<2>(sums, [&](ExactSum* totals) {
    for (int64 query = first_index(); query < query_count; query += grid_stride()) {
      const double best = best_scores[query];
      if (best == 0.0 && !counts_blank) continue;
      const double weight = weights ? weights[rows ? rows[starts[query]] : starts[query]] : 1.0;
      totals[0].add((best == 0.0 ? blank : scores[query] / best) * weight);
      totals[1].add(weight);
    }
  });
}
