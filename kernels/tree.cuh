// The records of a growing tree. Their fields are explained in backends/contracts/growth.py.
#pragma once
#include "common.cuh"

#ifndef NODE_ID
#define NODE_ID uint8
#endif
#ifndef COUNTS_ROWS
#define COUNTS_ROWS false
#endif
typedef NODE_ID NodeId;
constexpr uint32 UNSAMPLED_BIT = 1u << (8 * sizeof(NodeId) - 1);

struct TreeSettings {
  double learning_rate, gamma, reg_lambda, reg_alpha, min_child_weight, path_smooth, weight_limit;
  uint64 seed, sample_below;
  int32 member, fold, output, margin, stream, max_depth;
  int32 feature_count, tree_features, level_features, node_features;
  int32 bounded_gradients, group_words, max_cat_to_onehot, max_cat_threshold;
  int32 extra_trees, counts_rows, min_child_samples, log_margins;
};

constexpr int ANY_FOLD = -1;

struct Column {
  int32 feature, bin_count, tie_rank, monotone, unordered;
  float set_price;
  int32 fold, first_cut, feature_cuts;
};

struct TreeState {
  int64 row_count;
  int32 round, node_count, first_frontier, gradient_shift, hessian_shift, non_finite;
  double gradient_squares;
};

struct Split {
  double gain;
  int64 left_gradient, left_hessian, left_rows;
  uint32 tie_order, test;
  uint32 left_bins[8];
};
constexpr uint32 MISSING_LEFT_BIT = 1 << 8;
constexpr uint32 UNORDERED_BIT = 1 << 9;
constexpr int COLUMN_SHIFT = 10;
constexpr uint32 BIN_MASK = 0xff;
constexpr int TIE_RANK_SHIFT = 9;

struct GrowingNode {
  int64 gradient, hessian, rows;
  double weight, lower, upper;
  uint64 path_key;
  int32 left, parent, depth, slot;
  Split split;
};

struct __align__(16) Route {
  int32 left;
  uint32 test;
  double value;
};

// The rows of one built node: a run in the row list, and a stretch of the level's total work.
struct Task {
  int64 first_work, first_listed;
  int32 row_count, tree, slot, margin;
};

struct TaskTotals {
  int64 work, task_count;
};

// The task at a point on the line of work, along which each is `passes` times as long as its work.
// The whole block must call it.
__device__ __forceinline__ int task_at(int64 point, int passes, const Task* tasks,
                                       const TaskTotals* totals) {
  int index = -1;
  for (int first = 0; first < totals->task_count; first += blockDim.x) {
    const int other = first + threadIdx.x;
    index += __syncthreads_count(other < totals->task_count &&
                                 tasks[other].first_work * passes <= point);
  }
  return index;
}

// A histogram is [tile][bin][gradient | hessian][column], in shared and in global memory.
constexpr int BIN_CELLS = 2 * TILE_COLUMNS;

// With COUNTS_ROWS, [tile][bin][column] counts follow the `cells` of a histogram.
__device__ __forceinline__ int64 slot_cells(int64 cells) {
  return COUNTS_ROWS ? cells + cells / 2 : cells;
}

// Where the count lies that goes with a gradient's cell.
__device__ __forceinline__ int64 count_cell(int64 cell, int64 cells) {
  return cells + (cell + (cell & (TILE_COLUMNS - 1))) / 2;
}

struct FixedSums {
  int64 gradient, hessian, rows;  // rows stay 0, and cost no register, without COUNTS_ROWS
};

__device__ __forceinline__ FixedSums operator+(FixedSums a, FixedSums b) {
  return {a.gradient + b.gradient, a.hessian + b.hessian, a.rows + b.rows};
}

__device__ __forceinline__ FixedSums operator-(FixedSums a, FixedSums b) {
  return {a.gradient - b.gradient, a.hessian - b.hessian, a.rows - b.rows};
}

__device__ __forceinline__ double power_of_two(int exponent) {
  return __longlong_as_double((int64)(exponent + 1023) << 52);
}
