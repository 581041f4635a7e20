// Samples rows by the size of their gradients. Twin: backends/cpu/sampling.py.
// backends/contracts/sampling.py explains the method.
#include "random.cuh"
#include "tree.cuh"

constexpr int SCORE_CELLS = 1024;
constexpr int CELL_SHIFT = 50;  // keeps a double's exponent and two bits of its mantissa
constexpr int FIRST_CELL = (1023 - 128) << (52 - CELL_SHIFT);
constexpr double HESSIAN_SHARE = 0.1;
constexpr double LEAST_CHANCE = 1.0 / (1 << 20);
constexpr int NOT_COUNTED = -1;

__device__ __forceinline__ double cell_score(int cell) {
  return __longlong_as_double((2ll * (cell + FIRST_CELL) + 1) << (CELL_SHIFT - 1));
}

// The rows of the margin that this block works on, in a grid of (blocks, rows of margins).
struct ScoredRows {
  const double* weights;
  const uint8* membership;
  int64 row_count;
  int output_count;

  __device__ __forceinline__ int cell(int64 row, float2 pair) const {
    const double weight = weights ? weights[row] : 1.0, gradient = pair.x, hessian = pair.y;
    if (weight <= 0 || (membership && !membership[blockIdx.y / output_count * row_count + row]))
      return NOT_COUNTED;
    const double score = weight * sqrt(gradient * gradient + HESSIAN_SHARE * (hessian * hessian));
    const int leading = (int)(__double_as_longlong(score) >> CELL_SHIFT) & 0x1fff;
    return min(max(leading - FIRST_CELL, 0), SCORE_CELLS - 1);
  }
};

// Grid: (blocks, rows of margins).
extern "C" __global__ void count_scores(const float* __restrict__ gradients, const double* weights,
                                        const uint8* membership, int64 row_count,
                                        int32 output_count, int64* score_counts) {
  __shared__ uint32 counts[SCORE_CELLS];
  for (int cell = threadIdx.x; cell < SCORE_CELLS; cell += blockDim.x) counts[cell] = 0;
  __syncthreads();
  const ScoredRows rows = {weights, membership, row_count, output_count};
  const float2* pairs = (const float2*)gradients + blockIdx.y * row_count;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const int cell = rows.cell(row, pairs[row]);
    if (cell != NOT_COUNTED) atomicAdd(&counts[cell], 1u);
  }
  __syncthreads();
  for (int cell = threadIdx.x; cell < SCORE_CELLS; cell += blockDim.x) {
    if (counts[cell]) atomic_add(&score_counts[blockIdx.y * SCORE_CELLS + cell], counts[cell]);
  }
}

// A block per row of margins. It zeroes the counts for the next round.
extern "C" __global__ void find_thresholds(int64* score_counts, const double* shares,
                                           double* thresholds) {
  __shared__ int64 counts[SCORE_CELLS];
  score_counts += blockIdx.x * SCORE_CELLS;
  for (int cell = threadIdx.x; cell < SCORE_CELLS; cell += blockDim.x) {
    counts[cell] = score_counts[cell];
    score_counts[cell] = 0;
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  int64 above = 0;
  for (int cell = 0; cell < SCORE_CELLS; cell++) above += counts[cell];
  const double wanted = shares[blockIdx.x] * (double)above;
  double sum = 0, threshold = infinity();
  for (int cell = 0; cell < SCORE_CELLS; cell++) {
    if (counts[cell] == 0) continue;
    sum += (double)counts[cell] * cell_score(cell);
    above -= counts[cell];
    if (wanted > (double)above) threshold = fmin(threshold, sum / (wanted - (double)above));
  }
  thresholds[blockIdx.x] = threshold;
}

// Grid: (blocks, rows of margins).
extern "C" __global__ void weigh_gradients(float* __restrict__ gradients, const double* weights,
                                           const uint8* membership, int64 row_count,
                                           int32 output_count, const double* thresholds,
                                           float* __restrict__ chances) {
  const ScoredRows rows = {weights, membership, row_count, output_count};
  float2* pairs = (float2*)gradients + blockIdx.y * row_count;
  chances += blockIdx.y * row_count;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const float2 pair = pairs[row];
    const int cell = rows.cell(row, pair);
    if (cell == NOT_COUNTED) {
      chances[row] = 0;
      continue;
    }
    const double share = cell_score(cell) / thresholds[blockIdx.y];
    const float chance = chances[row] = (float)fmax(fmin(share, 1.0), LEAST_CHANCE);
    pairs[row] = {(float)((double)pair.x / chance), (float)((double)pair.y / chance)};
  }
}

// Grid: (blocks, trees).
extern "C" __global__ void draw_rows(const TreeSettings* __restrict__ settings,
                                     const int32* __restrict__ round_counter,
                                     const float* __restrict__ chances, int64 row_count,
                                     int64 first_row, uint8* __restrict__ drawn) {
  settings += blockIdx.y;
  chances += settings->margin * row_count, drawn += blockIdx.y * row_count;
  const uint64 key = stream_key(settings->seed, ROW_SAMPLE, *round_counter, settings->stream);
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    drawn[row] = (double)(random_bits(key, first_row + row) >> 32) < chances[row] * power_of_two(32);
  }
}
