// Areas under ROC and precision curves. Twin: backends/cpu/curves.py.
// Rows are sorted here because a library's sort cannot be captured in a graph.
// Unless a kernel says otherwise, its grid is (blocks, trees).
#include "links.cuh"
#include "prefix.cuh"
#include "rank_keys.cuh"
#include "sums.cuh"

constexpr int SORT_BLOCK = 256;
constexpr int SORT_WARPS = SORT_BLOCK / WARP_LANES;
constexpr int DIGITS = SORT_BLOCK;  // a thread for each
constexpr int KEYS_PER_THREAD = 8;

// Grid: (row blocks, members). Margins order rows as probabilities do, but not among classes.
extern "C" __global__ void write_curve_keys(const double* __restrict__ margins, int output_count,
                                            int64 row_count, int as_classes, uint64* keys) {
  const int64 row = first_index();
  if (row >= row_count) return;
  const int64 first = (int64)blockIdx.y * output_count * row_count + row;
  const RowMargins own = {margins + first, row_count, output_count};
  double largest = 0.0, total = 0.0;
  if (as_classes) {
    largest_output(own, largest);
    for (int output = 0; output < output_count; output++)
      total += portable_exp(own[output] - largest);
  }
  for (int output = 0; output < output_count; output++) {
    const double score =
        as_classes ? portable_exp(own[output] - largest) * (1.0 / total) : own[output];
    keys[first + output * row_count] = falling_key(score, row);
  }
}

// A block turns one list of length + 1 entries into the sums before each, ending with the total.
extern "C" __global__ void __launch_bounds__(SORT_BLOCK) scan_lists(int64* lists, int length) {
  int64* list = lists + blockIdx.x * (length + 1ll);
  const int share = (length + SORT_BLOCK - 1) / SORT_BLOCK;
  const int first = min((int)threadIdx.x * share, length), last = min(first + share, length);
  int64 own = 0, total = 0;
  for (int index = first; index < last; index++) own += list[index];
  int64 before = block_exclusive_sum(own, total);
  for (int index = first; index < last; index++) {
    const int64 entry = list[index];
    list[index] = before;
    before += entry;
  }
  if (threadIdx.x == 0) list[length] = total;
}

// The list of this thread's digit in counts [trees, DIGITS, blocks + 1].
__device__ __forceinline__ int64 digit_list() {
  return ((int64)blockIdx.y * DIGITS + threadIdx.x) * (gridDim.x + 1);
}

extern "C" __global__ void __launch_bounds__(SORT_BLOCK)
    count_digits(const uint64* __restrict__ keys, int64 row_count, int64 span, int shift,
                 int64* counts) {
  __shared__ int tallies[DIGITS];
  tallies[threadIdx.x] = 0;
  __syncthreads();
  keys += blockIdx.y * row_count;
  const int64 last = min((blockIdx.x + 1) * span, row_count);
#pragma unroll 8
  for (int64 index = blockIdx.x * span + threadIdx.x; index < last; index += SORT_BLOCK) {
    atomicAdd(tallies + (keys[index] >> shift) % DIGITS, 1);
  }
  __syncthreads();
  counts[digit_list() + blockIdx.x] = tallies[threadIdx.x];
}

// How many earlier keys of this warp have `digit`; `tally` is the warp's count of it so far.
__device__ __forceinline__ int rank_in_warp(int digit, int* tally) {
  const uint32 equals = __match_any_sync(ALL_LANES, digit);
  const int earlier = __popc(equals & ((1u << threadIdx.x % WARP_LANES) - 1));
  const int before = *tally;
  __syncwarp();
  if (earlier == 0) *tally = before + __popc(equals);
  __syncwarp();
  return before + earlier;
}

// One stable pass of a radix sort. Keys past the end are padded with the last digit.
extern "C" __global__ void __launch_bounds__(SORT_BLOCK)
    scatter_digits(const uint64* __restrict__ keys, int64 row_count, int64 span, int shift,
                   const int64* __restrict__ counts, uint64* __restrict__ sorted) {
  __shared__ int tallies[SORT_WARPS][DIGITS];
  __shared__ int64 digit_starts[DIGITS];
  keys += blockIdx.y * row_count;
  sorted += blockIdx.y * row_count;
  const int warp = threadIdx.x / WARP_LANES, lane = threadIdx.x % WARP_LANES;
  const int64* list = counts + digit_list();
  int64 all_keys = 0;
  int64 next = block_exclusive_sum(list[gridDim.x], all_keys) + list[blockIdx.x];
  const int64 last = min((blockIdx.x + 1) * span, row_count);
  for (int64 tile = blockIdx.x * span; tile < last; tile += SORT_BLOCK * KEYS_PER_THREAD) {
    for (int digit = lane; digit < DIGITS; digit += WARP_LANES) tallies[warp][digit] = 0;
    __syncwarp();
    const int64 first = tile + warp * WARP_LANES * KEYS_PER_THREAD + lane;
    uint64 own[KEYS_PER_THREAD];
    int ranks[KEYS_PER_THREAD];
#pragma unroll
    for (int step = 0; step < KEYS_PER_THREAD; step++) {
      own[step] = first + step * WARP_LANES < last ? keys[first + step * WARP_LANES] : ~0ull;
    }
#pragma unroll
    for (int step = 0; step < KEYS_PER_THREAD; step++) {
      const int digit = (own[step] >> shift) % DIGITS;
      ranks[step] = rank_in_warp(digit, &tallies[warp][digit]);
    }
    __syncthreads();
    int in_tile = 0;
    for (int other = 0; other < SORT_WARPS; other++) {
      const int tally = tallies[other][threadIdx.x];
      tallies[other][threadIdx.x] = in_tile;
      in_tile += tally;
    }
    digit_starts[threadIdx.x] = next;
    next += in_tile;
    __syncthreads();
#pragma unroll
    for (int step = 0; step < KEYS_PER_THREAD; step++) {
      const int digit = (own[step] >> shift) % DIGITS;
      if (first + step * WARP_LANES >= last) break;
      sorted[digit_starts[digit] + tallies[warp][digit] + ranks[step]] = own[step];
    }
    __syncwarp();
  }
}

// A warp writes the running positive and negative weight [trees, 2, rows] within one span of
// sorted rows, and their totals to span_weights [trees, 2, spans + 1].
extern "C" __global__ void accumulate_weights(
    const double* __restrict__ labels, int target_count, const double* __restrict__ weights,
    const uint8* __restrict__ membership, int64 row_count, int output_count, int as_classes,
    const double* scales, const uint64* __restrict__ keys, int span, int span_count,
    int64* __restrict__ fixed_weights, int64* __restrict__ span_weights) {
  const int64 own_span = first_index() / WARP_LANES, tree = blockIdx.y;
  if (own_span >= span_count) return;
  const int output = tree % output_count, lane = threadIdx.x % WARP_LANES;
  const MemberRows rows = {weights, membership, row_count, (int)tree / output_count};
  const double scale = scales[rows.member];
  const int64 last = min((own_span + 1) * span, row_count);
  int64 positive = 0, negative = 0;
  for (int64 first = own_span * span; first < last; first += WARP_LANES) {
    const int64 index = first + lane;
    double fixed_weight = 0.0, label = 0.0;
    if (index < last) {
      const int row = position_of(keys[tree * row_count + index]);
      fixed_weight = rows.weight(row) * scale;
      label = labels[output % target_count * row_count + row];
    }
    const int64 own_positive =
        (int64)(fixed_weight * (as_classes ? (double)(label == output) : label));
    positive += warp_inclusive_sum(own_positive);
    negative += warp_inclusive_sum((int64)fixed_weight - own_positive);
    if (index < last) {
      fixed_weights[2 * tree * row_count + index] = positive;
      fixed_weights[(2 * tree + 1) * row_count + index] = negative;
    }
    positive = __shfl_sync(ALL_LANES, positive, WARP_LANES - 1);
    negative = __shfl_sync(ALL_LANES, negative, WARP_LANES - 1);
  }
  if (lane == 0) span_weights[2 * tree * (span_count + 1) + own_span] = positive;
  if (lane == 0) span_weights[(2 * tree + 1) * (span_count + 1) + own_span] = negative;
}

// Where the run of equal scores that ends at `index` starts. Runs are mostly short: gallop back.
__device__ __forceinline__ int start_of_tie(const uint64* keys, int index) {
  const uint64 bound = keys[index] >> 32 << 32;
  int64 reach = 1;
  while (reach <= index && keys[index - reach] >= bound) reach *= 2;
  const int first = (int)max(index - reach + 1, 0ll);
  return first + count_below(keys + first, index - (int)(reach / 2) - first, bound);
}

extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_areas(const uint64* __restrict__ keys, int64 row_count, int span, int span_count,
              const int64* __restrict__ fixed_weights, const int64* __restrict__ span_weights,
              int of_precision, int64* sums) {
  keys += blockIdx.y * row_count;
  const auto weight_through = [&](int side, int index) {
    const int64 list = 2ll * blockIdx.y + side;
    if (index < 0) return 0ll;
    return fixed_weights[list * row_count + index] +
           span_weights[list * (span_count + 1) + index / span];
  };
  sums += (int64)blockIdx.y * 3 * SUM_WORDS;
  sum_exactly<1>(sums, [&](ExactSum* area) {
    for (int64 index = first_index(); index < row_count; index += grid_stride()) {
      if (index + 1 < row_count && keys[index] >> 32 == keys[index + 1] >> 32) continue;
      const int earlier = start_of_tie(keys, (int)index) - 1;
      const int64 positive = weight_through(0, index),
                  earlier_positive = weight_through(0, earlier);
      const int64 negative = weight_through(1, index),
                  earlier_negative = weight_through(1, earlier);
      if (!of_precision) {
        area->add((double)(negative - earlier_negative) * (double)(positive + earlier_positive) *
                  0.5);
      } else if (positive > earlier_positive) {
        const double precision = (double)positive / (double)(positive + negative);
        area->add((double)(positive - earlier_positive) * precision);
      }
      if (index + 1 == row_count) {
        deposit((double)positive, sums + SUM_WORDS);
        deposit((double)negative, sums + 2 * SUM_WORDS);
      }
    }
  });
}
