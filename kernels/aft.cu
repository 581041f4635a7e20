// The accelerated failure time model: log(time) = margin + scale * noise, for times that are known
// to lie between two bounds. Twin: backends/cpu/aft.py.
#include "losses.cuh"
#include "sums.cuh"

enum Noise { NORMAL_NOISE, LOGISTIC_NOISE, EXTREME_NOISE };

constexpr double LOG_SQRT_2_PI = 0.9189385332046728;
constexpr double NO_BOUND = 1.7976931348623157e308;
constexpr double SERIES_REACH = 3.0;  // both expansions of the normal tail are good to 1e-13 here
constexpr double LARGEST_EXPONENT = 300.0;  // its exponential can still be squared
constexpr double NARROWEST = 1e-5;          // below it, two tails differ mostly by rounding
constexpr double LEAST_SHARE = 1e-16;
constexpr double LARGEST_DERIVATIVE = 15.0;  // XGBoost's

// Minus the logarithm of a density or of a tail, with its two derivatives.
struct Surprise {
  double value, slope, curvature;
};

__device__ inline Surprise density(int noise, double z) {
  if (noise == NORMAL_NOISE) return {z * z * 0.5 + LOG_SQRT_2_PI, z, 1.0};
  if (noise == LOGISTIC_NOISE) {
    const double below = sigmoid(z), above = sigmoid(-z);
    return {softplus(z) * 2.0 - z, below - above, below * above * 2.0};
  }
  const double power = portable_exp(at_most(z, LARGEST_EXPONENT));
  return {power - z, power - 1.0, power};
}

// Near 0 from the power series of the distribution function, beyond from Laplace's fraction.
__device__ inline Surprise normal_tail(double z) {
  const double square = z * z, size = fabs(z), exponent = square * 0.5 + LOG_SQRT_2_PI;
  const double height = portable_exp(-exponent);
  double tail;
  if (size < SERIES_REACH) {
    double series = 1.0;
#pragma unroll
    for (int odd = 65; odd > 1; odd -= 2) series = series * square * (1.0 / odd) + 1.0;
    tail = 0.5 - height * z * series;
  } else {
    double excess = 0.0;  // of the hazard over z
    for (int depth = 48; depth > 0; depth--) excess = depth / (size + excess);
    const double hazard = size + excess;
    if (z > 0.0) return {exponent + portable_log(hazard), hazard, hazard * excess};
    tail = 1.0 - height / hazard;
  }
  const double hazard = height / tail;
  return {-portable_log(tail), hazard, hazard * (hazard - z)};
}

// Of the chance that side * noise is above z, for a side of 1 or -1.
__device__ inline Surprise tail(int noise, double side, double z) {
  if (noise == NORMAL_NOISE) return normal_tail(z);
  if (noise == LOGISTIC_NOISE) return {softplus(z), sigmoid(z), sigmoid(z) * sigmoid(-z)};
  const double exponent = at_most(side * z, LARGEST_EXPONENT), power = portable_exp(exponent);
  // Past the largest exponent it goes on straight, so that two tails still differ.
  if (side > 0.0) return {power * (z - exponent + 1.0), power, power};
  const double rest = portable_exp(-power);
  const double ratio = power < 1e-4 ? 1.0 - power * (0.5 - power / 6.0) : (1.0 - rest) / power;
  const double hazard = rest / ratio;
  return {-exponent - portable_log(ratio), hazard, hazard * (hazard - 1.0 + power)};
}

// An interval's chance is the difference of two tails, on the side where they are small.
__device__ inline Surprise interval(int noise, double low, double high, bool has_low,
                                    bool has_high) {
  const double side = !has_high || (has_low && low + high > 0.0) ? 1.0 : -1.0;
  const Surprise inner = tail(noise, side, side > 0.0 ? low : -high);
  if (!has_low || !has_high) return {inner.value, inner.slope * side, inner.curvature};
  const Surprise outer = tail(noise, side, side > 0.0 ? high : -low);
  const double ratio = portable_exp(inner.value - outer.value);
  const double share = at_least(1.0 - ratio, LEAST_SHARE);
  const double spread = (inner.slope - outer.slope) / share;
  return {inner.value - portable_log(share), (inner.slope - ratio * outer.slope) / share * side,
          (inner.curvature - ratio * outer.curvature) / share + ratio * spread * spread};
}

// The negative log-likelihood, and its derivatives by the margin.
__device__ inline Evaluation evaluate(int noise, double scale, double margin, double lower,
                                      double upper) {
  const bool has_low = lower > 0.0, has_high = upper < NO_BOUND;
  if (!has_low && !has_high) return {0.0, {0.0, 0.0}};
  const double log_lower = portable_log(has_low ? lower : 1.0);
  const double log_upper = portable_log(has_high ? upper : 1.0);
  const double low = (log_lower - margin) / scale, high = (log_upper - margin) / scale;
  Surprise found;
  if (has_low && has_high && log_upper - log_lower < NARROWEST * scale) {
    found = density(noise, (low + high) * 0.5);
    found.value += portable_log(scale * (upper == lower ? lower : lower / (upper - lower)));
  } else {
    found = interval(noise, low, high, has_low, has_high);
  }
  return {found.value, {-found.slope / scale, found.curvature / (scale * scale)}};
}

// Grid: (row blocks, members).
extern "C" __global__ void write_aft_gradients(int noise, double scale,
                                               const double* __restrict__ lower,
                                               const double* __restrict__ upper,
                                               const double* __restrict__ margins, int64 row_count,
                                               float2* __restrict__ gradients) {
  const int64 row = first_index(), cell = blockIdx.y * row_count + row;
  if (row >= row_count) return;
  const Derivatives plain =
      evaluate(noise, scale, margins[cell], lower[row], upper[row]).derivatives;
  gradients[cell] = gradient_pair(
      {at_most(at_least(plain.gradient, -LARGEST_DERIVATIVE), LARGEST_DERIVATIVE),
       at_most(at_least(plain.hessian, PROBABILITY_HESSIAN_FLOOR), LARGEST_DERIVATIVE)});
}

// Grid: (row blocks, 1, members). With shifts, all members share the margins, which may be null.
extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_aft_terms(int noise, double scale, const double* __restrict__ lower,
                  const double* __restrict__ upper, const double* __restrict__ weights,
                  const uint8* __restrict__ membership, int64 row_count,
                  const double* __restrict__ margins, const double* shifts, int64* sums) {
  if (!shifts) margins += blockIdx.z * row_count;
  const double shift = shifts ? shifts[blockIdx.z] : 0.0;
  const MemberRows rows = {weights, membership, row_count, (int)blockIdx.z};
  weighted_sums<4>(rows, sums + blockIdx.z * 5 * SUM_WORDS, [&](int64 row, double* values) {
    const double margin = (margins ? margins[row] : 0.0) + shift, time = portable_exp(margin);
    const Evaluation found = evaluate(noise, scale, margin, lower[row], upper[row]);
    values[0] = found.loss;
    values[1] = found.derivatives.gradient;
    values[2] = found.derivatives.hessian;
    values[3] = time >= lower[row] && time <= upper[row];
  });
}
