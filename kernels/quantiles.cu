// Weighted quantiles of residuals, and trees refitted to them. Twin: backends/cpu/quantiles.py.
// A group is one node of one tree, or a whole tree if node_of_row is null.
#include "elementary.cuh"
#include "prefix.cuh"
#include "split.cuh"
#include "sums.cuh"

constexpr int KEY_BITS = 32;
constexpr int CACHE_BITS = 11;
constexpr int CACHE_SLOTS = 1 << CACHE_BITS;
constexpr int NO_CELL = -1;
constexpr uint64 KEY_OF_ZERO = 1u << 31;
constexpr double MOST_ANCHOR_WEIGHT = 1ll << 61;
constexpr double BACKING_SHARE = 1.0 / 16;
constexpr double VOTES_PER_SPREAD = 4.0;
constexpr int TRUSTED_VOTES = 32;
constexpr double TRAVELLED_SHARE = 1.0 / 8;

struct LeafGuard {
  double anchor, spread, center;

  __device__ __forceinline__ bool needs_votes(double step) const {
    return spread > 0 && fabs(step) > spread;
  }

  __device__ __forceinline__ double limited(double step, int64 votes) const {
    if (!needs_votes(step) || votes >= TRUSTED_VOTES) return step;
    const double backing = (double)votes / VOTES_PER_SPREAD;
    const double limit = backing * backing * spread;
    return at_most(at_least(step, -limit), limit);
  }
};

struct Search {
  int64 remaining;  // the weight still to pass among the keys that start with `prefix`
  uint64 prefix;
};

// Leading digits and tied residuals crowd into few cells, whose global atomics would queue.
// The first cell to claim a slot of this table is summed there instead.
struct CellCache {
  int cells[CACHE_SLOTS];
  uint32 low[CACHE_SLOTS], high[CACHE_SLOTS];

  __device__ __forceinline__ void clear() {
    for (int slot = threadIdx.x; slot < CACHE_SLOTS; slot += blockDim.x) {
      cells[slot] = NO_CELL, low[slot] = 0, high[slot] = 0;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void add(int cell, int64 fixed_weight, int64* histogram) {
    const uint32 slot = (uint32)cell * 0x9e3779b1u >> (32 - CACHE_BITS);
    const int holder = atomicCAS(cells + slot, NO_CELL, cell);
    if (holder != NO_CELL && holder != cell) return atomic_add(histogram + cell, fixed_weight);
    const uint32 before = atomicAdd(low + slot, (uint32)fixed_weight);
    const uint32 carried = (uint32)(fixed_weight >> 32) + (before + (uint32)fixed_weight < before);
    if (carried) atomicAdd(high + slot, carried);
  }

  __device__ __forceinline__ void flush(int64* histogram) {
    __syncthreads();
    for (int slot = threadIdx.x; slot < CACHE_SLOTS; slot += blockDim.x) {
      if (cells[slot] != NO_CELL)
        atomic_add(histogram + cells[slot], (int64)high[slot] << 32 | low[slot]);
    }
  }
};

// Grid: (row blocks, outputs, members). Margins may be null, or the same for all members.
extern "C" __global__ void write_residual_keys(const double* __restrict__ labels, int target_count,
                                               int64 row_count, const double* __restrict__ margins,
                                               int margin_count, const double* shifts,
                                               uint32* __restrict__ keys) {
  const int64 tree = (int64)blockIdx.z * gridDim.y + blockIdx.y;
  const int64 row = first_index();
  if (row >= row_count) return;
  const double margin = margins ? margins[tree % margin_count * row_count + row] : 0.0;
  const double label = labels[blockIdx.y % target_count * row_count + row];
  keys[tree * row_count + row] = narrowed_key(label - (shifts ? margin + shifts[tree] : margin));
}

// Grid: (row blocks, outputs * parallel, members). Histograms are [trees, groups, 2, digits].
// `parallel` trees in a row share their residuals.
extern "C" __global__ void count_residual_digits(
    const uint32* __restrict__ keys, const NodeId* __restrict__ node_of_row,
    const double* __restrict__ weights, const uint8* __restrict__ membership, int64 row_count,
    const double* scales, int group_count, int bits, int shift, const Search* __restrict__ searches,
    int64* histograms, int parallel) {
  __shared__ CellCache cache;
  cache.clear();
  const int64 tree = (int64)blockIdx.z * gridDim.y + blockIdx.y;
  const MemberRows rows = {weights, membership, row_count, (int)blockIdx.z};
  const double scale = scales[blockIdx.z];
  keys += tree / parallel * row_count;
  searches += tree * group_count * 2;
  histograms += tree * group_count * 2 << bits;
  constexpr int BATCH = 4;  // rows loaded before any is counted, to keep bytes in flight
  for (int64 first = first_index(); first < row_count; first += BATCH * grid_stride()) {
    uint32 digits[BATCH], groups[BATCH];
#pragma unroll
    for (int step = 0; step < BATCH; step++) {
      const int64 row = first + step * grid_stride();
      digits[step] = row < row_count ? keys[row] >> shift : 0;
      groups[step] = row >= row_count ? UNSAMPLED_BIT
                     : node_of_row    ? node_of_row[tree * row_count + row]
                                      : 0;
    }
#pragma unroll
    for (int step = 0; step < BATCH; step++) {
      if (groups[step] & UNSAMPLED_BIT) continue;
      int search = 2 * groups[step];
      if (shift + bits < KEY_BITS) {
        const uint32 prefix = digits[step] >> bits;
        if (prefix != searches[search].prefix && prefix != searches[++search].prefix) continue;
      }
      const int64 fixed_weight = (int64)(rows.weight(first + step * grid_stride()) * scale);
      cache.add(search << bits | (digits[step] & ((1 << bits) - 1)), fixed_weight, histograms);
    }
  }
  cache.flush(histograms);
}

// A search's histogram, with the anchor's fixed-point weight added to the digit that a residual of
// 0 has.
struct DigitWeights {
  const int64* counted;
  int zero_digit;
  int64 anchor;

  __device__ __forceinline__ int64 operator[](int digit) const {
    return counted[digit] + (digit == zero_digit ? anchor : 0);
  }
};

// The digits of a histogram that one lane of a warp looks at.
struct LaneDigits {
  int first, last;

  __device__ __forceinline__ int64 sum(DigitWeights histogram) const {
    int64 own = 0;
    for (int digit = first; digit < last; digit++) own += histogram[digit];
    return own;
  }
};

// The warp appends the digit at which the running weight reaches `search.remaining`.
__device__ __forceinline__ Search narrow(Search search, DigitWeights histogram, LaneDigits digits,
                                         int bits) {
  const int64 own = digits.sum(histogram);
  const int64 through = warp_inclusive_sum(own);
  const int holder = __popc(__ballot_sync(ALL_LANES, through < search.remaining)) % WARP_LANES;
  int64 remaining = search.remaining - (through - own);
  int digit = digits.first;
  while (digit + 1 < digits.last && remaining > histogram[digit]) remaining -= histogram[digit++];
  return {__shfl_sync(ALL_LANES, remaining, holder),
          search.prefix << bits | __shfl_sync(ALL_LANES, digit, holder)};
}

// A warp takes both searches of one group one digit further, and clears their histograms.
// With no `settings` there is no anchor.
extern "C" __global__ void narrow_searches(const TreeSettings* settings, const LeafGuard* guards,
                                           const double* alphas, int output_count, int group_count,
                                           int64 all_groups, int bits, int shift, int64* histograms,
                                           Search* searches, double* quantiles, int parallel) {
  const int64 group = first_index() / WARP_LANES;
  if (group >= all_groups) return;
  const int lane = threadIdx.x % WARP_LANES, size = 1 << bits, share = max(1, size / WARP_LANES);
  const LaneDigits digits = {min(lane * share, size), min((lane + 1) * share, size)};
  histograms += 2 * group * size;
  const int64 tree = group / group_count, margin = tree / parallel;
  const double fixed_weight =
      settings ? ceil(settings[tree].reg_lambda) * guards[margin].anchor : 0.0;
  const int64 anchor = (int64)fmin(fixed_weight, MOST_ANCHOR_WEIGHT);
  const auto fixed_weights = [&](const int64* counted, uint64 prefix) {
    const int zero_digit = (int)(KEY_OF_ZERO >> shift) & (size - 1);
    return DigitWeights{counted, zero_digit, prefix == KEY_OF_ZERO >> (shift + bits) ? anchor : 0};
  };
  Search lower = {}, upper = {};
  if (shift + bits < KEY_BITS) lower = searches[2 * group], upper = searches[2 * group + 1];
  const DigitWeights of_lower = fixed_weights(histograms, lower.prefix);
  const DigitWeights of_upper =
      fixed_weights(histograms + (upper.prefix == lower.prefix ? 0 : size), upper.prefix);
  const int64 total =
      __shfl_sync(ALL_LANES, warp_inclusive_sum(digits.sum(of_lower)), WARP_LANES - 1);
  if (shift + bits == KEY_BITS) {
    const double wanted = alphas[margin % output_count] * (double)total;
    lower = {max(min((int64)ceil(wanted), total), 1ll), 0};
    upper = {max(min((int64)wanted + 1, total), 1ll), 0};
  }
  upper = narrow(upper, of_upper, digits, bits);
  lower = narrow(lower, of_lower, digits, bits);
  for (int digit = digits.first; digit < digits.last; digit++) {
    histograms[digit] = histograms[size + digit] = 0;
  }
  if (lane > 0) return;
  searches[2 * group] = lower, searches[2 * group + 1] = upper;
  const double sum = number_of_key((uint32)lower.prefix) + number_of_key((uint32)upper.prefix);
  quantiles[group] = total > 0 ? sum / 2 : 0.0;
}

// Grid: (row blocks, outputs * parallel, members). Steps and votes are [trees, groups].
extern "C" __global__ void count_votes(
    const double* __restrict__ labels, int target_count, int64 row_count,
    const double* __restrict__ weights, const double* __restrict__ base_margin,
    const double* __restrict__ margins, const NodeId* __restrict__ node_of_row,
    const LeafGuard* guards, const double* __restrict__ steps, int group_count, int parallel,
    int64* votes) {
  __shared__ CellCache cache;
  cache.clear();
  const int64 tree = (int64)blockIdx.z * gridDim.y + blockIdx.y, output = blockIdx.y / parallel;
  const LeafGuard guard = guards[tree / parallel];
  steps += tree * group_count, votes += tree * group_count;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const uint32 node = node_of_row[tree * row_count + row];
    if ((node & UNSAMPLED_BIT) || !guard.needs_votes(steps[node])) continue;
    if (weights && !(weights[row] > 0)) continue;
    const double margin = margins[tree / parallel * row_count + row], step = steps[node];
    const double base = base_margin ? base_margin[output * row_count + row] : 0.0;
    const double residual = labels[output % target_count * row_count + row] - margin;
    const bool has_travelled = fabs(margin - base - guard.center) >= TRAVELLED_SHARE * fabs(step);
    if (residual / step >= BACKING_SHARE) cache.add(node, has_travelled ? TRUSTED_VOTES : 1, votes);
  }
  cache.flush(votes);
}

// Calls `visit(node, left child)` for the splits at one depth, and waits for the whole block.
template <class Visit>
__device__ __forceinline__ void for_each_split(const GrowingNode* nodes, int count, int depth,
                                               Visit visit) {
  for (int node = threadIdx.x; node < count; node += blockDim.x) {
    if (nodes[node].depth == depth && nodes[node].left) visit(node, nodes[node].left);
  }
  __syncthreads();
}

// A block takes one tree. `weights` holds the leaves' quantiles at first.
extern "C" __global__ void refit_trees(const TreeSettings* __restrict__ settings, TreeState* trees,
                                       GrowingNode* nodes, Route* routes, int64 node_capacity,
                                       const Column* columns, const LeafGuard* guards,
                                       const int64* votes, double* weights) {
  __shared__ int deepest;
  const int64 first = blockIdx.x * node_capacity;
  const int count = trees[blockIdx.x].node_count;
  weights += first, nodes += first, routes += first, settings += blockIdx.x;
  if (threadIdx.x == 0) deepest = 0;
  __syncthreads();
  const LeafGuard guard = guards[settings->margin];
  for (int node = threadIdx.x; node < count; node += blockDim.x) {
    atomicMax(&deepest, nodes[node].depth);
    weights[node] = guard.limited(weights[node], votes[first + node]);
  }
  __syncthreads();
  for (int depth = deepest - 1; depth >= 0; depth--) {
    for_each_split(nodes, count, depth, [&](int node, int left) {
      const double share = (double)nodes[left + 1].hessian / (double)nodes[node].hessian;
      weights[node] = weights[left] + (weights[left + 1] - weights[left]) * share;
    });
  }
  const auto confine = [&](int node, Bounds bounds) {
    nodes[node].lower = bounds.lower, nodes[node].upper = bounds.upper;
    weights[node] = at_most(at_least(weights[node], bounds.lower), bounds.upper);
  };
  if (threadIdx.x == 0) confine(0, {-settings->weight_limit, settings->weight_limit});
  __syncthreads();
  for (int depth = 0; depth < deepest; depth++) {
    for_each_split(nodes, count, depth, [&](int node, int left) {
      const Bounds bounds = {nodes[node].lower, nodes[node].upper};
      for (int child = left; child < left + 2; child++) {
        confine(child, bounds);
        if (settings->path_smooth == 0) continue;
        weights[child] =
            smoothed(weights[child], nodes[child].rows, weights[node], settings->path_smooth);
        confine(child, bounds);
      }
      const int monotone = columns[nodes[node].split.test >> COLUMN_SHIFT].monotone;
      const double left_weight = weights[left], right_weight = weights[left + 1];
      for (int side = 0; side < 2; side++)
        confine(left + side, child_bounds(bounds, monotone, left_weight, right_weight, side));
    });
  }
  for (int node = threadIdx.x; node < count; node += blockDim.x) {
    routes[node].value = settings->learning_rate * weights[node];
  }
}
