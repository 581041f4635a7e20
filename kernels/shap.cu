// Exact TreeSHAP. The formulas are in backends/contracts/shap.py. Twin: backends/cpu/shap.py.
//
// A lane is a row. Every row visits every split of a tree, in the same order, so a warp never
// diverges: a split is one broadcast load, and features, stacks and sums are all coalesced.
#include "common.cuh"
#include "features.cuh"

constexpr int POINTS = 3;
constexpr int NO_SPLIT = -1;
constexpr int BLOCK_ROWS = 128;
constexpr int MIN_BLOCKS = 6;  // on a multiprocessor: about as many as their stacks leave room for

// The way a row takes at a split. OFF_PATH: it has failed an earlier split on the same feature.
constexpr int LEFT = 0, RIGHT = 1, OFF_PATH = 2, WAY_BITS = 2;

struct __align__(16) Split {
  double threshold;
  double left_share;
  double zero_fraction[2];
  double leaf[2];
  int64 table_start;
  int32 table_length;
  int32 feature;
  int32 child[2];
  int32 parent;
  int32 previous;
  int32 previous_depth;
  uint8 previous_side;
  uint8 side;
  uint8 missing_left;
  uint8 padding[9];
};

struct Points {
  double at[POINTS];
};

struct Pass {
  Points root_reach;
  Points leverage;
};

__device__ __forceinline__ Points everywhere(double value) {
  Points points;
#pragma unroll
  for (int point = 0; point < POINTS; ++point) points.at[point] = value;
  return points;
}

// What one row does at one split.
struct Step {
  int32 feature;
  double pull;
  Points unknown_factor;
  Points probability_left;
};

// A lane's notes on the splits above it: doubles [depth][slot][point][lane], then ways
// [depth][lane]. Only interactions have the LEVERAGE slot.
constexpr int REACH = 0, EXPECTED_LEFT = 1, LEVERAGE = 2;

template <int SLOTS>
struct Stack {
  double* numbers;
  int32* ways;

  __device__ __forceinline__ static int64 length(int depth) {
    return (int64)depth * (SLOTS * POINTS * BLOCK_ROWS + BLOCK_ROWS / 2);
  }

  __device__ __forceinline__ Stack(double* memory, int depth)
      : numbers(memory + threadIdx.x),
        ways((int32*)(memory + (int64)depth * SLOTS * POINTS * BLOCK_ROWS) + threadIdx.x) {}

  __device__ __forceinline__ double* cell(int depth, int slot) const {
    return numbers + (int64)depth * (SLOTS * POINTS * BLOCK_ROWS) + slot * POINTS * BLOCK_ROWS;
  }

  __device__ __forceinline__ void put(int depth, int slot, const Points& points) const {
#pragma unroll
    for (int point = 0; point < POINTS; ++point) {
      cell(depth, slot)[point * BLOCK_ROWS] = points.at[point];
    }
  }

  __device__ __forceinline__ Points get(int depth, int slot) const {
    Points points;
#pragma unroll
    for (int point = 0; point < POINTS; ++point) {
      points.at[point] = cell(depth, slot)[point * BLOCK_ROWS];
    }
    return points;
  }

  __device__ __forceinline__ void put_way(int depth, int32 feature, int way) const {
    ways[depth * BLOCK_ROWS] = feature << WAY_BITS | way;
  }

  __device__ __forceinline__ int way(int depth) const {
    return ways[depth * BLOCK_ROWS] & ((1 << WAY_BITS) - 1);
  }

  __device__ __forceinline__ int32 feature(int depth) const {
    return ways[depth * BLOCK_ROWS] >> WAY_BITS;
  }
};

// One row's walk through one tree, for the points of one pass.
template <bool INTERACTIONS>
struct Walk {
  const Split* __restrict__ splits;
  const double* __restrict__ unknown_factor;  // of this pass
  const uint8* __restrict__ category_entries;
  const double* __restrict__ columns;  // from this row on
  int64* sums;                         // of this output, from this row on
  int64 row_count;
  int64 feature_count;
  Pass pass;
  Stack<INTERACTIONS ? 3 : 2> stack;

  __device__ __forceinline__ int way_at(const Split& split) const {
    double value = columns[split.feature * row_count];
    bool missing = value != value;
    if (split.table_start >= 0) {
      const bool listed = value >= 0 && value < split.table_length;
      value = listed ? category_entries[split.table_start + (int32)value] : 0;
      missing = value == 0;
    }
    const bool left = (missing & split.missing_left) | (!missing & (value < split.threshold));
    if (split.previous != NO_SPLIT && stack.way(split.previous_depth) != split.previous_side) {
      return OFF_PATH;
    }
    return left ? LEFT : RIGHT;
  }

  __device__ __forceinline__ Step step_at(int32 index, const Split& split, int way) const {
    const double share = split.left_share;
    const double left_pull = split.zero_fraction[RIGHT], right_pull = -split.zero_fraction[LEFT];
    const double base = way == LEFT ? 1.0 : way == RIGHT ? 0.0 : share;
    Step step;
    step.feature = split.feature;
    step.pull = way == LEFT ? left_pull : way == RIGHT ? right_pull : 0.0;
#pragma unroll
    for (int point = 0; point < POINTS; ++point) {
      step.unknown_factor.at[point] = unknown_factor[(int64)index * POINTS + point];
      step.probability_left.at[point] = base - step.pull * step.unknown_factor.at[point];
    }
    return step;
  }

  // Turns a split's reach into that of its child on `side`.
  __device__ __forceinline__ void descend(const Step& step, int depth, int side,
                                          Points& reach) const {
    Points leverage;
#pragma unroll
    for (int point = 0; point < POINTS; ++point) {
      const double probability_left = step.probability_left.at[point];
      const double unknown = step.unknown_factor.at[point];
      const double probability = side == LEFT ? probability_left : 1.0 - probability_left;
      reach.at[point] *= probability;
      if (INTERACTIONS) {
        const double pull = side == LEFT ? step.pull : -step.pull;
        const double force = pull * (unknown * unknown) * pass.leverage.at[point];
        leverage.at[point] = force / (probability > 0 ? probability : infinity());
      }
    }
    if (INTERACTIONS) stack.put(depth, LEVERAGE, leverage);
  }

  __device__ __forceinline__ void add(int64 cell, const Points& terms) const {
    double total = terms.at[0];
#pragma unroll
    for (int point = 1; point < POINTS; ++point) total += terms.at[point];
    const int64 amount = (int64)total;
    if (amount != 0) atomic_add(sums + cell * row_count, amount);
  }

  __device__ __forceinline__ void add_interactions(int32 feature, int depth,
                                                   const Points& effect) const {
    for (int above = 0; above < depth; ++above) {
      const int32 partner = stack.feature(above);
      if (partner == feature) continue;
      Points terms = stack.get(above, LEVERAGE);
#pragma unroll
      for (int point = 0; point < POINTS; ++point) terms.at[point] *= effect.at[point];
      add(feature * feature_count + partner, terms);
    }
  }

  // Credits a split's feature, once both sides are known. Returns the split's expected value.
  __device__ __forceinline__ Points credit(const Step& step, int depth, const Points& reach,
                                           const Points& left, const Points& right) const {
    Points expected, effect;
#pragma unroll
    for (int point = 0; point < POINTS; ++point) {
      const double gap = left.at[point] - right.at[point];
      const double unknown = step.unknown_factor.at[point];
      expected.at[point] = right.at[point] + step.probability_left.at[point] * gap;
      effect.at[point] = reach.at[point] * gap * (unknown * unknown) * step.pull;
    }
    add(INTERACTIONS ? step.feature * (feature_count + 1) : step.feature, effect);
    if (INTERACTIONS) add_interactions(step.feature, depth, effect);
    return expected;
  }

  // Depth first. A split whose children are both leaves, as half are, never goes on the stack.
  __device__ __forceinline__ void run(int32 index) const {
    Points reach = pass.root_reach;
    int depth = 0;
    while (true) {
      Split split = splits[index];
      const int way = way_at(split);
      Step step = step_at(index, split, way);
      int side = split.child[LEFT] != NO_SPLIT ? LEFT : RIGHT;
      if (side == LEFT || split.child[RIGHT] != NO_SPLIT) {
        stack.put(depth, REACH, reach);
        stack.put_way(depth, step.feature, way);
      } else {
        Points left = everywhere(split.leaf[LEFT]), right = everywhere(split.leaf[RIGHT]);
        do {  // climb to the nearest split whose right side is still to do
          const Points expected = credit(step, depth, reach, left, right);
          if (depth == 0) return;
          side = split.side;
          index = split.parent;
          split = splits[index];
          reach = stack.get(--depth, REACH);
          step = step_at(index, split, stack.way(depth));
          if (side == LEFT) {
            left = expected;
            right = everywhere(split.leaf[RIGHT]);
          } else {
            left = split.child[LEFT] == NO_SPLIT ? everywhere(split.leaf[LEFT])
                                                 : stack.get(depth, EXPECTED_LEFT);
            right = expected;
          }
        } while (side == RIGHT || split.child[RIGHT] == NO_SPLIT);
        stack.put(depth, EXPECTED_LEFT, left);
        side = RIGHT;
      }
      descend(step, depth++, side, reach);
      index = side == LEFT ? split.child[LEFT] : split.child[RIGHT];
    }
  }
};

// Stacks are in shared memory, or in `deep_stacks` where trees are too deep for that.
template <bool INTERACTIONS>
__device__ __forceinline__ void walk_trees(const Split* splits, int64 split_count,
                                           const int32* root_outputs, int64 tree_count,
                                           const uint8* category_entries, const Pass* passes,
                                           int64 pass_count, const double* unknown_factor,
                                           const double* columns, int64 row_count,
                                           int64 feature_count, int32 stack_depth,
                                           double* deep_stacks, int64* sums) {
  extern __shared__ double shared_stack[];
  typedef Stack<INTERACTIONS ? 3 : 2> Notes;
  const Notes stack(
      deep_stacks ? deep_stacks + blockIdx.x * Notes::length(stack_depth) : shared_stack,
      stack_depth);
  const int64 cells = INTERACTIONS ? feature_count * feature_count : feature_count;
  const int64 walk_count = tree_count * pass_count;
  const int64 item_count = (row_count + BLOCK_ROWS - 1) / BLOCK_ROWS * walk_count;
  // Trees change fastest, so that the rows in flight are few and their sums stay in the L2 cache.
  for (int64 item = blockIdx.x; item < item_count; item += gridDim.x) {
    const int64 row = item / walk_count * BLOCK_ROWS + threadIdx.x;
    if (row >= row_count) return;
    const int64 tree = item % walk_count / pass_count, pass = item % pass_count;
    const Walk<INTERACTIONS> walk = {splits,
                                     unknown_factor + pass * split_count * POINTS,
                                     category_entries,
                                     columns + row,
                                     sums + root_outputs[tree] * cells * row_count + row,
                                     row_count,
                                     feature_count,
                                     passes[pass],
                                     stack};
    walk.run((int32)tree);
  }
}

// Adds to sums [outputs, features, rows].
extern "C" __global__ void __launch_bounds__(BLOCK_ROWS, MIN_BLOCKS)
    sum_contributions(const Split* __restrict__ splits, int64 split_count,
                      const int32* __restrict__ root_outputs, int64 tree_count,
                      const uint8* __restrict__ category_entries, const Pass* __restrict__ passes,
                      int64 pass_count, const double* __restrict__ unknown_factor,
                      const double* __restrict__ columns, int64 row_count, int64 feature_count,
                      int32 stack_depth, double* deep_stacks, int64* sums) {
  walk_trees<false>(splits, split_count, root_outputs, tree_count, category_entries, passes,
                    pass_count, unknown_factor, columns, row_count, feature_count, stack_depth,
                    deep_stacks, sums);
}

// Adds to sums [outputs, lower feature, upper feature, rows]; contributions go on the diagonal.
extern "C" __global__ void __launch_bounds__(BLOCK_ROWS, MIN_BLOCKS)
    sum_interactions(const Split* __restrict__ splits, int64 split_count,
                     const int32* __restrict__ root_outputs, int64 tree_count,
                     const uint8* __restrict__ category_entries, const Pass* __restrict__ passes,
                     int64 pass_count, const double* __restrict__ unknown_factor,
                     const double* __restrict__ columns, int64 row_count, int64 feature_count,
                     int32 stack_depth, double* deep_stacks, int64* sums) {
  walk_trees<true>(splits, split_count, root_outputs, tree_count, category_entries, passes,
                   pass_count, unknown_factor, columns, row_count, feature_count, stack_depth,
                   deep_stacks, sums);
}

// Copies a chunk's rows to columns [features, rows], which the lanes of a warp read together.
extern "C" __global__ void copy_columns(const void* __restrict__ values, int32 is_float32,
                                        int64 row_stride, int64 feature_stride, int64 start,
                                        int64 row_count, int64 feature_count,
                                        double* __restrict__ columns) {
  for (int64 cell = first_index(); cell < row_count * feature_count; cell += grid_stride()) {
    const int64 at = (start + cell % row_count) * row_stride + cell / row_count * feature_stride;
    columns[cell] = is_float32 ? widen(((const float*)values)[at]) : ((const double*)values)[at];
  }
}

// `sums` starts at one output and row. What no pair explains stays on the diagonal.
__device__ __forceinline__ int64 interaction_sum(const int64* sums, int64 first, int64 second,
                                                 int64 feature_count, int64 row_count) {
  const int64 lower_stride = feature_count * row_count;
  if (first != second) {
    return sums[first * lower_stride + second * row_count] +
           sums[second * lower_stride + first * row_count];
  }
  int64 rest = 3 * sums[first * (lower_stride + row_count)];  // the loop meets it twice
  for (int64 other = 0; other < feature_count; ++other) {
    rest -= sums[first * lower_stride + other * row_count] +
            sums[other * lower_stride + first * row_count];
  }
  return rest;
}

// Turns sums into values [rows, outputs, features + 1], or with the last axis twice.
extern "C" __global__ void write_values(const int64* __restrict__ sums, int32 interactions,
                                        int64 row_count, int64 output_count, int64 feature_count,
                                        const double* __restrict__ units,
                                        const double* __restrict__ bias,
                                        const double* __restrict__ base_margin, int64 first_row,
                                        int64 margin_stride, double* __restrict__ values) {
  const int64 width = feature_count + 1, cells = interactions ? width * width : width;
  for (int64 index = first_index(); index < row_count * output_count * cells;
       index += grid_stride()) {
    const int64 cell = index % cells, output = index / cells % output_count;
    const int64 row = index / cells / output_count;
    double value = 0.0;
    if (cell == cells - 1) {
      value = bias[output];
      if (base_margin) value += base_margin[output * margin_stride + first_row + row];
    } else if (!interactions) {
      value = (double)sums[(output * feature_count + cell) * row_count + row] * units[output];
    } else if (cell / width < feature_count && cell % width < feature_count) {
      const int64* own = sums + output * feature_count * feature_count * row_count + row;
      value = (double)interaction_sum(own, cell / width, cell % width, feature_count, row_count) *
              units[output];
    }
    values[index] = value;
  }
}
