// Gradients, the sums behind intercepts, and predictions. Twin: backends/cpu/objectives.py.
#include "links.cuh"
#include "losses.cuh"
#include "sums.cuh"

extern "C" __global__ void count_outside(const double* __restrict__ labels, int64 label_count,
                                         double low, double high, int whole, int64* count) {
  int64 found = 0;
  for (int64 index = first_index(); index < label_count; index += grid_stride()) {
    const double label = labels[index];
    found += !(label >= low && label <= high) || (whole && floor(label) != label);
  }
  if (found) atomic_add(count, found);
}

// From here on, a grid is (row blocks, outputs, members) unless it says otherwise.
__device__ __forceinline__ int64 block_model() {
  return (int64)blockIdx.z * gridDim.y + blockIdx.y;
}

extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_labels(const double* __restrict__ labels, int target_count,
               const double* __restrict__ weights, const uint8* __restrict__ membership,
               int64 row_count, int as_classes, int64* sums) {
  labels += blockIdx.y % target_count * row_count;
  const MemberRows rows = {weights, membership, row_count, (int)blockIdx.z};
  weighted_sums<1>(rows, sums + block_model() * 2 * SUM_WORDS, [&](int64 row, double* values) {
    values[0] = as_classes ? (double)(labels[row] == (double)blockIdx.y) : labels[row];
  });
}

extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_losses(const double* __restrict__ labels, int target_count,
               const double* __restrict__ weights, const uint8* __restrict__ membership,
               int64 row_count, int kind, const double* parameters, double positive_weight,
               const double* __restrict__ base_margin, const double* shifts, int64* sums) {
  labels += blockIdx.y % target_count * row_count;
  const Formula formula = {kind, parameters[blockIdx.y], positive_weight};
  const double shift = shifts[block_model()];
  const MemberRows rows = {weights, membership, row_count, (int)blockIdx.z};
  weighted_sums<3>(rows, sums + block_model() * 4 * SUM_WORDS, [&](int64 row, double* values) {
    const double margin = (base_margin ? base_margin[blockIdx.y * row_count + row] : 0.0) + shift;
    const Evaluation found = formula.evaluate(margin, labels[row]);
    values[0] = found.loss;
    values[1] = found.derivatives.gradient;
    values[2] = found.derivatives.hessian;
  });
}

struct ShiftedMargins {
  RowMargins base;
  const double* shifts;
  int count;

  __device__ double operator[](int output) const { return base[output] + shifts[output]; }
};

extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_probabilities(const double* __restrict__ weights, const uint8* __restrict__ membership,
                      int64 row_count, const double* __restrict__ base_margin, const double* shifts,
                      int64* sums) {
  const int class_count = gridDim.y;
  shifts += (int64)blockIdx.z * class_count;
  const MemberRows rows = {weights, membership, row_count, (int)blockIdx.z};
  weighted_sums<1>(rows, sums + block_model() * 2 * SUM_WORDS, [&](int64 row, double* values) {
    const RowMargins base = {base_margin + row, row_count, class_count};
    values[0] = softmax_probability(ShiftedMargins{base, shifts, class_count}, blockIdx.y);
  });
}

// One model's entries in the arrays of a Formula in backends/contracts/objectives.py.
struct Safeguards {
  double band, scale, caution, reach;  // a reach of 0 is none
  const double* weight_cap;           // a distance and a weight, or null
};

__device__ __forceinline__ float2 safeguarded_pair(Formula formula, Safeguards own, double margin,
                                                   double label, const double* weights,
                                                   int64 row) {
  Derivatives derivatives = formula.for_training(margin, label, own.caution);
  const double distance = fabs(margin - label);
  if (distance < own.band) derivatives.gradient *= distance / own.band;
  if (own.reach > 0.0 && distance > own.reach)
    derivatives.hessian = fabs(derivatives.gradient) / own.reach;
  double share = 1.0;
  if (weights && distance > own.weight_cap[0] && weights[row] > own.weight_cap[1])
    share = own.weight_cap[1] / weights[row];
  return gradient_pair(
      {derivatives.gradient * own.scale * share, derivatives.hessian * own.scale * share});
}

// A thread takes two rows and loads both before it computes either, to keep enough bytes in flight.
extern "C" __global__ void write_gradients(int kind, const double* parameters,
                                           double positive_weight, const double* bands,
                                           const double* scales, const double* cautions,
                                           const double* reaches, const double* weight_caps,
                                           const double* weights,
                                           const double* __restrict__ labels, int target_count,
                                           const double* __restrict__ margins, int64 row_count,
                                           float2* __restrict__ gradients) {
  labels += blockIdx.y % target_count * row_count;
  margins += block_model() * row_count;
  gradients += block_model() * row_count;
  const Formula formula = {kind, parameters[blockIdx.y], positive_weight};
  const int64 row = first_index(), next = row + grid_stride();
  if (row >= row_count) return;
  const bool has_next = next < row_count;
  const double margin = margins[row], label = labels[row];
  const double next_margin = has_next ? margins[next] : 0.0;
  const double next_label = has_next ? labels[next] : 0.0;
  const int64 model = block_model();
  const Safeguards own = {bands ? bands[model] : 0.0, scales ? scales[model] : 1.0,
                          cautions ? cautions[model] : 0.0, reaches ? reaches[model] : 0.0,
                          weights ? weight_caps + 2 * model : nullptr};
  gradients[row] = safeguarded_pair(formula, own, margin, label, weights, row);
  if (has_next)
    gradients[next] = safeguarded_pair(formula, own, next_margin, next_label, weights, next);
}

// Grid: (row blocks, members). Each exponential waits in its gradient's eight bytes for the total.
extern "C" __global__ void write_softmax_gradients(int class_count,
                                                   const double* __restrict__ labels,
                                                   const double* __restrict__ margins,
                                                   int64 row_count,
                                                   uint64* __restrict__ gradients) {
  margins += (int64)blockIdx.y * class_count * row_count;
  gradients += (int64)blockIdx.y * class_count * row_count;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const RowMargins own = {margins + row, row_count, class_count};
    const int label = (int)labels[row];
    double largest, total = 0.0;
    largest_output(own, largest);
    for (int output = 0; output < class_count; output++) {
      const double term = portable_exp(own[output] - largest);
      gradients[output * row_count + row] = (uint64)__double_as_longlong(term);
      total += term;
    }
    const double scale = 1.0 / total;
    for (int output = 0; output < class_count; output++) {
      uint64* cell = gradients + output * row_count + row;
      const double probability = __longlong_as_double((int64)*cell) * scale;
      const double hessian =
          at_least((1.0 - probability) * probability * 2.0, PROBABILITY_HESSIAN_FLOOR);
      const float2 pair = gradient_pair({probability - (output == label), hessian});
      *cell = (uint64)__float_as_uint(pair.y) << 32 | __float_as_uint(pair.x);
    }
  }
}

// A margin moves its own output and all above it, so it gets the sum of their derivatives.
extern "C" __global__ void write_stacked_gradients(int kind, const double* parameters,
                                                   const double* scales,
                                                   const double* __restrict__ labels,
                                                   const double* __restrict__ margins,
                                                   int64 row_count,
                                                   float2* __restrict__ gradients) {
  const int64 row = first_index();
  if (row >= row_count) return;
  const int moved = blockIdx.y, count = gridDim.y;
  const RowMargins own = {margins + (int64)blockIdx.z * count * row_count + row, row_count, count};
  double prediction = 0.0, gradient = 0.0, hessian = 0.0;
  for (int output = 0; output < count; output++) {
    prediction = stacked_on(prediction, own, output);
    if (output < moved) continue;
    const Formula formula = {kind, parameters[output], 1.0};
    const Derivatives found = formula.evaluate(prediction, labels[row]).derivatives;
    gradient += found.gradient;
    hessian += found.hessian;
  }
  const double slope = moved ? sigmoid(own[moved]) : 1.0;
  const double scale = scales ? scales[block_model()] : 1.0;
  gradient = gradient * slope * scale;
  hessian = hessian * slope * slope * scale;
  // Once scaled, reg_lambda no longer damps a step in what is the logarithm of a small gap.
  if (scale != 1.0) hessian = at_least(hessian, fabs(gradient));
  gradients[block_model() * row_count + row] = gradient_pair({gradient, hessian});
}

// Grid: (row blocks, outputs). One of the two sources is null.
extern "C" __global__ void write_derivative(const float* singles, const double* doubles,
                                            int64 offset, int64 row_stride, int64 output_stride,
                                            int64 row_count, int side, float* gradients) {
  const int64 row = first_index();
  if (row >= row_count) return;
  const int64 cell = offset + row * row_stride + (int64)blockIdx.y * output_stride;
  gradients[(blockIdx.y * row_count + row) * 2 + side] =
      narrowed(singles ? singles[cell] : doubles[cell]);
}

__device__ __forceinline__ void write_softmax(RowMargins margins, double* probabilities) {
  double largest, total = 0.0;
  largest_output(margins, largest);
  for (int output = 0; output < margins.count; output++) {
    total += probabilities[output] = portable_exp(margins[output] - largest);
  }
  const double scale = 1.0 / total;
  for (int output = 0; output < margins.count; output++) probabilities[output] *= scale;
}

// Grid: row blocks.
extern "C" __global__ void transform(int link, const double* __restrict__ margins, int output_count,
                                     int64 row_count, double* __restrict__ predictions) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const RowMargins own = {margins + row, row_count, output_count};
    if (link == ARGMAX) {
      double largest;
      predictions[row] = largest_output(own, largest);
    } else if (link == SOFTMAX) {
      write_softmax(own, predictions + row * output_count);
    } else {
      for (int output = 0; output < output_count; output++) {
        const int column = link == SORTED ? sorted_position(own, output) : output;
        predictions[row * output_count + column] = predict_output(link, own, output);
      }
    }
  }
}
