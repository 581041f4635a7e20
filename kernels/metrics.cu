// The sums behind evaluation metrics. Twin: backends/cpu/metrics.py.
#include "links.cuh"
#include "losses.cuh"
#include "sums.cuh"

enum ErrorKind {
  SQUARED_ERROR,
  SQUARED_LOG_ERROR,
  ABSOLUTE_ERROR,
  RELATIVE_ERROR,
  PSEUDO_HUBER_ERROR,
  PINBALL_ERROR,
  LOG_LOSS,
  WRONG_SIDE,
  POISSON_LOG_LOSS,
  GAMMA_LOG_LOSS,
  GAMMA_DEVIANCE,
  TWEEDIE_LOG_LOSS,
  CLASS_LOG_LOSS,
  WRONG_CLASS,
  EXPECTILE_ERROR
};

constexpr double SMALLEST_PROBABILITY = 1e-16;            // XGBoost's
constexpr double SMALLEST_LABEL = 2.220446049250313e-16;  // scikit-learn's

__device__ __forceinline__ double surprise(double probability) {
  return -portable_log(at_least(probability, SMALLEST_PROBABILITY));
}

__device__ __forceinline__ double log_loss(double probability, double label) {
  if (label == 0.0 || label == 1.0) return surprise(label == 1.0 ? probability : 1.0 - probability);
  return label * surprise(probability) + (1.0 - label) * surprise(1.0 - probability);
}

__device__ __forceinline__ double cell_error(int kind, double prediction, double label,
                                             double parameter) {
  switch (kind) {
    case SQUARED_ERROR: return (prediction - label) * (prediction - label);
    case SQUARED_LOG_ERROR: return SquaredLog{}.loss(prediction, label) * 2.0;
    case ABSOLUTE_ERROR: return Absolute{}.loss(prediction, label);
    case RELATIVE_ERROR: return fabs(prediction - label) / at_least(fabs(label), SMALLEST_LABEL);
    case PSEUDO_HUBER_ERROR: return PseudoHuber{parameter}.loss(prediction, label);
    case PINBALL_ERROR: return Pinball{parameter}.loss(prediction, label);
    case EXPECTILE_ERROR: return Expectile{parameter}.loss(prediction, label) * 2.0;
    case LOG_LOSS: return log_loss(prediction, label);
    case WRONG_SIDE: return prediction > parameter ? 1.0 - label : label;
    case POISSON_LOG_LOSS:
      return log_gamma(label + 1.0) + prediction + label * surprise(prediction);
    case GAMMA_LOG_LOSS: return label / prediction + portable_log(prediction);
    case GAMMA_DEVIANCE: return (label / prediction - portable_log(label / prediction) - 1.0) * 2.0;
    default: return Tweedie{parameter}.log_loss(portable_log(prediction), label);
  }
}

// Grid: (row blocks, outputs, members).
extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_cell_errors(const double* __restrict__ labels, int target_count,
                    const double* __restrict__ weights, const uint8* __restrict__ membership,
                    int64 row_count, int kind, int link, const double* __restrict__ parameters,
                    const double* __restrict__ margins, int64* sums) {
  const int output = blockIdx.y, output_count = gridDim.y;
  labels += output % target_count * row_count;
  margins += (int64)blockIdx.z * output_count * row_count;
  const MemberRows rows = {weights, membership, row_count, (int)blockIdx.z};
  weighted_sums<1>(rows, sums + blockIdx.z * 2 * SUM_WORDS, [&](int64 row, double* values) {
    const RowMargins own = {margins + row, row_count, output_count};
    const double label = labels[row];
    const double parameter = parameters[link == SORTED ? sorted_position(own, output) : output];
    values[0] = cell_error(kind, predict_output(link, own, output), label, parameter);
  });
}

// Grid: (row blocks, 1, members).
extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_class_errors(const double* __restrict__ labels, const double* __restrict__ weights,
                     const uint8* __restrict__ membership, int64 row_count, int kind,
                     int class_count, const double* __restrict__ margins, int64* sums) {
  margins += (int64)blockIdx.z * class_count * row_count;
  const MemberRows rows = {weights, membership, row_count, (int)blockIdx.z};
  weighted_sums<1>(rows, sums + blockIdx.z * 2 * SUM_WORDS, [&](int64 row, double* values) {
    const RowMargins own = {margins + row, row_count, class_count};
    const int label = (int)labels[row];
    double largest;
    values[0] = kind == CLASS_LOG_LOSS ? surprise(softmax_probability(own, label))
                                       : (double)(largest_output(own, largest) != label);
  });
}
