// Exact sums of doubles, in the words of contracts/sums.py. Twin: backends/cpu/sums.py.
#pragma once
#include "common.cuh"

constexpr int LIMBS = 66;
constexpr int SUM_WORDS = LIMBS + 2;
constexpr double INFINITE_TERM = 9.7453140114e288;  // 2^960
constexpr int SUM_BLOCK = 256;

__device__ __noinline__ void deposit(double value, int64* words) {
  const uint64 bits = (uint64)__double_as_longlong(value);
  const int exponent = (int)(bits >> 52) & 0x7ff;
  const uint64 mantissa = (bits & ((1ull << 52) - 1)) | (exponent ? 1ull << 52 : 0);
  const int position = max(exponent, 1) - 1;
  const int shift = position % 32;
  const uint64 upper = mantissa >> (32 - shift);
  const int64 sign = (bits >> 63) ? -1 : 1;
  int64* limbs = words + position / 32;
  atomic_add(limbs, sign * (int64)(uint32)(mantissa << shift));
  atomic_add(limbs + 1, sign * (int64)(uint32)upper);
  atomic_add(limbs + 2, sign * (int64)(upper >> 32));
}

// Adds `term` to `total` and returns exactly what rounding lost (Knuth's two-sum).
__device__ __forceinline__ double absorb(double& total, double term) {
  const double sum = total + term;
  const double taken = sum - total;
  const double lost = (total - (sum - taken)) + (term - taken);
  total = sum;
  return lost;
}

// One thread's share of a sum. Three doubles hold 159 bits, so few terms ever reach `words`.
struct ExactSum {
  int64* words;  // the block's, in shared memory
  double high = 0.0, middle = 0.0, low = 0.0;

  __device__ __forceinline__ void add_finite(double term) {
    term = absorb(high, term);
    if (term == 0.0) return;
    term = absorb(middle, term);
    if (term == 0.0) return;
    term = absorb(low, term);
    if (term != 0.0) deposit(term, words);
  }

  __device__ __forceinline__ void add(double term) {
    if (fabs(term) < INFINITE_TERM) return add_finite(term);
    if (!(term < INFINITE_TERM)) atomic_add(words + LIMBS, 1);
    if (!(term > -INFINITE_TERM)) atomic_add(words + LIMBS + 1, 1);
  }

  // Every lane of the warp must call this.
  __device__ __forceinline__ void deposit_warp() {
    const int lane = threadIdx.x % WARP_LANES;
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
      const double other_high = __shfl_down_sync(ALL_LANES, high, distance);
      const double other_middle = __shfl_down_sync(ALL_LANES, middle, distance);
      const double other_low = __shfl_down_sync(ALL_LANES, low, distance);
      if (lane < distance) {
        add_finite(other_high);
        add_finite(other_middle);
        add_finite(other_low);
      }
    }
    if (lane == 0 && high != 0.0) deposit(high, words);
    if (lane == 0 && middle != 0.0) deposit(middle, words);
    if (lane == 0 && low != 0.0) deposit(low, words);
  }
};

// Adds to sums[COUNT][SUM_WORDS] all that the grid's threads add when they call `work(ExactSum*)`.
template <int COUNT, class Work>
__device__ __forceinline__ void sum_exactly(int64* sums, Work work) {
  __shared__ int64 words[COUNT * SUM_WORDS];
  for (int word = threadIdx.x; word < COUNT * SUM_WORDS; word += blockDim.x) words[word] = 0;
  __syncthreads();
  ExactSum totals[COUNT];
#pragma unroll
  for (int index = 0; index < COUNT; index++) totals[index].words = words + index * SUM_WORDS;
  work(totals);
#pragma unroll
  for (int index = 0; index < COUNT; index++) totals[index].deposit_warp();
  __syncthreads();
  for (int word = threadIdx.x; word < COUNT * SUM_WORDS; word += blockDim.x) {
    if (words[word] != 0) atomic_add(sums + word, words[word]);
  }
}

// The rows that one member counts, and their weights. Both pointers may be null.
struct MemberRows {
  const double* weights;
  const uint8* membership;
  int64 count;
  int member;

  __device__ __forceinline__ double weight(int64 row) const {
    if (membership && !membership[member * count + row]) return 0.0;
    return weights ? weights[row] : 1.0;
  }
};

// Adds up the weighted results of `evaluate(row, double values[VALUES])`, and then the weights.
template <int VALUES, class Evaluate>
__device__ __forceinline__ void weighted_sums(MemberRows rows, int64* sums, Evaluate evaluate) {
  sum_exactly<VALUES + 1>(sums, [&](ExactSum* totals) {
    for (int64 row = first_index(); row < rows.count; row += grid_stride()) {
      const double weight = rows.weight(row);
      double values[VALUES];
      evaluate(row, values);  // before the branch, so that its loads overlap the weight's
      if (weight == 0.0) continue;
#pragma unroll
      for (int index = 0; index < VALUES; index++) totals[index].add(values[index] * weight);
      totals[VALUES].add(weight);
    }
  });
}
