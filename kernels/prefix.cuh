// Prefix sums across a warp and across a block. Every thread must take part.
#pragma once
#include "common.cuh"

template <class Number>
__device__ __forceinline__ Number warp_inclusive_sum(Number value) {
  const int lane = threadIdx.x % WARP_LANES;
#pragma unroll
  for (int distance = 1; distance < WARP_LANES; distance *= 2) {
    const Number earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane >= distance) value += earlier;
  }
  return value;
}

// The sum of `value` over earlier threads, plus `running`, to which the block's total is added.
__device__ inline int64 block_exclusive_sum(int64 value, int64& running) {
  __shared__ int64 warp_totals[WARP_LANES];
  const int lane = threadIdx.x % WARP_LANES, warp = threadIdx.x / WARP_LANES;
  const int warp_count = blockDim.x / WARP_LANES;
  const int64 inclusive = warp_inclusive_sum(value);
  if (lane == WARP_LANES - 1) warp_totals[warp] = inclusive;
  __syncthreads();
  int64 before = running + inclusive - value;
  for (int other = 0; other < warp_count; other++) {
    if (other < warp) before += warp_totals[other];
    running += warp_totals[other];
  }
  __syncthreads();
  return before;
}
