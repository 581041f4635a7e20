// A key is (the falling order key of a value, a position), so no two are equal.
#pragma once
#include "elementary.cuh"

__device__ __forceinline__ uint64 falling_key(double value, int64 position) {
  return (uint64)~narrowed_key(value) << 32 | position;
}

__device__ __forceinline__ int position_of(uint64 key) { return (int)(uint32)key; }
__device__ __forceinline__ double value_of(uint64 key) {
  return number_of_key(~(uint32)(key >> 32));
}

template <class Item>
__device__ __forceinline__ int count_below(const Item* sorted, int count, Item bound) {
  int low = 0;
  while (low < count) {
    const int middle = low + (count - low) / 2;
    if (sorted[middle] < bound)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}
