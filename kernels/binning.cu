// From raw values to bins. Twin: backends/cpu/binning.py.
#include "features.cuh"

#ifndef VALUE_BYTES
#define VALUE_BYTES 4
#endif

#if VALUE_BYTES == 4
typedef float Value;
typedef uint32 Key;
#else
typedef double Value;
typedef uint64 Key;
#endif

constexpr Key MISSING_KEY = ~(Key)0;
constexpr int BLOCK_WARPS = 8;
constexpr int THREAD_ROWS = 8;  // a whole memory sector of a column-major table
constexpr int BLOCK_ROWS = BLOCK_WARPS * THREAD_ROWS;

struct Column {
  Key watch_start, watch_stop;
  int32 feature, bin_count;
};

struct MissedValue {
  double value;
  int32 column;
};

__device__ __noinline__ void note_missed_value(Key key, int column, int64 capacity, uint64* count,
                                               MissedValue* missed_values) {
  const uint64 slot = atomicAdd(count, 1ull);
  if (slot >= capacity) return;
  missed_values[slot].value = key_value(key);
  missed_values[slot].column = column;
}

// A block bins one tile (blockIdx.y) of some rows; a lane is a column. `all_edges` is
// [tiles, 256, 32]: the keys of each bin's lower edge, so that a lane always reads its own bank.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS* WARP_LANES)
    bin_rows(const void* __restrict__ values, int64 row_stride, int64 feature_stride,
             int64 row_count, const Column* __restrict__ all_columns, int column_count,
             const void* __restrict__ all_edges, int64 first_row, int64 page_rows,
             uint8* __restrict__ tiles, uint8* __restrict__ column_copy,
             const double* chunk_weights, int64 missed_value_capacity, uint64* missed_value_count,
             MissedValue* missed_values) {
  const int lane = threadIdx.x % WARP_LANES, warp = threadIdx.x / WARP_LANES;
  const int first_column = blockIdx.y * TILE_COLUMNS;
  const int tile_width = min(TILE_COLUMNS, column_count - first_column);
  const bool has_column = lane < tile_width;
  const Column column = all_columns[first_column + (has_column ? lane : 0)];
  // The tile's first column has the most bins.
  const int search_width = 1 << 32 - __clz(all_columns[first_column].bin_count - 2);

  const Key* edges = (const Key*)all_edges + (int64)first_column * COLUMN_BINS;
#if VALUE_BYTES == 4  // wider keys would fill a Turing block's shared memory, and are left to L1
  __shared__ Key shared_edges[COLUMN_BINS * TILE_COLUMNS];
  for (int at = threadIdx.x; at < search_width * TILE_COLUMNS; at += blockDim.x) {
    shared_edges[at] = edges[at];
  }
  __syncthreads();
  edges = shared_edges;
#endif
  // Rows of an odd number of words put the columns in different banks.
  __shared__ uint8 transposed[TILE_COLUMNS][BLOCK_ROWS + 4];
  const Value* own_values = (const Value*)values + column.feature * feature_stride;
  const int row_bytes = row_bytes_in_tile(column_count);
  tiles += (blockIdx.y * page_rows + first_row) * row_bytes + lane;

  for (int64 block_row = (int64)blockIdx.x * BLOCK_ROWS; block_row < row_count;
       block_row += (int64)gridDim.x * BLOCK_ROWS) {
    const int64 row = block_row + warp * THREAD_ROWS;
    const int rows_here = (int)min((int64)THREAD_ROWS, row_count - row);
    Key keys[THREAD_ROWS];
    int found[THREAD_ROWS];  // index in `edges` of the last edge reached
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++) {
      // Clamping the row in place of a branch lets all the loads be in flight at once.
      keys[i] = order_key(own_values[min(row + i, row_count - 1) * row_stride]);
      found[i] = lane;
    }
    for (int step = search_width / 2 * TILE_COLUMNS; step >= TILE_COLUMNS; step /= 2) {
#pragma unroll
      for (int i = 0; i < THREAD_ROWS; i++) {
        if (keys[i] >= edges[found[i] + step]) found[i] += step;
      }
    }
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++) {
      if (i >= rows_here) break;
      const Key key = keys[i];
      const uint8 bin = has_column && key != MISSING_KEY ? found[i] / TILE_COLUMNS + 1 : MISSING_BIN;
      if (lane < row_bytes) tiles[(row + i) * row_bytes] = bin;
      transposed[lane][warp * THREAD_ROWS + i] = bin;
      if (key >= column.watch_start && key < column.watch_stop && has_column &&
          key != edges[found[i]] && (!chunk_weights || chunk_weights[row + i] > 0)) {
        note_missed_value(key, first_column + lane, missed_value_capacity, missed_value_count,
                          missed_values);
      }
    }
    if (!column_copy) continue;
    __syncthreads();
    const int block_rows = (int)min((int64)BLOCK_ROWS, row_count - block_row);
    for (int other = warp; other < tile_width; other += BLOCK_WARPS) {
      uint8* out = column_copy + (first_column + other) * page_rows + first_row + block_row;
      for (int at = lane; at < block_rows; at += WARP_LANES) out[at] = transposed[other][at];
    }
    __syncthreads();
  }
}
