// Splits nodes into their children. Twin: backends/cpu/expand.py.
#include "prefix.cuh"
#include "split.cuh"

// Past the indices that shuffled_position draws from the same key.
constexpr int CHILD_KEY_INDEX = 64;

__device__ inline void make_children(const Settings& settings, const TreeState& tree,
                                     const Column* columns, int node, int left, GrowingNode* nodes,
                                     Route* routes) {
  const GrowingNode& parent = nodes[node];
  const SplitParams split_params = node_split_params(settings, tree, parent.lower, parent.upper);
  const FixedSums left_sums = {parent.split.left_gradient, parent.split.left_hessian};
  const FixedSums sums[2] = {left_sums, FixedSums{parent.gradient, parent.hessian} - left_sums};
  const double weights[2] = {leaf_weight(sums[0], split_params),
                             leaf_weight(sums[1], split_params)};
  const uint32 test = parent.split.test;
  const bool parts_numbers = !(test & UNORDERED_BIT) && (test & BIN_MASK) != MISSING_BIN;
  const int monotone = parts_numbers ? columns[test >> COLUMN_SHIFT].monotone : 0;
  // All leaves on one side of a monotone split stay on that side of this weight.
  const double middle = (weights[0] + weights[1]) / 2;
  const uint64 path_key = parent.path_key;
  const int depth = parent.depth + 1;
#pragma unroll
  for (int side = 0; side < 2; side++) {
    const int direction = side ? monotone : -monotone;
    nodes[left + side] = {sums[side].gradient,
                          sums[side].hessian,
                          weights[side],
                          direction > 0 ? middle : split_params.lower,
                          direction < 0 ? middle : split_params.upper,
                          random_bits(path_key, CHILD_KEY_INDEX + side),
                          0,
                          node,
                          depth,
                          0,
                          {}};
    routes[left + side] = {0, 0, settings.learning_rate * weights[side]};
  }
  nodes[node].left = routes[node].left = left;
  routes[node].test = test;
}

// A block per model. `chosen` is [models][chosen_count], or null for all frontier nodes with a
// split.
extern "C" __global__ void expand_nodes(const Settings* __restrict__ settings,
                                        const Column* __restrict__ columns,
                                        const int32* __restrict__ chosen, int32 chosen_count,
                                        int64 node_capacity, TreeState* trees, GrowingNode* nodes,
                                        Route* routes) {
  const int64 model = blockIdx.x;
  const TreeState tree = trees[model];
  nodes += model * node_capacity;
  routes += model * node_capacity;
  const int offered = chosen ? chosen_count : tree.node_count - tree.first_frontier;
  int64 pair_count = 0;
  for (int first = 0; first < offered; first += blockDim.x) {
    const int index = first + threadIdx.x;
    int node = -1;
    if (index < offered)
      node = chosen ? chosen[model * chosen_count + index] : tree.first_frontier + index;
    const bool splits = node >= 0 && nodes[node].split.gain > 0;
    const int pair = block_exclusive_sum(splits, pair_count);
    if (splits)
      make_children(*settings, tree, columns, node, tree.node_count + 2 * pair, nodes, routes);
  }
  __syncthreads();  // every thread has read the tree's state
  if (threadIdx.x == 0) {
    trees[model].first_frontier = tree.node_count;
    trees[model].node_count = tree.node_count + 2 * pair_count;
  }
}
