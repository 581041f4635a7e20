// Draws features by weight, without replacement. Twin: backends/cpu/feature_draws.py.
// Each feature waits for an exponential time of rate `weight`, and the earliest are drawn.
#include "elementary.cuh"
#include "prefix.cuh"
#include "split.cuh"

constexpr int WAIT_KEY_INDEX = 67;  // past those of split.cuh
constexpr int FEATURE_BITS = 24;

// Positive doubles order as their bits do. The lowest hold the feature, so no two waits are equal.
__device__ __forceinline__ uint64 wait_of(uint64 key, int feature, double weight) {
  const double uniform = ((double)(random_bits(key, feature) >> 12) + 0.5) * power_of_two(-52);
  const uint64 bits = __double_as_longlong((0.0 - portable_log(uniform)) / weight);
  return bits >> FEATURE_BITS << FEATURE_BITS | feature;
}

// A time before which exactly `kept` waits end, found bit by bit. Each lane reads only its own.
__device__ inline uint64 time_limit(const uint64* waits, int count, int kept) {
  uint64 limit = 0;
  for (int bit = 62; bit >= 0; bit--) {
    const uint64 tried = limit | 1ull << bit;
    int earlier = 0;
    for (int feature = threadIdx.x; feature < count; feature += WARP_LANES)
      earlier += waits[feature] < tried;
    earlier = __shfl_sync(ALL_LANES, warp_inclusive_sum(earlier), WARP_LANES - 1);
    if (earlier <= kept) limit = tried;
    if (earlier == kept) break;
  }
  return limit;
}

// Leaves NOT_DRAWN in waits[tree][child][feature] unless the tree, the level and the node all drew
// the feature. Grid: (children, trees), with a warp in each block.
extern "C" __global__ void draw_features(const TreeSettings* __restrict__ settings,
                                         const TreeState* __restrict__ trees, GrowingNode* nodes,
                                         Route* routes, int64 node_capacity,
                                         const double* __restrict__ weights, uint64* waits) {
  const int64 tree = blockIdx.y;
  const TreeState state = trees[tree];
  const int node = state.first_frontier + blockIdx.x, count = settings[tree].feature_count;
  if (node >= state.node_count) return;
  const FeatureDraws draws(settings[tree], state.round, nodes[tree * node_capacity + node]);
  waits += (tree * gridDim.x + blockIdx.x) * count;
  for (int feature = threadIdx.x; feature < count; feature += WARP_LANES) waits[feature] = 0;
#pragma unroll
  for (int draw = 0; draw < 3; draw++) {
    if (draws.sizes[draw + 1] == draws.sizes[draw]) continue;
    const uint64 key = random_bits(draws.keys[draw], WAIT_KEY_INDEX);
    for (int feature = threadIdx.x; feature < count; feature += WARP_LANES) {
      if (waits[feature] != NOT_DRAWN) waits[feature] = wait_of(key, feature, weights[feature]);
    }
    const uint64 limit = time_limit(waits, count, draws.sizes[draw + 1]);
    for (int feature = threadIdx.x; feature < count; feature += WARP_LANES) {
      if (waits[feature] >= limit) waits[feature] = NOT_DRAWN;
    }
  }
}
