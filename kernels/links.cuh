// From margins to predictions. Twin: backends/cpu/links.py.
#pragma once
#include "elementary.cuh"

enum Link { IDENTITY, SIGMOID, EXP, SORTED, SOFTMAX, ARGMAX, STEP, STACKED };

constexpr double LEAST_GAP = 1e-6;

__device__ __forceinline__ double predict_cell(int link, double margin) {
  if (link == STEP) return margin > 0.0;
  return link == SIGMOID ? sigmoid(margin) : link == EXP ? portable_exp(margin) : margin;
}

// One row's margins, which lie a whole output apart.
struct RowMargins {
  const double* first;
  int64 stride;
  int count;

  __device__ __forceinline__ double operator[](int output) const { return first[output * stride]; }
};

// Under STACKED: an output's prediction, given that of the output before.
__device__ __forceinline__ double stacked_on(double below, RowMargins margins, int output) {
  return output ? below + (softplus(margins[output]) + LEAST_GAP) : margins[0];
}

__device__ __forceinline__ double predict_output(int link, RowMargins margins, int output) {
  if (link != STACKED) return predict_cell(link, margins[output]);
  double prediction = 0.0;
  for (int each = 0; each <= output; each++) prediction = stacked_on(prediction, margins, each);
  return prediction;
}

// Of equal margins, the first is the largest.
template <class Margins>
__device__ __forceinline__ int largest_output(Margins margins, double& largest) {
  int best = 0;
  largest = margins[0];
  for (int output = 1; output < margins.count; output++) {
    const double margin = margins[output];
    if (margin > largest) best = output, largest = margin;
  }
  return best;
}

// Where `output` stands when the row's margins are sorted stably.
__device__ __forceinline__ int sorted_position(RowMargins margins, int output) {
  const double own = margins[output];
  int position = 0;
  for (int other = 0; other < margins.count; other++) {
    position += other < output ? !(margins[other] > own) : margins[other] < own;
  }
  return position;
}

template <class Margins>
__device__ __forceinline__ double softmax_probability(Margins margins, int wanted) {
  double largest, total = 0.0, share = 0.0;
  largest_output(margins, largest);
  for (int output = 0; output < margins.count; output++) {
    const double term = portable_exp(margins[output] - largest);
    total += term;
    if (output == wanted) share = term;
  }
  return share * (1.0 / total);
}
