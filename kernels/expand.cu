// Splits nodes into their children. Twin: backends/cpu/expand.py.
#include "prefix.cuh"
#include "split.cuh"

__device__ inline void make_children(const TreeSettings& settings, const TreeState& state,
                                     const Column* columns, int node, int left, GrowingNode* nodes,
                                     Route* routes) {
  const GrowingNode& parent = nodes[node];
  const SplitParams split_params =
      node_split_params(settings, state, parent.lower, parent.upper, parent.weight);
  const FixedSums left_sums = {parent.split.left_gradient, parent.split.left_hessian,
                               parent.split.left_rows};
  const FixedSums total = {parent.gradient, parent.hessian, parent.rows};
  const FixedSums sums[2] = {left_sums, total - left_sums};
  const double weights[2] = {child_weight(sums[0], split_params),
                             child_weight(sums[1], split_params)};
  const uint32 test = parent.split.test;
  const bool parts_numbers = !(test & UNORDERED_BIT) && (test & BIN_MASK) != MISSING_BIN;
  const int monotone = parts_numbers ? columns[test >> COLUMN_SHIFT].monotone : 0;
  const uint64 path_key = parent.path_key;
  const int depth = parent.depth + 1;
#pragma unroll
  for (int side = 0; side < 2; side++) {
    const Bounds bounds = child_bounds({split_params.lower, split_params.upper}, monotone,
                                       weights[0], weights[1], side);
    nodes[left + side] = {sums[side].gradient,
                          sums[side].hessian,
                          sums[side].rows,
                          weights[side],
                          bounds.lower,
                          bounds.upper,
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

// A block per tree. `chosen` is [trees][chosen_count], or null for the whole frontier.
extern "C" __global__ void expand_nodes(const TreeSettings* __restrict__ settings, TreeState* trees,
                                        GrowingNode* nodes, Route* routes, int64 node_capacity,
                                        const Column* __restrict__ columns,
                                        const int32* __restrict__ chosen, int32 chosen_count) {
  const int64 tree = blockIdx.x;
  const TreeState state = trees[tree];
  nodes += tree * node_capacity;
  routes += tree * node_capacity;
  settings += tree;
  const int offered = chosen ? chosen_count : state.node_count - state.first_frontier;
  int64 pair_count = 0;
  for (int first = 0; first < offered; first += blockDim.x) {
    const int index = first + threadIdx.x;
    int node = -1;
    if (index < offered)
      node = chosen ? chosen[tree * chosen_count + index] : state.first_frontier + index;
    const bool splits = node >= 0 && nodes[node].split.gain > 0;
    const int pair = block_exclusive_sum(splits, pair_count);
    if (splits)
      make_children(*settings, state, columns, node, state.node_count + 2 * pair, nodes, routes);
  }
  __syncthreads();  // every thread has read the tree's state
  if (threadIdx.x == 0) {
    trees[tree].first_frontier = state.node_count;
    trees[tree].node_count = state.node_count + 2 * pair_count;
  }
}

// Best-first growth makes a split only after all that have a greater bottleneck, which is the least
// gain on the way from the root. So a frontier node with `max_splits` of those is never split, and
// the others are chosen, as many as have room. This only saves waits: the host has the last word,
// so it has no twin. A block per tree; shared memory holds a double for each node.
extern "C" __global__ void choose_nodes(const TreeSettings* __restrict__ settings,
                                        const TreeState* __restrict__ trees,
                                        const GrowingNode* __restrict__ nodes,
                                        const Route* __restrict__ routes, int64 node_capacity,
                                        const int32* __restrict__ max_splits,
                                        int32* __restrict__ chosen, int32 chosen_count) {
  extern __shared__ double bottlenecks[];
  const int64 tree = blockIdx.x;
  const int node_count = trees[tree].node_count;
  nodes += tree * node_capacity;
  chosen += tree * chosen_count;
  for (int node = threadIdx.x; node < node_count; node += blockDim.x) {
    double least = infinity();
    for (int above = node; above >= 0; above = nodes[above].parent)
      least = fmin(least, nodes[above].split.gain);
    bottlenecks[node] = least;
  }
  for (int place = threadIdx.x; place < chosen_count; place += blockDim.x) chosen[place] = -1;
  __syncthreads();

  const int64 room = min((int64)chosen_count, (node_capacity - node_count) / 2);
  int64 taken = 0;
  for (int first = trees[tree].first_frontier; first < node_count; first += blockDim.x) {
    const int node = first + threadIdx.x;
    const double own = node < node_count ? bottlenecks[node] : 0;
    int earlier = 0;
    if (own > 0)
      for (int other = 0; other < node_count; other++) earlier += bottlenecks[other] > own;
    const bool is_chosen = own > 0 && earlier < max_splits[tree];
    const int64 place = block_exclusive_sum(is_chosen, taken);
    if (is_chosen && place < room) chosen[place] = node;
  }
}
