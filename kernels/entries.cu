// Sums the stored entries of a sparse table into the histograms of histogram.cu, and writes such a
// table out for prediction. Twin: backends/cpu/entries.py.
//
// A wide table's bins do not fit in shared memory, and most are too rare for two adds to meet, so
// those are added in global memory. A block sums only the hot bins, such as common words', itself.
#include "entries.cuh"
#include "prefix.cuh"
#include "shared_sums.cuh"
#include "tree.cuh"

constexpr int ENTRY_THREADS = 512;
constexpr int ENTRY_BLOCKS = 2;  // per multiprocessor, which leaves each thread 64 registers
constexpr int SUM_KINDS = COUNTS_ROWS ? 3 : 2;

struct __align__(8) ColumnPlace {
  uint32 first_cell;
  uint16 first_hot;
  uint8 lowest, highest;
};

// One node's histogram in global memory, and the block's share of its hot bins.
struct EntrySums {
  int64 *histogram, cells;
  uint32* hot;  // [kind of sum][hot bin]
  int hot_count;

  __device__ __forceinline__ void add_global(int64 cell, FixedSums sums) const {
    atomic_add(histogram + cell, sums.gradient);
    atomic_add(histogram + cell + TILE_COLUMNS, sums.hessian);
    if (COUNTS_ROWS && sums.rows) atomic_add(histogram + count_cell(cell, cells), sums.rows);
  }

  __device__ __forceinline__ void add_hot(int place, int64 cell, FixedSums sums) const {
    const Addend gradient = {(int32)sums.gradient}, hessian = {(int32)sums.hessian};
    gradient.carry_if_wrapped(atomicAdd(hot + place, (uint32)gradient.amount), histogram + cell);
    hessian.carry_if_wrapped(atomicAdd(hot + hot_count + place, (uint32)hessian.amount),
                             histogram + cell + TILE_COLUMNS);
    if (COUNTS_ROWS && sums.rows) atomicAdd(hot + 2 * hot_count + place, 1u);
  }

  __device__ __forceinline__ void flush(const uint32* hot_cells) const {
    __syncthreads();
    for (int place = threadIdx.x; place < hot_count; place += blockDim.x) {
      int32 sums[3] = {};
#pragma unroll
      for (int kind = 0; kind < SUM_KINDS; kind++) {
        sums[kind] = hot[kind * hot_count + place] - BIAS;
        hot[kind * hot_count + place] = BIAS;
      }
      if (sums[0] | sums[1] | sums[2]) add_global(hot_cells[place], {sums[0], sums[1], sums[2]});
    }
    __syncthreads();
  }
};

__device__ __forceinline__ void add_over_warp(int64* total, int64 amount) {
  amount = warp_inclusive_sum(amount);
  if (threadIdx.x % WARP_LANES == WARP_LANES - 1 && amount) atomic_add(total, amount);
}

// Every block takes an equal stretch of the level's line of work, as in build_histograms, and
// `row_lanes` threads share a row. `task_sums` gets the totals of each task's rows.
extern "C" __global__ void __launch_bounds__(ENTRY_THREADS, ENTRY_BLOCKS)
    sum_entries(const int64* __restrict__ row_starts, const uint32* __restrict__ keys,
                const ColumnPlace* __restrict__ places, const uint32* __restrict__ hot_cells,
                int32 hot_count, int32 row_lanes, const float* __restrict__ gradients,
                int64 row_stride, const double* __restrict__ weights,
                const TreeSettings* __restrict__ settings, const TreeState* __restrict__ trees,
                const uint32* __restrict__ listed_rows, const Task* __restrict__ tasks,
                const TaskTotals* __restrict__ task_totals, int64 least_work,
                int64 cells, int64* histograms, FixedSums* task_sums) {
  extern __shared__ uint32 hot[];
  const int64 share = max((task_totals->work + gridDim.x - 1) / gridDim.x, least_work);
  const int64 start = blockIdx.x * share, stop = min(start + share, task_totals->work);
  if (start >= stop) return;
  for (int cell = threadIdx.x; cell < SUM_KINDS * hot_count; cell += blockDim.x) hot[cell] = BIAS;

  const int lane = threadIdx.x % row_lanes;
  for (int index = task_at(start, 1, tasks, task_totals);
       index < task_totals->task_count && tasks[index].first_work < stop; index++) {
    const Task task = tasks[index];
    const int64 begin = max(start - task.first_work, 0ll),
                end = min(stop - task.first_work, (int64)task.row_count);
    if (begin >= end || trees[task.tree].non_finite) continue;
    const EntrySums sums = {histograms + task.slot * slot_cells(cells), cells, hot, hot_count};
    const double gradient_scale = power_of_two(trees[task.tree].gradient_shift);
    const double hessian_scale = power_of_two(trees[task.tree].hessian_shift);
    const int64 counted = COUNTS_ROWS && settings[task.tree].counts_rows;

    FixedSums total = {};
    for (int64 at = begin + threadIdx.x / row_lanes; at < end; at += blockDim.x / row_lanes) {
      const int64 row = listed_rows ? listed_rows[task.first_listed + at] : at;
      const double weight = weights ? weights[row] : 1.0;
      if (weight == 0) continue;
      const float2 pair = ((const float2*)gradients)[task.margin * row_stride + row];
      const double gradient = pair.x * weight * gradient_scale;
      const double hessian = pair.y * weight * hessian_scale;
      const FixedSums own = {__double2ll_rn(gradient), max(__double2ll_rn(hessian), 1ll), counted};
      const bool is_heavy = fabs(gradient) > HEAVY || hessian > HEAVY;
      if (lane == 0) total = total + own;
      const int64 row_end = row_starts[row + 1];
      for (int64 entry = row_starts[row] + lane; entry < row_end; entry += row_lanes) {
        const uint32 key = __ldcs(keys + entry), bin = key & KEY_BIN_MASK;
        const ColumnPlace place = places[key >> KEY_RANK_SHIFT];
        const int64 cell = (int64)place.first_cell + bin * BIN_CELLS;
        if (bin >= place.lowest && bin <= place.highest && !is_heavy) {
          sums.add_hot(place.first_hot + bin - place.lowest, cell, own);
        } else {
          sums.add_global(cell, own);
        }
      }
    }
    add_over_warp(&task_sums[index].gradient, total.gradient);
    add_over_warp(&task_sums[index].hessian, total.hessian);
    if (COUNTS_ROWS) add_over_warp(&task_sums[index].rows, total.rows);
    sums.flush(hot_cells);
  }
}

// Gives the bin of a column's absent entries what its bins lack of the node's total.
// A thread takes a column, so a warp reads a tile's cells in order. Grid: (columns, some tasks).
extern "C" __global__ void add_absent(const uint32* __restrict__ absent_keys, int32 column_count,
                                      const int64* __restrict__ tile_starts, int64 cells,
                                      const Task* __restrict__ tasks,
                                      const TaskTotals* __restrict__ task_totals,
                                      const FixedSums* __restrict__ task_sums, int64* histograms) {
  const int64 column = first_index();
  if (column >= column_count) return;
  const int64 first_cell = tile_starts[column / TILE_COLUMNS] + column % TILE_COLUMNS,
              end = tile_starts[column / TILE_COLUMNS + 1];
  const int64 absent = first_cell + (absent_keys[column] & KEY_BIN_MASK) * BIN_CELLS;
  for (int index = blockIdx.y; index < task_totals->task_count; index += gridDim.y) {
    int64* histogram = histograms + tasks[index].slot * slot_cells(cells);
    FixedSums rest = task_sums[index];
#pragma unroll 4
    for (int64 cell = first_cell; cell < end; cell += BIN_CELLS) {
      rest = rest - FixedSums{histogram[cell], histogram[cell + TILE_COLUMNS],
                              COUNTS_ROWS ? histogram[count_cell(cell, cells)] : 0};
    }
    histogram[absent] += rest.gradient;
    histogram[absent + TILE_COLUMNS] += rest.hessian;
    if (COUNTS_ROWS) histogram[count_cell(absent, cells)] += rest.rows;
  }
}

// Values move as bits, which keeps subnormals.
template <class Bits>
__device__ __forceinline__ void expand_row(const int32* features, const Bits* values, int64 begin,
                                           int64 end, const Bits* absent, int width, Bits* out) {
  const int lane = threadIdx.x % WARP_LANES;
  for (int feature = lane; feature < width; feature += WARP_LANES) out[feature] = absent[feature];
  __syncwarp();
  for (int64 entry = begin + lane; entry < end; entry += WARP_LANES)
    out[features[entry]] = values[entry];
}

// Writes CSR rows to `out` [rows, width]. A warp takes a row.
extern "C" __global__ void expand_entries(const int64* __restrict__ row_starts,
                                          const int32* __restrict__ features, const void* values,
                                          const void* absent, int64 row_count, int32 width,
                                          int32 value_bytes, void* out) {
  for (int64 row = first_index() / WARP_LANES; row < row_count; row += grid_stride() / WARP_LANES) {
    const int64 begin = row_starts[row], end = row_starts[row + 1];
    if (value_bytes == 4) {
      expand_row(features, (const uint32*)values, begin, end, (const uint32*)absent, width,
                 (uint32*)out + row * width);
    } else {
      expand_row(features, (const uint64*)values, begin, end, (const uint64*)absent, width,
                 (uint64*)out + row * width);
    }
  }
}
