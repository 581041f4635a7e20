// The structure score: leaf weights, the gain of a split, and which splits are allowed.
// Twin: backends/cpu/split.py.
#pragma once
#include "random.cuh"
#include "tree.cuh"

// A gain this small beside the children's score is rounding noise, at any scale of the targets.
constexpr double GAIN_NOISE = 1.0 / (1ll << 48);

// Draws from a node's path key, past the indices that shuffled_position takes from it.
constexpr int CHILD_KEY_INDEX = 64;  // and the next, for the right child
constexpr int SPLIT_KEY_INDEX = 66;
constexpr int NO_BIN = -1;

// All that prices the splits of one node.
struct SplitParams {
  double gradient_unit, hessian_unit;
  double reg_lambda, reg_alpha, gamma, min_child_weight, path_smooth;
  int64 min_child_samples;
  double lower, upper;
  double weight;  // the node's own, which path_smooth pulls its children towards
};

__device__ __forceinline__ SplitParams node_split_params(const TreeSettings& settings,
                                                         const TreeState& state, double lower,
                                                         double upper, double weight) {
  return {power_of_two(-state.gradient_shift),
          power_of_two(-state.hessian_shift),
          settings.reg_lambda,
          settings.reg_alpha,
          settings.gamma,
          settings.min_child_weight,
          COUNTS_ROWS ? settings.path_smooth : 0,
          settings.min_child_samples,
          lower,
          upper,
          weight};
}

// A leaf's loss at weight w is thresholded_g * w + h_plus_lambda * w^2 / 2, for w of the sign that
// pays.
struct Leaf {
  double thresholded_g, h_plus_lambda;
};

__device__ __forceinline__ Leaf leaf_of(FixedSums sums, const SplitParams& split_params) {
  const double gradient = sums.gradient * split_params.gradient_unit;
  return {gradient - fmin(fmax(gradient, -split_params.reg_alpha), split_params.reg_alpha),
          sums.hessian * split_params.hessian_unit + split_params.reg_lambda};
}

// Adding zero turns -0 into 0, which min and max would treat differently from NumPy's.
__device__ __forceinline__ double clipped(double weight, const SplitParams& split_params) {
  return fmin(fmax(weight, split_params.lower), split_params.upper) + 0.0;
}

__device__ __forceinline__ double leaf_weight(FixedSums sums, const SplitParams& split_params) {
  if (sums.hessian == 0) return 0;
  const Leaf leaf = leaf_of(sums, split_params);
  return clipped(-leaf.thresholded_g / leaf.h_plus_lambda, split_params);
}

// The mean of a weight for each row, and of the parent's for each of `path_smooth` more.
__device__ __forceinline__ double smoothed(double weight, int64 rows, double parent_weight,
                                           double path_smooth) {
  return weight + (parent_weight - weight) * (path_smooth / (rows + path_smooth));
}

__device__ __forceinline__ double child_weight(FixedSums sums, const SplitParams& split_params) {
  const double weight = leaf_weight(sums, split_params);
  if (split_params.path_smooth == 0) return weight;
  // Both weights are within the bounds, but rounding may take their mean past one.
  return clipped(smoothed(weight, sums.rows, split_params.weight, split_params.path_smooth),
                 split_params);
}

// Twice the fall in penalised loss that a leaf of this weight brings.
__device__ __forceinline__ double score_at(FixedSums sums, double weight,
                                           const SplitParams& split_params) {
  const double slope =
      sums.gradient * split_params.gradient_unit * weight + split_params.reg_alpha * fabs(weight);
  return -(2 * slope + leaf_of(sums, split_params).h_plus_lambda * (weight * weight));
}

// Whether the weight is further from 0 than the nearer bound. Divisions are dear, so it takes none.
__device__ __forceinline__ bool may_clip(Leaf leaf, const SplitParams& split_params) {
  return fabs(leaf.thresholded_g) >
         fmin(-split_params.lower, split_params.upper) * leaf.h_plus_lambda;
}

__device__ __forceinline__ double node_score(FixedSums sums, const SplitParams& split_params) {
  if (split_params.path_smooth > 0) return score_at(sums, split_params.weight, split_params);
  const Leaf leaf = leaf_of(sums, split_params);
  if (may_clip(leaf, split_params))
    return score_at(sums, leaf_weight(sums, split_params), split_params);
  return leaf.thresholded_g * leaf.thresholded_g / leaf.h_plus_lambda;
}

template <bool BOUNDED>
__device__ __forceinline__ double children_score(FixedSums left, FixedSums right, int monotone,
                                                 const SplitParams& split_params) {
  const Leaf a = leaf_of(left, split_params), b = leaf_of(right, split_params);
  if (split_params.path_smooth > 0 ||
      (BOUNDED && (monotone || may_clip(a, split_params) || may_clip(b, split_params)))) {
    const double left_weight = child_weight(left, split_params),
                 right_weight = child_weight(right, split_params);
    if (monotone * (right_weight - left_weight) < 0) return -infinity();
    return score_at(left, left_weight, split_params) + score_at(right, right_weight, split_params);
  }
  return (a.thresholded_g * a.thresholded_g * b.h_plus_lambda +
          b.thresholded_g * b.thresholded_g * a.h_plus_lambda) /
         (a.h_plus_lambda * b.h_plus_lambda);
}

// The gain of sending `left` of a node's sums left, or 0 if that split is not allowed.
template <bool BOUNDED>
__device__ __forceinline__ double split_gain(FixedSums left, FixedSums total, double parent_score,
                                             int monotone, const SplitParams& split_params) {
  const FixedSums right = total - left;
  if (left.hessian <= 0 || right.hessian <= 0) return 0;
  if (left.hessian * split_params.hessian_unit < split_params.min_child_weight) return 0;
  if (right.hessian * split_params.hessian_unit < split_params.min_child_weight) return 0;
  if (COUNTS_ROWS && min(left.rows, right.rows) < split_params.min_child_samples) return 0;
  const double score = children_score<BOUNDED>(left, right, monotone, split_params);
  const double gain = score - parent_score;
  return gain > fabs(score) * GAIN_NOISE && gain >= split_params.gamma ? gain : 0;
}

// The tree's, the level's and the node's: each keeps sizes[draw + 1] of sizes[draw] features.
struct FeatureDraws {
  uint64 keys[3];
  int sizes[4];

  __device__ FeatureDraws(const TreeSettings& settings, int round, const GrowingNode& node)
      : keys{stream_key(settings.seed, TREE_COLUMNS, round, settings.stream),
             random_bits(stream_key(settings.seed, LEVEL_COLUMNS, round, settings.stream),
                         node.depth),
             node.path_key},
        sizes{settings.feature_count, settings.tree_features, settings.level_features,
              settings.node_features} {}
};

constexpr uint64 NOT_DRAWN = ~0ull;

// Each draw shuffles the positions that the one before it kept.
// With feature weights, draw_features has already drawn, and `waits` are the node's.
__device__ inline bool feature_is_sampled(uint32 feature, const TreeSettings& settings, int round,
                                          const GrowingNode& node, const uint64* waits) {
  if (waits) return waits[feature] != NOT_DRAWN;
  const FeatureDraws draws(settings, round, node);
#pragma unroll
  for (int draw = 0; draw < 3; draw++) {
    if (draws.sizes[draw + 1] == draws.sizes[draw]) continue;
    feature = shuffled_position(draws.keys[draw], feature, draws.sizes[draw]);
    if (feature >= (uint32)draws.sizes[draw + 1]) return false;
  }
  return true;
}

// Whether the feature is on the path to `node` already, or shares a group with all that are.
__device__ inline bool feature_may_interact(int feature, const GrowingNode* nodes, int node,
                                            const Column* columns, const uint32* feature_groups,
                                            int group_words) {
  if (group_words == 0 || node == 0) return true;
  for (int word = 0; word < group_words; word++) {
    uint32 shared_groups = feature_groups[(int64)feature * group_words + word];
    for (int above = nodes[node].parent; above >= 0; above = nodes[above].parent) {
      const int used = columns[nodes[above].split.test >> COLUMN_SHIFT].feature;
      if (used == feature) return true;
      shared_groups &= feature_groups[(int64)used * group_words + word];
    }
    if (shared_groups) return true;
  }
  return false;
}

// `nodes` are those of the tree, and `node` an index into them.
__device__ inline bool column_is_allowed(const Column& column, const TreeSettings& settings,
                                         int round, const GrowingNode* nodes, int node,
                                         const Column* columns, const uint32* feature_groups,
                                         const uint64* waits) {
  return (column.fold == ANY_FOLD || column.fold == settings.fold) &&
         (settings.node_features == settings.feature_count ||
          feature_is_sampled(column.feature, settings, round, nodes[node], waits)) &&
         feature_may_interact(column.feature, nodes, node, columns, feature_groups,
                              settings.group_words);
}

// Which of a feature's `count` splits a node tries under extra_trees.
__device__ __forceinline__ int drawn_split(const GrowingNode& node, int feature, int count) {
  return random_below(random_bits(random_bits(node.path_key, SPLIT_KEY_INDEX), feature), count);
}

// The last bin left of the drawn threshold, or NO_BIN if that lies in another column.
// A feature with no cut can still part its missing values from the rest.
__device__ __forceinline__ int drawn_bin(const GrowingNode& node, const Column& column) {
  if (column.feature_cuts == 0) return MISSING_BIN;
  const int bin = 1 + drawn_split(node, column.feature, column.feature_cuts) - column.first_cut;
  return bin >= 1 && bin < column.bin_count - 1 ? bin : NO_BIN;
}

struct Bounds {
  double lower, upper;
};

// All leaves on one side of a monotone split stay on that side of its children's mean weight.
__device__ __forceinline__ Bounds child_bounds(Bounds parent, int monotone, double left_weight,
                                               double right_weight, int side) {
  const double middle = (left_weight + right_weight) / 2;
  const int direction = side ? monotone : -monotone;
  return {direction > 0 ? middle : parent.lower, direction < 0 ? middle : parent.upper};
}

// Candidates are ranked by gain, and equal gains by the lower tie order.
struct Rank {
  double gain;
  uint32 tie_order;
};

__device__ __forceinline__ bool outranks(Rank a, Rank b) {
  return a.gain > b.gain || (a.gain == b.gain && a.tie_order < b.tie_order);
}

__device__ __forceinline__ Rank warp_best(Rank rank) {
#pragma unroll
  for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
    const Rank other = {__shfl_xor_sync(ALL_LANES, rank.gain, distance),
                        __shfl_xor_sync(ALL_LANES, rank.tie_order, distance)};
    if (outranks(other, rank)) rank = other;
  }
  return rank;
}

// The best rank of any thread in the block. Call it once per kernel.
__device__ __forceinline__ Rank block_best(Rank rank) {
  __shared__ Rank warp_ranks[WARP_LANES];
  const int lane = threadIdx.x % WARP_LANES;
  rank = warp_best(rank);
  if (lane == 0) warp_ranks[threadIdx.x / WARP_LANES] = rank;
  __syncthreads();
  return warp_best(lane < blockDim.x / WARP_LANES ? warp_ranks[lane] : Rank{0, 0});
}

// A frontier node's histogram: summed from its rows, or its parent's less its sibling's.
struct NodeHistogram {
  const int64 *built, *parent;
  int64 cells;

  // `cell` is the gradient's; the hessian's lies TILE_COLUMNS further.
  __device__ __forceinline__ FixedSums read(const int64* sums, int64 cell) const {
    return {sums[cell], sums[cell + TILE_COLUMNS], COUNTS_ROWS ? sums[count_cell(cell, cells)] : 0};
  }

  __device__ __forceinline__ FixedSums at(int64 cell) const {
    const FixedSums sums = read(built, cell);
    return parent ? read(parent, cell) - sums : sums;
  }
};

__device__ __forceinline__ NodeHistogram node_histogram(const GrowingNode* nodes, int node,
                                                        const int64* histograms,
                                                        const int64* parents, int built_slots,
                                                        int64 cells) {
  const int slot = nodes[node].slot;
  if (slot < built_slots) return {histograms + slot * slot_cells(cells), nullptr, cells};
  return {histograms + (slot - built_slots) * slot_cells(cells),
          parents + nodes[nodes[node].parent].slot * slot_cells(cells), cells};
}
