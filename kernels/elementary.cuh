// exp and log from basic arithmetic alone, so that they give the same bits on every machine.
// They saturate where the true value leaves the normal doubles. Twin: numerics/elementary.py.
#pragma once
#include "common.cuh"

// ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
constexpr double LN2_HIGH = 0.6931471803691238;
constexpr double LN2_LOW = 1.9082149292705877e-10;
constexpr double LOG2_E = 1.4426950408889634;
constexpr double ROUNDER = 6755399441055744.0;  // 1.5 * 2^52: adding it rounds to a whole number
constexpr double SMALLEST_NORMAL = 2.2250738585072014e-308;
constexpr double SMALLEST_NORMAL_FLOAT = 1.1754943508222875e-38;
constexpr int64 SQRT_HALF_BITS = 0x3fe6a09e667f3bcdll;

// Unlike fmax and fmin, these pass a NaN in `x` on, as NumPy does.
__device__ __forceinline__ double at_least(double x, double low) { return x < low ? low : x; }
__device__ __forceinline__ double at_most(double x, double high) { return x > high ? high : x; }

__device__ __forceinline__ double portable_exp(double x) {
  x = at_most(at_least(x, -708.0), 709.0);
  const double rounded = x * LOG2_E + ROUNDER;
  const double exponent = rounded - ROUNDER;
  const double rest = (x - exponent * LN2_HIGH) - exponent * LN2_LOW;
  // The Pade approximant of order 6 is (even + odd) / (even - odd).
  const double square = rest * rest;
  const double even = ((square + 840.0) * square + 75600.0) * square + 665280.0;
  const double odd = ((square * 42.0 + 10080.0) * square + 332640.0) * rest;
  const uint64 power_bits = ((uint64)__double_as_longlong(rounded) + 1023) << 52;
  return (odd / (even - odd) * 2.0 + 1.0) * __longlong_as_double((int64)power_bits);
}

__device__ __forceinline__ double portable_log(double x) {
  if (!(x >= 0.0)) return __longlong_as_double(0x7ff8000000000000ll);
  const int64 bits = __double_as_longlong(at_least(x, SMALLEST_NORMAL));
  const int64 whole = (bits - SQRT_HALF_BITS) >> 52;
  const double mantissa = __longlong_as_double(bits - whole * (1ll << 52));
  // log(mantissa) = 2 atanh(ratio), by its series.
  const double ratio = (mantissa - 1.0) / (mantissa + 1.0);
  const double square = ratio * ratio;
  double series = square * (2.0 / 19.0);
#pragma unroll
  for (int power = 17; power > 1; power -= 2) series = (series + 2.0 / power) * square;
  const double exponent = (double)whole;
  return ((series + 2.0) * ratio + exponent * LN2_LOW) + exponent * LN2_HIGH;
}

// Stirling's series at x + 8, divided down to x. Good to 1e-12 from x = 1 on.
__device__ inline double log_gamma(double x) {
  double product = x * (x + 1.0) * (x + 2.0) * (x + 3.0);
  product = product * (x + 4.0) * (x + 5.0) * (x + 6.0) * (x + 7.0);
  const double raised = x + 8.0;
  const double square = 1.0 / (raised * raised);
  const double series =
      (((square / 1188.0 - 1.0 / 1680.0) * square + 1.0 / 1260.0) * square - 1.0 / 360.0) * square;
  const double stirling = (raised - 0.5) * portable_log(raised) - raised + 0.9189385332046728;
  return stirling + (series + 1.0 / 12.0) / raised - portable_log(product);
}

__device__ __forceinline__ double sigmoid(double x) { return 1.0 / (portable_exp(-x) + 1.0); }

__device__ __forceinline__ double softplus(double x) {
  return at_least(x, 0.0) + portable_log(portable_exp(-fabs(x)) + 1.0);
}

// Flushing by hand makes the result independent of the compiler's flush-to-zero mode.
__device__ __forceinline__ float narrowed(double x) {
  return fabs(x) < SMALLEST_NORMAL_FLOAT ? 0.0f : (float)x;
}

// An unsigned integer that orders like the narrowed number.
__device__ __forceinline__ uint32 narrowed_key(double x) {
  const uint32 bits = __float_as_uint(narrowed(x));
  return bits ^ ((bits >> 31) ? 0xffffffffu : 0x80000000u);
}

__device__ __forceinline__ double number_of_key(uint32 key) {
  return __uint_as_float(key ^ ((key >> 31) ? 0x80000000u : 0xffffffffu));
}
