// Reading feature values by their bits: the GPU flushes float32 subnormals to zero in every
// comparison and conversion, and NumPy does not. Twin: backends/cpu/features.py.
#pragma once
#include "common.cuh"

__device__ __forceinline__ double not_a_number() {
  return __longlong_as_double(0x7ff8000000000000ll);
}

__device__ __forceinline__ double widen(double value) { return value; }

__device__ __forceinline__ double widen(float value) {
  const uint32 bits = __float_as_uint(value);
  if (bits & 0x7f800000u) return (double)value;
  const double magnitude = (double)(bits & 0x007fffffu) * 0x1p-149;
  return bits >> 31 ? -magnitude : magnitude;
}

// Unsigned integers in the order of the numbers. Both zeros share a key; NaN has the last.
__device__ __forceinline__ uint32 order_key(float value) {
  const uint32 bits = __float_as_uint(value), magnitude = bits & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return ~0u;
  return bits >> 31 ? 0x80000000u - magnitude : 0x80000000u + magnitude;
}

__device__ __forceinline__ uint64 order_key(double value) {
  const uint64 sign = 1ull << 63, bits = __double_as_longlong(value), magnitude = bits & ~sign;
  if (magnitude > 0x7ff0000000000000ull) return ~0ull;
  return bits & sign ? sign - magnitude : sign + magnitude;
}

__device__ __forceinline__ double key_value(uint32 key) {
  return widen(__uint_as_float(key >> 31 ? key - 0x80000000u : 0u - key));
}

__device__ __forceinline__ double key_value(uint64 key) {
  return __longlong_as_double((int64)(key >> 63 ? key - (1ull << 63) : 0ull - key));
}
