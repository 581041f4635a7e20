// Finds the best two sets of bins in every unordered column of every frontier node.
// Twin: backends/cpu/category_scan.py, which says which sets are tried.
#include "split.cuh"

#ifndef BOUNDED_WEIGHTS
#define BOUNDED_WEIGHTS false
#endif

constexpr double SMOOTHING_ROWS = 10;
constexpr double CATEGORY_PRICE = 1.5;
constexpr int FREE_CATEGORIES = 4;
constexpr int MAX_PRICED_ALONE = 6;

// How far a bin pulls away from its node. Empty bins tie at 0, and so stay together.
__device__ __forceinline__ double sort_key_of(FixedSums sums, FixedSums total, double row_hessian) {
  const double hessian = (double)sums.hessian;
  const double expected = hessian * ((double)total.gradient / (double)total.hessian);
  return ((double)sums.gradient - expected) / (hessian + SMOOTHING_ROWS * row_hessian);
}

// How many times the tree's noise a node has.
__device__ __forceinline__ double excess_noise(FixedSums total, const SplitParams& split_params,
                                               bool log_margins) {
  const double step = fabs((double)total.gradient / (double)total.hessian);
  return log_margins ? 1 + step * (split_params.gradient_unit / split_params.hessian_unit) : 1;
}

// Whether `bin` is the one that extra_trees draws among those that hold rows.
__device__ inline bool is_drawn(int bin, const FixedSums* in_bin, const GrowingNode& node,
                                const Column& column) {
  int filled = 0, before = 0;
  for (int other = 0; other < column.bin_count; other++) {
    if (other == bin) before = filled;
    filled += in_bin[other].hessian > 0;
  }
  return before == drawn_split(node, column.feature, filled);
}

// A thread takes a bin, and prices it alone and with all that sort no later than it does. There are
// so few that comparing each with each is quicker than sorting them. The columns `unordered` get
// the last places of candidates[tree][child].
// Grid: (children * unordered_count, trees), with a thread for each bin of the widest column.
extern "C" __global__ void __launch_bounds__(COLUMN_BINS)
    scan_categories(const TreeSettings* __restrict__ settings, const TreeState* __restrict__ trees,
                    GrowingNode* nodes, Route* routes, int64 node_capacity,
                    const Column* __restrict__ columns, const uint32* feature_groups,
                    const uint64* waits,
                    const int64* __restrict__ tile_starts, int32 tile_count,
                    const int64* histograms, const int64* parents, int32 built_slots,
                    Split* candidates, int32 candidate_count,
                    const int32* __restrict__ unordered, int32 unordered_count) {
  __shared__ FixedSums in_bin[COLUMN_BINS];
  __shared__ double sort_keys[COLUMN_BINS];
  const int tree = blockIdx.y, child = blockIdx.x / unordered_count;
  const int place = blockIdx.x % unordered_count, bin = threadIdx.x;
  const TreeState state = trees[tree];
  const int node = state.first_frontier + child;
  if (node >= state.node_count) return;
  nodes += tree * node_capacity, settings += tree;
  const int64 children_before = (int64)tree * (gridDim.x / unordered_count) + child;
  Split& candidate = candidates[(children_before + 1) * candidate_count - unordered_count + place];
  const int column_index = unordered[place];
  const Column column = columns[column_index];
  const FixedSums total = {nodes[node].gradient, nodes[node].hessian, nodes[node].rows};
  if (waits) waits += children_before * settings->feature_count;
  if (total.hessian == 0 || !column_is_allowed(column, *settings, state.round, nodes, node, columns,
                                               feature_groups, waits)) {
    if (bin == 0) candidate = {};
    return;
  }

  const NodeHistogram histogram =
      node_histogram(nodes, node, histograms, parents, built_slots, tile_starts[tile_count]);
  const int64 first_cell = tile_starts[column_index / TILE_COLUMNS] + column_index % TILE_COLUMNS;
  const FixedSums own =
      bin < column.bin_count ? histogram.at(first_cell + bin * BIN_CELLS) : FixedSums{};
  const double sort_key =
      sort_key_of(own, total, (double)nodes[0].hessian / (double)state.row_count);
  in_bin[bin] = own;
  sort_keys[bin] = sort_key;
  __syncthreads();

  Rank best = {0, 0};
  FixedSums left = own;
  if (own.hessian > 0 && (!settings->extra_trees || is_drawn(bin, in_bin, nodes[node], column))) {
    const SplitParams split_params = node_split_params(*settings, state, nodes[node].lower,
                                                       nodes[node].upper, nodes[node].weight);
    const double parent_score = node_score(total, split_params);
    const uint32 tie_order = (uint32)column.tie_rank << TIE_RANK_SHIFT | bin << 1;
    FixedSums through = {};
    int below = 0, above = 0;
    for (int other = 0; other < column.bin_count; other++) {
      const bool is_below = sort_keys[other] <= sort_key;
      if (is_below) through = through + in_bin[other];
      if (sort_keys[other] != 0) is_below ? below++ : above++;
    }
    const int priced = below + above - FREE_CATEGORIES;
    const double noise = state.gradient_squares / (nodes[0].hessian * split_params.hessian_unit);
    const double category_price = CATEGORY_PRICE * noise * (double)column.set_price *
                                  excess_noise(total, split_params, settings->log_margins);
    const double alone = split_gain<BOUNDED_WEIGHTS>(own, total, parent_score, 0, split_params);
    best = {alone > category_price * min(priced, MAX_PRICED_ALONE) ? alone : 0, tie_order};
    if (column.bin_count - 1 >= settings->max_cat_to_onehot) {
      const double gain =
          split_gain<BOUNDED_WEIGHTS>(through, total, parent_score, 0, split_params);
      if (gain > best.gain && min(below, above) <= settings->max_cat_threshold &&
          gain > category_price * priced) {
        best = {gain, tie_order | 1};
        left = through;
      }
    }
  }

  const Rank winner = block_best(best);
  if (winner.gain == 0) {
    if (bin == 0) candidate = {};
  } else if (best.gain == winner.gain && best.tie_order == winner.tie_order) {
    // Where no row was missing, a later one that is joins the heavier child.
    const bool none_missing = in_bin[MISSING_BIN].hessian == 0;
    uint32 test = (uint32)column_index << COLUMN_SHIFT | UNORDERED_BIT;
    candidate = {best.gain, left.gradient, left.hessian, left.rows, best.tie_order, 0, {}};
    for (int other = 0; other < column.bin_count; other++) {
      bool goes_left = best.tie_order & 1 ? sort_keys[other] <= sort_key : other == bin;
      if (other == MISSING_BIN && none_missing) goes_left = 2 * left.hessian > total.hessian;
      if (other == MISSING_BIN && goes_left) test |= MISSING_LEFT_BIT;
      candidate.left_bins[other / 32] |= (uint32)goes_left << other % 32;
    }
    candidate.test = test;
  }
}
