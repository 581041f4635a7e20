// Exact 64-bit sums from the 32-bit adds that shared memory has.
#pragma once
#include "common.cuh"

// Shared cells are unsigned and start at BIAS, so that a sum near zero is far from wrapping.
constexpr uint32 BIAS = 1u << 31;
constexpr double HEAVY = 1 << 30;

struct Addend {
  int32 amount;

  // The add wrapped the cell exactly when this is below the amount's magnitude. So the least
  // clearance of several adds tells whether any did, for about one instruction each.
  __device__ __forceinline__ uint32 clearance(uint32 before) const {
    return before + max(amount, 0);
  }
  __device__ __forceinline__ bool wraps(uint32 clearance) const {
    return clearance < (uint32)max(amount, -amount);
  }
  __device__ __forceinline__ void carry_if_wrapped(uint32 before, int64* total) const {
    if (wraps(clearance(before))) atomic_add(total, amount < 0 ? -(1ll << 32) : 1ll << 32);
  }
};
