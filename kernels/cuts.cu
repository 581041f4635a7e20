// Bin edges from a sample of rows. Twin: backends/cpu/cuts.py.
//
// One sort orders every feature: a key is (feature, rank, fixed-point weight). A float32's rank is
// its order key. A float64's does not fit, so its rank is its place among all of the sample's order
// keys.
#include "features.cuh"

constexpr int WEIGHT_BITS = 20;
constexpr int UNIT_WEIGHT = 1 << 10;
constexpr int CAP_REFINEMENTS = 3;
constexpr uint32 MISSING_RANK = ~0u;
constexpr int MAX_THREADS = 1024;

__device__ __forceinline__ uint32 rank_of(uint64 key) { return (uint32)(key >> WEIGHT_BITS); }

__device__ __forceinline__ uint32 weight_of(uint64 key) { return key & ((1 << WEIGHT_BITS) - 1); }

__device__ __forceinline__ uint32 count_below(const uint64* sorted, uint32 count, uint64 key) {
  uint32 low = 0;
  while (low < count) {
    const uint32 middle = (low + count) / 2;
    if (sorted[middle] < key) low = middle + 1;
    else count = middle;
  }
  return low;
}

struct Cell {
  uint32 row, feature;
};

// Neighbouring threads take cells that are neighbours in memory.
__device__ __forceinline__ Cell cell_at(uint32 index, uint32 rows, uint32 features, bool by_row) {
  return by_row ? Cell{index / features, index % features} : Cell{index % rows, index / rows};
}

extern "C" __global__ void list_order_keys(const double* values, int64 row_stride,
                                           int64 feature_stride, uint32 rows, uint32 features,
                                           uint64* keys) {
  for (int64 index = first_index(); index < rows * features; index += grid_stride()) {
    const Cell cell = cell_at(index, rows, features, row_stride > feature_stride);
    keys[index] = order_key(values[cell.row * row_stride + cell.feature * feature_stride]);
  }
}

// `order_keys` holds the sorted keys of float64 values, and is null for float32.
extern "C" __global__ void pack_keys(const void* values, int64 row_stride, int64 feature_stride,
                                     uint32 rows, uint32 features, const uint64* order_keys,
                                     const int32* fixed_weights, uint64* keys) {
  for (int64 index = first_index(); index < rows * features; index += grid_stride()) {
    const Cell cell = cell_at(index, rows, features, row_stride > feature_stride);
    const int64 at = cell.row * row_stride + cell.feature * feature_stride;
    uint32 rank;
    if (order_keys) {
      const uint64 key = order_key(((const double*)values)[at]);
      rank = key == ~0ull ? MISSING_RANK : count_below(order_keys, rows * features, key);
    } else {
      rank = order_key(((const float*)values)[at]);
    }
    const uint32 fixed_weight = fixed_weights ? fixed_weights[cell.row] : UNIT_WEIGHT;
    keys[index] = ((uint64)cell.feature << 32 | rank) << WEIGHT_BITS | fixed_weight;
  }
}

// Sums of a count (upper half) and a fixed-point weight (lower half), over earlier threads and over
// all.
struct Sums {
  uint64 before, total;
};

__device__ inline Sums sum_over_block(uint64 own) {
  __shared__ uint64 of_thread[MAX_THREADS], of_warp[MAX_THREADS / WARP_LANES];
  const int warp = threadIdx.x / WARP_LANES;
  of_thread[threadIdx.x] = own;
  __syncthreads();
  Sums sums = {0, 0};
  for (int other = warp * WARP_LANES; other < threadIdx.x; other++) sums.before += of_thread[other];
  if (threadIdx.x % WARP_LANES == WARP_LANES - 1) of_warp[warp] = sums.before + own;
  __syncthreads();
  for (int other = 0; other < blockDim.x / WARP_LANES; other++) {
    if (other < warp) sums.before += of_warp[other];
    sums.total += of_warp[other];
  }
  return sums;
}

// This thread's run of 0..count-1. Its length is odd, so that the runs spread over cache sets.
struct Share {
  uint32 begin, end;
  __device__ explicit Share(uint32 count) {
    const uint32 length = (count + blockDim.x - 1) / blockDim.x | 1;
    begin = min(count, threadIdx.x * length);
    end = min(count, begin + length);
  }
};

// Writes (rank, fixed-point weight before it) for each distinct number, then all fixed-point
// weight. Returns their count.
__device__ inline uint32 list_runs(const uint64* __restrict__ keys, uint32 present, uint64* runs) {
  const Share share(present);
  const uint32 preceding = share.begin ? rank_of(keys[share.begin - 1]) : MISSING_RANK;
  uint64 own = 0;
  for (uint32 at = share.begin, last = preceding; at < share.end; at++) {
    own += (uint64)(rank_of(keys[at]) != last) << 32 | weight_of(keys[at]);
    last = rank_of(keys[at]);
  }
  const Sums sums = sum_over_block(own);
  uint32 run = sums.before >> 32, fixed_weight = (uint32)sums.before;
  for (uint32 at = share.begin, last = preceding; at < share.end; at++) {
    const uint64 key = keys[at];
    if (rank_of(key) != last) runs[run++] = (uint64)rank_of(key) << 32 | fixed_weight;
    last = rank_of(key);
    fixed_weight += weight_of(key);
  }
  if (threadIdx.x == 0) runs[sums.total >> 32] = (uint32)sums.total;
  __syncthreads();
  return sums.total >> 32;
}

__device__ __forceinline__ uint32 run_weight(const uint64* runs, uint32 run) {
  return (uint32)runs[run + 1] - (uint32)runs[run];
}

// The fixed-point weight of one bin, once each value heavier than that has taken a bin for itself.
__device__ inline uint32 weight_cap(const uint64* runs, uint32 run_count, uint32 bin_count) {
  const uint32 total = (uint32)runs[run_count];
  uint32 cap = (total + bin_count - 1) / bin_count;
  for (int refinement = 0; refinement < CAP_REFINEMENTS; refinement++) {
    uint64 own = 0;
    for (uint32 run = threadIdx.x; run < run_count; run += blockDim.x) {
      if (run_weight(runs, run) >= cap) own += 1ull << 32 | run_weight(runs, run);
    }
    const uint64 heavy = sum_over_block(own).total;
    if (!heavy) break;
    const uint32 other_bins = bin_count - (uint32)(heavy >> 32);
    cap = (total - (uint32)heavy + other_bins - 1) / other_bins;
  }
  return cap;
}

__device__ __forceinline__ double run_value(uint64 run, const uint64* order_keys) {
  const uint32 rank = run >> 32;
  return order_keys ? key_value(order_keys[rank]) : key_value(rank);
}

// A block per feature. `all_edges` is [features, bin_count + 1]: the lowest value of each bin (NaN
// for an empty one), then the number of distinct values. `all_runs` is scratch [features, rows+1].
extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    select_edges(const uint64* __restrict__ all_keys, uint32 rows, const uint64* order_keys,
                 uint32 bin_count, uint64* all_runs, double* all_edges) {
  const uint64 feature = blockIdx.x;
  const uint64* keys = all_keys + feature * rows;
  uint64* runs = all_runs + feature * (rows + 1);
  double* edges = all_edges + feature * (bin_count + 1);
  const uint32 present = count_below(keys, rows, (feature << 32 | MISSING_RANK) << WEIGHT_BITS);
  const uint32 run_count = list_runs(keys, present, runs);
  const bool few = run_count <= bin_count;
  for (uint32 bin = threadIdx.x; bin < bin_count; bin += blockDim.x) {
    edges[bin] = few && bin < run_count ? run_value(runs[bin], order_keys) : not_a_number();
  }
  if (threadIdx.x == 0) edges[bin_count] = run_count;
  if (few) return;

  const uint32 cap = weight_cap(runs, run_count, bin_count);
  const Share share(run_count);
  uint64 own = 0;
  for (uint32 run = share.begin; run < share.end; run++) own += min(cap, run_weight(runs, run));
  const Sums sums = sum_over_block(own);
  if (threadIdx.x == 0) edges[0] = run_value(runs[0], order_keys);
  // A run is in bin `fixed_weight before it * bin_count / all fixed_weight`. Each looks at the one
  // after it.
  uint64 scaled = sums.before * bin_count, next_bin = scaled / sums.total + 1;
  for (uint32 run = share.begin; run < share.end && run + 1 < run_count; run++) {
    scaled += (uint64)min(cap, run_weight(runs, run)) * bin_count;
    if (scaled < next_bin * sums.total) continue;
    next_bin = scaled / sums.total + 1;
    edges[next_bin - 1] = run_value(runs[run + 1], order_keys);
  }
}
