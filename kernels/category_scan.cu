// Finds the best two sets of bins in every unordered column of every fresh node.
// Twin: backends/cpu/category_scan.py, which says which sets are tried.
#include "split.cuh"

#ifndef BOUNDED_WEIGHTS
#define BOUNDED_WEIGHTS false
#endif

constexpr double SMOOTHING_ROWS = 10;
constexpr double LEVEL_PRICE = 1.5;
constexpr int MAX_PRICED_ALONE = 6;

// How far a bin pulls away from its node. Empty bins tie at 0, and so stay together.
__device__ __forceinline__ double lean_of(FixedSums sums, FixedSums total, double row_hessian) {
  const double hessian = (double)sums.hessian;
  const double expected = hessian * ((double)total.gradient / (double)total.hessian);
  return ((double)sums.gradient - expected) / (hessian + SMOOTHING_ROWS * row_hessian);
}

// A thread takes a bin, and prices it alone and with all that lean no further than it does. There
// are so few that comparing each with each is quicker than sorting them.
// Writes candidates[model][child][first_candidate + i] for column unordered[i].
// Grid: (children * unordered_count, models), with a thread for each bin of the widest column.
extern "C" __global__ void __launch_bounds__(COLUMN_BINS)
    scan_categories(const Settings* __restrict__ settings, const TreeState* __restrict__ trees,
                    const Column* __restrict__ columns, const int32* __restrict__ unordered,
                    int32 unordered_count, const uint32* feature_groups,
                    const int64* __restrict__ tile_starts, int32 tile_count,
                    const int64* histograms, const int64* parents, int32 built_slots,
                    const GrowingNode* nodes, int64 node_capacity, int32 first_candidate,
                    Split* candidates) {
  __shared__ FixedSums in_bin[COLUMN_BINS];
  __shared__ double leans[COLUMN_BINS];
  const int model = blockIdx.y, child = blockIdx.x / unordered_count;
  const int place = blockIdx.x % unordered_count, bin = threadIdx.x;
  const TreeState tree = trees[model];
  const int node = tree.first_fresh + child;
  if (node >= tree.node_count) return;
  nodes += model * node_capacity;
  const int64 children_before = (int64)model * (gridDim.x / unordered_count) + child;
  Split& candidate =
      candidates[children_before * (first_candidate + unordered_count) + first_candidate + place];
  const int column_index = unordered[place];
  const Column column = columns[column_index];
  const FixedSums total = {nodes[node].gradient, nodes[node].hessian};
  const bool in_fold = column.fold == ANY_FOLD || column.fold == model / settings->output_count;
  if (total.hessian == 0 || !in_fold ||
      !feature_is_allowed(column.feature, *settings, tree, model, nodes, node, columns,
                          feature_groups)) {
    if (bin == 0) candidate = {};
    return;
  }

  const NodeHistogram histogram =
      node_histogram(nodes, node, histograms, parents, built_slots, tile_starts[tile_count]);
  const int64 first_cell = tile_starts[column_index / TILE_COLUMNS] + column_index % TILE_COLUMNS;
  const FixedSums own =
      bin < column.bin_count ? histogram.at(first_cell + bin * BIN_CELLS) : FixedSums{0, 0};
  const double lean = lean_of(own, total, (double)nodes[0].hessian / (double)tree.row_count);
  in_bin[bin] = own;
  leans[bin] = lean;
  __syncthreads();

  Rank best = {0, 0};
  FixedSums left = own;
  if (own.hessian > 0) {
    const Pricing pricing = node_pricing(*settings, tree, nodes[node].lower, nodes[node].upper);
    const double parent_score = node_score(total, pricing);
    const uint32 tie_order = (uint32)column.tie_rank << TIE_RANK_SHIFT | bin << 1;
    FixedSums through = {0, 0};
    int below = 0, above = 0;
    for (int other = 0; other < column.bin_count; other++) {
      const bool is_below = leans[other] <= lean;
      if (is_below) through = through + in_bin[other];
      if (leans[other] != 0) is_below ? below++ : above++;
    }
    const int priced = below + above - column.free_levels;
    const double level_price =
        LEVEL_PRICE * (tree.gradient_squares / (nodes[0].hessian * pricing.hessian_unit));
    const double alone = split_gain<BOUNDED_WEIGHTS>(own, total, parent_score, 0, pricing);
    best = {alone > level_price * min(priced, MAX_PRICED_ALONE) ? alone : 0, tie_order};
    if (column.bin_count - 1 >= settings->max_cat_to_onehot) {
      const double gain = split_gain<BOUNDED_WEIGHTS>(through, total, parent_score, 0, pricing);
      if (gain > best.gain && min(below, above) <= settings->max_cat_threshold &&
          gain > level_price * priced) {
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
    candidate = {best.gain, left.gradient, left.hessian, best.tie_order, 0, {}};
    for (int other = 0; other < column.bin_count; other++) {
      bool goes_left = best.tie_order & 1 ? leans[other] <= lean : other == bin;
      if (other == MISSING_BIN && none_missing) goes_left = 2 * left.hessian > total.hessian;
      if (other == MISSING_BIN && goes_left) test |= MISSING_LEFT_BIT;
      candidate.left_bins[other / 32] |= (uint32)goes_left << other % 32;
    }
    candidate.test = test;
  }
}
