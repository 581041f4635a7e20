// Starts a round: which rows count, and the fixed-point scale of their gradients.
// Twin: backends/cpu/roots.py, which gives the reasons for the constants.
#include "prefix.cuh"
#include "random.cuh"
#include "tree.cuh"

constexpr int EXPONENT_COUNT = 512;
constexpr int EXPONENT_OFFSET = 256;
constexpr int NON_FINITE = EXPONENT_COUNT - 1;
enum Magnitude { GRADIENT, HESSIAN, WEIGHT, MAGNITUDE_KINDS };
constexpr int MAGNITUDE_CELLS = MAGNITUDE_KINDS * EXPONENT_COUNT;

constexpr int MEAN_BITS = 20;
constexpr int SMALL_BITS = 12;
constexpr int BOUNDED_SMALL_BITS = 14;
constexpr int TOTAL_BITS = 61;
constexpr int FEW_ROWS = 1024;
constexpr int FEW_ROWS_TOTAL_BITS = 52;
constexpr int FRACTION_BITS = 20;
constexpr double MEAN_SQUARED_MANTISSA = 2.25;
constexpr int ROWS_IN_FLIGHT = 4;

// Grid: (blocks, rows of margins).
extern "C" __global__ void start_margins(const double* intercepts, const double* base_margin,
                                         int32 output_count, int64 row_count, double* margins) {
  const int64 margin = blockIdx.y;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    margins[margin * row_count + row] =
        base_margin ? base_margin[margin % output_count * row_count + row] + intercepts[margin]
                    : intercepts[margin];
  }
}

__device__ __forceinline__ void count_magnitude(uint32* counts, Magnitude kind, double value) {
  if (value == 0) return;
  const int exponent = (int)((__double_as_longlong(value) >> 52) & 0x7ff) - 1023;
  atomicAdd(&counts[kind * EXPONENT_COUNT + min(max(exponent + EXPONENT_OFFSET, 0), NON_FINITE)],
            1u);
}

// Grid: (blocks, trees).
extern "C" __global__ void start_trees(const TreeSettings* __restrict__ settings,
                                       const int32* __restrict__ round_counter,
                                       const float* __restrict__ gradients,
                                       const double* __restrict__ weights,
                                       const uint8* __restrict__ membership, int64 row_count,
                                       int64 first_row, NodeId* __restrict__ node_of_row,
                                       int64* magnitude_counts) {
  __shared__ uint32 counts[MAGNITUDE_CELLS];
  for (int cell = threadIdx.x; cell < MAGNITUDE_CELLS; cell += blockDim.x) counts[cell] = 0;
  __syncthreads();

  const int tree = blockIdx.y;
  settings += tree;
  if (membership) membership += settings->member * row_count;
  const float2* pairs = (const float2*)gradients + settings->margin * row_count;
  const uint64 sample_below = settings->sample_below;
  const uint64 key = stream_key(settings->seed, ROW_SAMPLE, *round_counter, settings->stream);
  for (int64 base = first_index(); base < row_count; base += ROWS_IN_FLIGHT * grid_stride()) {
    float2 pair[ROWS_IN_FLIGHT];
    double weight[ROWS_IN_FLIGHT];
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      const int64 row = min(base + turn * grid_stride(), row_count - 1);
      pair[turn] = pairs[row];
      weight[turn] = weights ? weights[row] : 1.0;
      if (membership && !membership[row]) weight[turn] = 0;
    }
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      const int64 row = base + turn * grid_stride();
      if (row >= row_count) break;
      bool counted = weight[turn] > 0;
      if (sample_below >> 32 == 0)
        counted &= random_bits(key, first_row + row) >> 32 < sample_below;
      node_of_row[tree * row_count + row] = counted ? 0 : UNSAMPLED_BIT;
      if (!counted) continue;
      count_magnitude(counts, GRADIENT, pair[turn].x * weight[turn]);
      count_magnitude(counts, HESSIAN, pair[turn].y * weight[turn]);
      count_magnitude(counts, WEIGHT, weight[turn]);
    }
  }

  __syncthreads();
  for (int cell = threadIdx.x; cell < MAGNITUDE_CELLS; cell += blockDim.x) {
    if (counts[cell])
      atomic_add(&magnitude_counts[(int64)tree * MAGNITUDE_CELLS + cell], counts[cell]);
  }
}

struct Magnitudes {
  int64 count;         // of those that are not zero
  int total_exponent;  // their sum is below 2 to this power
  int small_exponent;  // of the tenth percentile
  bool non_finite;
  double squares;  // roughly their sum
};

__device__ __forceinline__ int bit_length(int64 value) { return 64 - __clzll(value); }

__device__ __forceinline__ int64 warp_sum(int64 value) {
  return __shfl_sync(ALL_LANES, warp_inclusive_sum(value), WARP_LANES - 1);
}

// One warp reads one kind's counts, a run of them per lane, and zeroes them for the next round.
__device__ inline Magnitudes summarise(int64* counts) {
  constexpr int RUN = EXPONENT_COUNT / WARP_LANES;
  const int first = threadIdx.x % WARP_LANES * RUN;
  int64 run[RUN], in_run = 0;
  int top = 0;
#pragma unroll
  for (int step = 0; step < RUN; step++) {
    run[step] = counts[first + step];
    counts[first + step] = 0;
    in_run += run[step];
    if (run[step]) top = first + step;
  }
  for (int distance = 1; distance < WARP_LANES; distance *= 2) {
    top = max(top, __shfl_xor_sync(ALL_LANES, top, distance));
  }
  const int64 count = warp_sum(in_run);
  int64 so_far = warp_inclusive_sum(in_run) - in_run, total = 0, squares = 0, below_percentile = 0;
#pragma unroll
  for (int step = 0; step < RUN; step++) {
    so_far += run[step];
    below_percentile += 10 * so_far < count;
    if (run[step]) total += (((run[step] << FRACTION_BITS) - 1) >> min(top - first - step, 62)) + 1;
    if (run[step]) squares += run[step] << FRACTION_BITS >> min(2 * (top - first - step), 62);
  }
  return {count, top - EXPONENT_OFFSET + 1 - FRACTION_BITS + bit_length(warp_sum(total)),
          (int)warp_sum(below_percentile) - EXPONENT_OFFSET, top == NON_FINITE,
          MEAN_SQUARED_MANTISSA * warp_sum(squares) *
              power_of_two(2 * (top - EXPONENT_OFFSET) - FRACTION_BITS)};
}

__device__ inline int choose_shift(const Magnitudes& values, const Magnitudes& weights,
                                   bool bounded) {
  if (values.count == 0) return FEW_ROWS_TOTAL_BITS;
  int shift = MEAN_BITS - (values.total_exponent - bit_length(values.count));
  shift = max(shift, bounded ? BOUNDED_SMALL_BITS - weights.small_exponent
                             : SMALL_BITS - values.small_exponent);
  if (weights.count <= FEW_ROWS) shift = max(shift, FEW_ROWS_TOTAL_BITS - values.total_exponent);
  return min(shift, TOTAL_BITS - values.total_exponent);
}

// A block per tree, with a warp per kind of magnitude.
extern "C" __global__ void init_roots(const TreeSettings* __restrict__ settings, TreeState* trees,
                                      GrowingNode* nodes, Route* routes, int64 node_capacity,
                                      int64* magnitude_counts, int32* round_counter) {
  __shared__ Magnitudes kinds[MAGNITUDE_KINDS];
  const int tree = blockIdx.x, kind = threadIdx.x / WARP_LANES;
  const Magnitudes summary =
      summarise(magnitude_counts + ((int64)tree * MAGNITUDE_KINDS + kind) * EXPONENT_COUNT);
  if (threadIdx.x % WARP_LANES == 0) kinds[kind] = summary;
  __syncthreads();
  if (threadIdx.x != 0) return;

  settings += tree;
  const int round = trees[tree].round + 1;
  if (tree == 0) *round_counter = round + 1;
  trees[tree] = {kinds[WEIGHT].count,
                  round,
                  1,
                  0,
                  choose_shift(kinds[GRADIENT], kinds[WEIGHT], settings->bounded_gradients),
                  choose_shift(kinds[HESSIAN], kinds[WEIGHT], settings->bounded_gradients),
                  kinds[GRADIENT].non_finite || kinds[HESSIAN].non_finite,
                  kinds[GRADIENT].squares};
  GrowingNode root = {};
  root.lower = -settings->weight_limit;
  root.upper = settings->weight_limit;
  root.path_key = stream_key(settings->seed, NODE_COLUMNS, round, settings->stream);
  root.parent = -1;
  nodes[tree * node_capacity] = root;
  routes[tree * node_capacity] = {};
}
