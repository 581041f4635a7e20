// Finds the best threshold of every frontier node. Twin: backends/cpu/scan.py.
#include "prefix.cuh"
#include "split.cuh"

#ifndef BOUNDED_WEIGHTS
#define BOUNDED_WEIGHTS false
#endif
#ifndef STRIP_WIDTH
#define STRIP_WIDTH 8
#endif

// A block takes a strip of a tile's columns, and a thread a run of one column's bins. Narrow
// strips spread a level of few nodes over many multiprocessors, and still load whole sectors.
// Columns with few bins, such as most of a sparse table's, take fewer runs and wider strips.
constexpr int STRIP_COLUMNS = STRIP_WIDTH;
constexpr int SCAN_THREADS = 256;
constexpr int RUN_COUNT = SCAN_THREADS / STRIP_COLUMNS;
constexpr int RUN_BINS = COLUMN_BINS / WARP_LANES;
constexpr int SCAN_BLOCKS = COUNTS_ROWS ? 2 : 3;  // per multiprocessor: counts take registers

// Turns each run's sums into those of all runs up to it. A warp takes a column of many runs, and a
// thread one of few.
__device__ __forceinline__ void accumulate_runs(int64 (*runs)[STRIP_COLUMNS + 1]) {
  if (RUN_COUNT == WARP_LANES) {
    int64& cell = runs[threadIdx.x % RUN_COUNT][threadIdx.x / RUN_COUNT];
    cell = warp_inclusive_sum(cell);
  } else if (threadIdx.x < STRIP_COLUMNS) {
#pragma unroll
    for (int run = 1; run < RUN_COUNT; run++) runs[run][threadIdx.x] += runs[run - 1][threadIdx.x];
  }
}

// Writes each strip's best split to candidates[tree][child][first_strip + strip].
// Grid: (children * strips, trees). `siblings` is `histograms` if they are to be kept, else null.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS, SCAN_BLOCKS)
    scan_splits(const TreeSettings* __restrict__ settings, const TreeState* __restrict__ trees,
                GrowingNode* nodes, Route* routes, int64 node_capacity,
                const Column* __restrict__ columns, const uint32* feature_groups,
                const uint64* waits,
                const int64* __restrict__ tile_starts, int32 tile_count,
                const int64* histograms, const int64* parents, int32 built_slots,
                Split* candidates, int32 candidate_count,
                int32 first_column, int32 column_end, int32 first_strip, int64* siblings) {
  // The extra cell per row keeps the transposed reads in different banks.
  __shared__ int64 run_gradients[RUN_COUNT][STRIP_COLUMNS + 1],
      run_hessians[RUN_COUNT][STRIP_COLUMNS + 1], run_rows[RUN_COUNT][STRIP_COLUMNS + 1];
  __shared__ bool allowed[STRIP_COLUMNS];
  const int strip_count = (column_end - first_column + STRIP_COLUMNS - 1) / STRIP_COLUMNS;
  const int tree = blockIdx.y, child = blockIdx.x / strip_count, strip = blockIdx.x % strip_count;
  const TreeState state = trees[tree];
  const int node = state.first_frontier + child;
  if (node >= state.node_count) return;
  nodes += tree * node_capacity, settings += tree;

  const int lane = threadIdx.x % STRIP_COLUMNS, run = threadIdx.x / STRIP_COLUMNS;
  // Lanes past the last column look at it too, and see no bins.
  const bool exists = first_column + strip * STRIP_COLUMNS + lane < column_end;
  const int column_index = min(first_column + strip * STRIP_COLUMNS + lane, column_end - 1);
  const int tile = column_index / TILE_COLUMNS;
  const Column column = columns[column_index];
  const int64 cells = tile_starts[tile_count],
              first_cell = tile_starts[tile] + column_index % TILE_COLUMNS;
  const int bin_count = exists ? (tile_starts[tile + 1] - tile_starts[tile]) / BIN_CELLS : 0;
  const NodeHistogram histogram =
      node_histogram(nodes, node, histograms, parents, built_slots, cells);

  const FixedSums missing = histogram.at(first_cell + MISSING_BIN * BIN_CELLS);
  FixedSums in_bin[RUN_BINS], in_run = {};
#pragma unroll
  for (int step = 0; step < RUN_BINS; step++) {
    const int bin = run * RUN_BINS + step;
    in_bin[step] = bin < bin_count ? histogram.at(first_cell + bin * BIN_CELLS) : FixedSums{};
    in_run = in_run + in_bin[step];
  }
  if (histogram.parent && siblings) {
    int64* kept = siblings + nodes[node].slot * slot_cells(cells);
#pragma unroll
    for (int step = 0; step < RUN_BINS; step++) {
      if (run * RUN_BINS + step >= bin_count) break;
      const int64 cell = first_cell + (run * RUN_BINS + step) * BIN_CELLS;
      kept[cell] = in_bin[step].gradient;
      kept[cell + TILE_COLUMNS] = in_bin[step].hessian;
      if (COUNTS_ROWS) kept[count_cell(cell, cells)] = in_bin[step].rows;
    }
  }
  run_gradients[run][lane] = in_run.gradient;
  run_hessians[run][lane] = in_run.hessian;
  if (COUNTS_ROWS) run_rows[run][lane] = in_run.rows;
  if (run == RUN_COUNT - 1) {
    if (waits) waits += ((int64)tree * (gridDim.x / strip_count) + child) * settings->feature_count;
    allowed[lane] = exists && !column.unordered &&
                    column_is_allowed(column, *settings, state.round, nodes, node, columns,
                                      feature_groups, waits);
  }
  __syncthreads();
  accumulate_runs(run_gradients);
  accumulate_runs(run_hessians);
  if (COUNTS_ROWS) accumulate_runs(run_rows);
  __syncthreads();

  const auto through_run = [&](int last) {
    return FixedSums{run_gradients[last][lane], run_hessians[last][lane],
                     COUNTS_ROWS ? run_rows[last][lane] : 0};
  };
  const FixedSums total = through_run(RUN_COUNT - 1);
  SplitParams split_params =
      node_split_params(*settings, state, nodes[node].lower, nodes[node].upper, 0);
  // A root's weight is not stored yet.
  if (COUNTS_ROWS)
    split_params.weight = node ? nodes[node].weight : leaf_weight(total, split_params);
  if (node == 0 && first_strip + strip == 0 && threadIdx.x == 0) {
    nodes[0].gradient = total.gradient;
    nodes[0].hessian = total.hessian;
    nodes[0].rows = total.rows;
    nodes[0].weight = leaf_weight(total, split_params);
    routes[tree * node_capacity].value = settings->learning_rate * nodes[0].weight;
  }

  Rank best = {0, 0};
  FixedSums best_left = {};
  const bool draws = settings->extra_trees;
  const int drawn = draws ? drawn_bin(nodes[node], column) : NO_BIN;
  if (allowed[lane] && (draws ? drawn != NO_BIN && drawn / RUN_BINS == run : in_run.hessian > 0)) {
    const double parent_score = node_score(total, split_params);
    FixedSums through = through_run(run) - in_run;
#pragma unroll
    for (int step = 0; step < RUN_BINS; step++) {
      const int bin = run * RUN_BINS + step;
      through = through + in_bin[step];
      // An empty bin repeats the split before it, and the last full one that of MISSING_BIN.
      const bool repeats = in_bin[step].hessian == 0 || through.hessian == total.hessian;
      if (draws ? bin != drawn : repeats) continue;
#pragma unroll 1
      for (int missing_left = 0; missing_left <= (missing.hessian > 0); missing_left++) {
        const FixedSums left = missing_left ? through : through - missing;
        const int monotone = bin == MISSING_BIN ? 0 : column.monotone;
        const double gain =
            split_gain<BOUNDED_WEIGHTS>(left, total, parent_score, monotone, split_params);
        if (gain > best.gain) {
          best = {gain, (uint32)column.tie_rank << TIE_RANK_SHIFT | bin << 1 | missing_left};
          best_left = left;
        }
      }
    }
  }

  const Rank winner = block_best(best);
  const int64 children_before = (int64)tree * (gridDim.x / strip_count) + child;
  Split& candidate = candidates[children_before * candidate_count + first_strip + strip];
  if (winner.gain == 0) {
    if (threadIdx.x == 0) candidate = {};
  } else if (best.gain == winner.gain && best.tie_order == winner.tie_order) {
    // Where no row was missing, a later one that is joins the heavier child.
    const bool missing_left =
        missing.hessian > 0 ? best.tie_order & 1 : 2 * best_left.hessian > total.hessian;
    const uint32 test = (uint32)column_index << COLUMN_SHIFT | missing_left * MISSING_LEFT_BIT |
                        (best.tie_order >> 1 & BIN_MASK);
    candidate = {best.gain, best_left.gradient, best_left.hessian, best_left.rows,
                 best.tie_order, test, {}};
  }
}

// Keeps each frontier node's best candidate. Grid: (children, trees), a warp per block.
extern "C" __global__ void choose_splits(const TreeSettings* settings, const TreeState* trees,
                                         GrowingNode* nodes, Route* routes, int64 node_capacity,
                                         const Split* candidates, int32 candidate_count,
                                         double* frontier_gains) {
  const int64 tree = blockIdx.y, child = tree * gridDim.x + blockIdx.x;
  const int node = trees[tree].first_frontier + blockIdx.x;
  Rank best = {0, 0};
  const Split* best_split = nullptr;
  nodes += tree * node_capacity;
  if (node < trees[tree].node_count && nodes[node].depth < settings[tree].max_depth) {
    for (int index = threadIdx.x; index < candidate_count; index += WARP_LANES) {
      const Split* split = candidates + child * candidate_count + index;
      const Rank rank = {split->gain, split->tie_order};
      if (!outranks(rank, best)) continue;
      best = rank;
      best_split = split;
    }
  }
  const Rank winner = warp_best(best);
  if (best_split && !outranks(winner, best)) nodes[node].split = *best_split;
  if (threadIdx.x == 0) frontier_gains[child] = winner.gain;
}
