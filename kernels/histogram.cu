// Sums fixed-point gradients into per-node histograms. Twin: backends/cpu/histogram.py.
//
// Only 32-bit adds are native in shared memory, so a block sums one tile of one node there and
// sends whatever does not fit to the 64-bit histogram in global memory. The sums are exact.
// A tile's sums fill shared memory, so rows are counted in a pass of their own, with COUNTING.
#include "shared_sums.cuh"
#include "tree.cuh"

#ifndef BLOCK_THREADS
#define BLOCK_THREADS 768
#endif
#ifndef BLOCKS_PER_MULTIPROCESSOR
#define BLOCKS_PER_MULTIPROCESSOR 1
#endif
#ifndef WEIGHTED
#define WEIGHTED true
#endif
#ifndef COUNTING
#define COUNTING false
#endif
#ifndef TILE_WIDTH
#define TILE_WIDTH TILE_COLUMNS  // the bytes of a row: 8 or 16 in a narrow table
#endif

// Two lanes share a row's 32 bytes. A narrow row takes one lane, and its cells have several copies
// side by side, so that the banks are still all in use.
constexpr int LANE_COLUMNS = TILE_WIDTH < 16 ? TILE_WIDTH : 16;
constexpr int ROW_LANES = TILE_WIDTH / LANE_COLUMNS;
constexpr int LANE_GROUPS = TILE_COLUMNS / LANE_COLUMNS;
constexpr uint32 COPY_BITS = TILE_COLUMNS - TILE_WIDTH;  // of a shared cell's index
constexpr int WORD_COLUMNS = 4;

// Reorders a lane's bins so that byte j is that of column j ^ twist.
__device__ __forceinline__ uint4 twist_bins(uint4 bins, uint32 twist) {
  if (twist & 8) bins = make_uint4(bins.z, bins.w, bins.x, bins.y);
  if (twist & 4) bins = make_uint4(bins.y, bins.x, bins.w, bins.z);
  const uint32 order = 0x3210 ^ (twist & 3) * 0x1111;
  return make_uint4(__byte_perm(bins.x, 0, order), __byte_perm(bins.y, 0, order),
                    __byte_perm(bins.z, 0, order), __byte_perm(bins.w, 0, order));
}

// At each step the 32 lanes of a warp are at 32 different columns, and a column is a bank.
__device__ __forceinline__ void add_row(uint32* cells, int64* totals, uint4 bins, Addend gradient,
                                        Addend hessian) {
  const uint32 twist = threadIdx.x / LANE_GROUPS % LANE_COLUMNS;
  const uint32 first_offset = (threadIdx.x % LANE_GROUPS * LANE_COLUMNS + twist) * sizeof(uint32);
  bins = twist_bins(bins, twist);
  const uint32 words[4] = {bins.x, bins.y, bins.z, bins.w};
#pragma unroll
  for (int word = 0; word < LANE_COLUMNS / WORD_COLUMNS; word++) {
    uint32 offset[WORD_COLUMNS], gradient_before[WORD_COLUMNS], hessian_before[WORD_COLUMNS];
    uint32 gradient_clearance = ~0u, hessian_clearance = ~0u;
#pragma unroll
    for (int byte = 0; byte < WORD_COLUMNS; byte++) {
      // A bin's cells take 256 bytes, so one permute puts the bin above the column's offset.
      const uint32 column_offset = first_offset ^ (word * WORD_COLUMNS + byte) * sizeof(uint32);
      offset[byte] = __byte_perm(words[word], column_offset, 0x5504 | byte << 4);
      uint32* cell = (uint32*)((char*)cells + offset[byte]);
      gradient_before[byte] = atomicAdd(cell, (uint32)gradient.amount);
      hessian_before[byte] = atomicAdd(cell + TILE_COLUMNS, (uint32)hessian.amount);
      gradient_clearance = min(gradient_clearance, gradient.clearance(gradient_before[byte]));
      hessian_clearance = min(hessian_clearance, hessian.clearance(hessian_before[byte]));
    }
    if (__builtin_expect(gradient.wraps(gradient_clearance) || hessian.wraps(hessian_clearance),
                         0)) {
#pragma unroll
      for (int byte = 0; byte < WORD_COLUMNS; byte++) {
        const uint32 cell = offset[byte] / sizeof(uint32) & ~COPY_BITS;
        gradient.carry_if_wrapped(gradient_before[byte], totals + cell);
        hessian.carry_if_wrapped(hessian_before[byte], totals + cell + TILE_COLUMNS);
      }
    }
  }
}

// As add_row, for cells that are [bin][column]. A worker's rows are too few to wrap a count.
__device__ __forceinline__ void count_row(uint32* cells, uint4 bins) {
  const uint32 twist = threadIdx.x / LANE_GROUPS % LANE_COLUMNS;
  bins = twist_bins(bins, twist);
  const uint32 words[4] = {bins.x, bins.y, bins.z, bins.w};
  cells += threadIdx.x % LANE_GROUPS * LANE_COLUMNS;
#pragma unroll
  for (int place = 0; place < LANE_COLUMNS; place++) {
    const uint32 bin = words[place / WORD_COLUMNS] >> place % WORD_COLUMNS * 8 & 0xff;
    atomicAdd(cells + bin * TILE_COLUMNS + (place ^ twist), 1u);
  }
}

// A row too large for a shared cell goes straight to global memory.
__device__ __forceinline__ void add_heavy_row(int64* totals, uint4 bins, FixedSums sums) {
  uint64 low = (uint64)bins.y << 32 | bins.x, high = (uint64)bins.w << 32 | bins.z;
  totals += threadIdx.x % ROW_LANES * LANE_COLUMNS;
#pragma unroll 1
  for (int column = 0; column < LANE_COLUMNS; column++) {
    int64* cell = totals + (low & 0xff) * BIN_CELLS + column;
    atomic_add(cell, sums.gradient);
    atomic_add(cell + TILE_COLUMNS, sums.hessian);
    low = low >> 8 | high << 56;
    high >>= 8;
  }
}

__device__ __forceinline__ uint4 load_bins(const uint8* bins) {
  if (LANE_COLUMNS == sizeof(uint4)) return *(const uint4*)bins;
  const uint2 half = *(const uint2*)bins;
  return make_uint4(half.x, half.y, 0, 0);
}

struct RowData {
  uint4 bins;
  float2 gradients;
  double weight;
};

__device__ __forceinline__ double weighted(double value, const RowData& row) {
  return WEIGHTED ? value * row.weight : value;
}

// One tile of the rows of one node.
struct RowSource {
  const uint32* listed_rows;  // null: every row of the page, in order
  const uint8* bins;          // at this lane's part of row 0
  const float2* gradients;
  const double* weights;
  uint32 end;

  // Positions past the end repeat the last row, so that loading ahead needs no branch.
  __device__ __forceinline__ uint32 row_at(uint32 position) const {
    position = min(position, end - 1);
    return listed_rows ? listed_rows[position] : position;
  }

  __device__ __forceinline__ RowData load(uint32 row) const {
    return {load_bins(bins + (uint64)row * TILE_WIDTH), gradients[row],
            WEIGHTED ? weights[row] : 1.0};
  }
};

__device__ __forceinline__ void add_rows(uint32* cells, int64* totals, const RowSource& source,
                                         uint32 begin, const TreeState& tree) {
  const double gradient_scale = power_of_two(tree.gradient_shift);
  const double hessian_scale = power_of_two(tree.hessian_shift);
  const uint32 stride = BLOCK_THREADS / ROW_LANES;
  uint32 position = begin + threadIdx.x / ROW_LANES;
  // The row's number is loaded two turns ahead, and its data one.
  RowData next = source.load(source.row_at(position));
  uint32 row_after = source.row_at(position + stride);
  for (; position < source.end; position += stride) {
    const RowData row = next;
    next = source.load(row_after);
    row_after = source.row_at(position + 2 * stride);
    if (row.weight == 0) continue;
    if (COUNTING) {
      count_row(cells, row.bins);
      continue;
    }
    const double gradient = weighted(row.gradients.x, row) * gradient_scale;
    const double hessian = weighted(row.gradients.y, row) * hessian_scale;
    if (__builtin_expect(fabs(gradient) > HEAVY || hessian > HEAVY, 0)) {
      add_heavy_row(totals, row.bins,
                    {__double2ll_rn(gradient), max(__double2ll_rn(hessian), 1ll), 0});
    } else {
      add_row(cells, totals, row.bins, {__double2int_rn(gradient)},
              {max(__double2int_rn(hessian), 1)});
    }
  }
}

// The cells of this pass in a tile.
__device__ __forceinline__ int tile_cells(const int64* tile_starts, int64 tile) {
  return (tile_starts[tile + 1] - tile_starts[tile]) >> COUNTING;
}

__device__ __forceinline__ void flush(uint32* cells, int64* totals, int cell_count) {
  __syncthreads();
  for (int cell = threadIdx.x; cell < cell_count; cell += BLOCK_THREADS) {
    if (cell & COPY_BITS) continue;
    int64 sum = 0;
#pragma unroll
    for (int copy = 0; copy < TILE_COLUMNS; copy += TILE_WIDTH) {
      const int32 part = cells[cell + copy] - BIAS;
      if (part) cells[cell + copy] = BIAS;
      sum += part;
    }
    if (sum) atomic_add(totals + cell, sum);
  }
  __syncthreads();
}

// The level's work lies on one line, task by task and tile by tile, where each tile of a task
// takes its rows plus `flush_work`. Every block takes an equal stretch of that line.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_MULTIPROCESSOR)
    build_histograms(const uint8* __restrict__ tiles, int64 row_count, int32 tile_count,
                     const int64* __restrict__ tile_starts, const float* __restrict__ gradients,
                     int64 row_stride, const double* __restrict__ weights,
                     const TreeSettings* __restrict__ settings, const TreeState* __restrict__ trees,
                     const uint32* __restrict__ listed_rows,
                     const Task* __restrict__ tasks, const TaskTotals* __restrict__ task_totals,
                     int64 flush_work, int64 least_work, int64* histograms) {
  extern __shared__ uint32 cells[];
  const int64 work = task_totals->work * tile_count;
  const int64 share = max((work + gridDim.x - 1) / gridDim.x, least_work);
  int64 done = blockIdx.x * share;
  const int64 stop = min(done + share, work);
  if (done >= stop) return;

  // The first tile is the tallest.
  for (int cell = threadIdx.x; cell < tile_cells(tile_starts, 0); cell += BLOCK_THREADS)
    cells[cell] = BIAS;
  int task_index = task_at(done, tile_count, tasks, task_totals);

  while (done < stop) {
    const Task task = tasks[task_index];
    const int64 tile_work = task.row_count + flush_work,
                into_task = done - task.first_work * tile_count;
    const int64 tile = into_task / tile_work, begin = into_task - tile * tile_work;
    const int64 end = min(begin + stop - done, tile_work);
    done += end - begin;
    task_index += tile == tile_count - 1;
    if (begin >= task.row_count || trees[task.tree].non_finite) continue;
    if (COUNTING && !settings[task.tree].counts_rows) continue;

    const int64 sum_cells = tile_starts[tile_count];
    int64* totals = histograms + task.slot * slot_cells(sum_cells) +
                    (COUNTING ? count_cell(tile_starts[tile], sum_cells) : tile_starts[tile]);
    const int64 first_bin = tile * row_count * TILE_WIDTH + threadIdx.x % ROW_LANES * LANE_COLUMNS;
    const RowSource source = {listed_rows ? listed_rows + task.first_listed : nullptr,
                              tiles + first_bin,
                              (const float2*)gradients + task.margin * row_stride, weights,
                              (uint32)min(end, (int64)task.row_count)};
    add_rows(cells, totals, source, begin, trees[task.tree]);
    flush(cells, totals, tile_cells(tile_starts, tile));
  }
}
