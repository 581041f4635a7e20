// Moves rows down the trees, and lists the rows whose histograms are built.
// Twin: backends/cpu/partition.py.
//
// Rows stay in their order, each with a node id, so that every pass streams through memory.
// `node_of_row` and `margins` start at the page's first row, with `row_stride` between models.
#include "prefix.cuh"
#include "tree.cuh"

// Each row takes three dependent loads; several rows at once hide their latency.
constexpr int ROWS_IN_FLIGHT = 4;
constexpr int SCATTER_ROWS_PER_THREAD = 16;
constexpr int64 NOT_BUILT = -1;

struct Page {
  const uint8 *tiles, *columns;
  int64 row_count;

  __device__ __forceinline__ uint32 bin(uint32 column, int64 row) const {
    if (columns) return columns[column * row_count + row];
    return tiles[(column / TILE_COLUMNS * row_count + row) * TILE_COLUMNS + column % TILE_COLUMNS];
  }
};

// A thread's rows in flight. Those past the page's end wait in no node.
struct Walkers {
  int64 first_row;
  uint32 node[ROWS_IN_FLIGHT], resting[ROWS_IN_FLIGHT];
  bool present[ROWS_IN_FLIGHT];

  __device__ __forceinline__ Walkers(int64 first, int64 row_count, const NodeId* node_of_row) : first_row(first) {
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      present[turn] = row(turn) < row_count;
      const uint32 id = present[turn] && node_of_row ? node_of_row[row(turn)] : 0;
      node[turn] = id & ~RESTING_BIT;
      resting[turn] = id & RESTING_BIT;
    }
  }

  __device__ __forceinline__ int64 row(int turn) const { return first_row + turn * (int)blockDim.x; }

  // Takes each row that is not in a leaf one node down; returns a bit for each that moved.
  __device__ __forceinline__ uint32 step(const Page& page, const Route* routes, const GrowingNode* nodes) {
    uint32 left[ROWS_IN_FLIGHT], test[ROWS_IN_FLIGHT], bin[ROWS_IN_FLIGHT], moved = 0;
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      const uint2 route = *(const uint2*)&routes[node[turn]];
      left[turn] = present[turn] ? route.x : 0;
      test[turn] = route.y;
    }
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      bin[turn] = left[turn] ? page.bin(test[turn] >> COLUMN_SHIFT, row(turn)) : 0;
    }
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      if (!left[turn]) continue;
      bool goes_left = bin[turn] == MISSING_BIN ? test[turn] & MISSING_LEFT_BIT : bin[turn] <= (test[turn] & BIN_MASK);
      if (test[turn] & UNORDERED_BIT) {
        goes_left = nodes[node[turn]].split.left_bins[bin[turn] / 32] >> bin[turn] % 32 & 1;
      }
      node[turn] = left[turn] + !goes_left;
      moved |= 1 << turn;
    }
    return moved;
  }

  __device__ __forceinline__ void store(uint32 moved, NodeId* node_of_row) const {
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      if (moved >> turn & 1) node_of_row[row(turn)] = node[turn] | resting[turn];
    }
  }
};

__device__ __forceinline__ int64 first_walker() {
  return (int64)blockIdx.x * blockDim.x * ROWS_IN_FLIGHT + threadIdx.x;
}

// Moves rows one node down and counts those of each fresh node. Grid: (blocks, models).
extern "C" __global__ void route_rows(const uint8* __restrict__ tiles, const uint8* __restrict__ columns,
                                      int64 row_count, int64 row_stride,
                                      const TreeState* __restrict__ trees,
                                      const GrowingNode* __restrict__ nodes,
                                      const Route* __restrict__ routes, int64 node_capacity,
                                      int32 children, NodeId* __restrict__ node_of_row,
                                      uint32* fresh_rows) {
  extern __shared__ uint32 counts[];
  for (int child = threadIdx.x; child < children; child += blockDim.x) counts[child] = 0;
  __syncthreads();

  const int64 model = blockIdx.y;
  const Page page = {tiles, columns, row_count};
  const uint32 first_fresh = trees[model].first_fresh;
  node_of_row += model * row_stride;
  for (int64 first = first_walker(); first < row_count; first += ROWS_IN_FLIGHT * grid_stride()) {
    Walkers rows(first, row_count, node_of_row);
    rows.store(rows.step(page, routes + model * node_capacity, nodes + model * node_capacity), node_of_row);
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      if (rows.present[turn] && !rows.resting[turn] && rows.node[turn] >= first_fresh) {
        atomicAdd(&counts[rows.node[turn] - first_fresh], 1u);
      }
    }
  }

  __syncthreads();
  for (int child = threadIdx.x; child < children; child += blockDim.x) {
    if (counts[child]) atomicAdd(&fresh_rows[model * children + child], counts[child]);
  }
}

// Chooses the nodes to build, and gives each a slot, a run in the row list and a task.
// One block. `all_rows` is the page's row count when the roots hold every row, and otherwise -1.
extern "C" __global__ void plan_tasks(const TreeState* trees, int32 model_count, int64 node_capacity,
                                      int32 children, int32 built, int32 builds_by_rows, int64 all_rows,
                                      int64 flush_work, GrowingNode* nodes, uint32* fresh_rows,
                                      int64* cursors, Task* tasks, TaskTotals* totals) {
  // One prefix sum counts both tasks (above this bit) and rows (below it).
  constexpr int TASK_SHIFT = 40;
  constexpr int64 ROW_MASK = (1ll << TASK_SHIFT) - 1;
  const int family = children / built, slot_count = model_count * built;
  int64 running = 0;
  for (int first_slot = 0; first_slot < slot_count; first_slot += blockDim.x) {
    const int slot = first_slot + threadIdx.x, model = slot / built;
    int child = slot * family;
    int64 row_count = 0;
    if (slot < slot_count) {
      const int node = trees[model].first_fresh + slot % built * family;
      if (node < trees[model].node_count) {
        GrowingNode* fresh = nodes + model * node_capacity + node;
        int side = 0;
        if (family == 2) {
          side = builds_by_rows ? fresh_rows[child + 1] < fresh_rows[child] : fresh[1].hessian < fresh[0].hessian;
          fresh[1 - side].slot = slot_count + slot;
          fresh_rows[child + 1 - side] = 0;
          cursors[child + 1 - side] = NOT_BUILT;
        }
        fresh[side].slot = slot;
        child += side;
        row_count = all_rows >= 0 ? all_rows : fresh_rows[child];
        fresh_rows[child] = 0;
        cursors[child] = NOT_BUILT;
      }
    }
    const int64 before = block_exclusive_sum(row_count ? (1ll << TASK_SHIFT) + row_count : 0, running);
    if (row_count) {
      const int64 task = before >> TASK_SHIFT, first_listed = before & ROW_MASK;
      cursors[child] = first_listed;
      tasks[task] = {first_listed + task * flush_work, first_listed, (int32)row_count, model, slot, 0};
    }
  }
  if (threadIdx.x == 0) *totals = {(running & ROW_MASK) + (running >> TASK_SHIFT) * flush_work, running >> TASK_SHIFT};
}

// Lists the rows of the built nodes. Their order is arbitrary, which integer sums cannot notice.
// A block takes one run of rows, and reserves room with one global atomic per node.
extern "C" __global__ void scatter_rows(const NodeId* __restrict__ node_of_row, int64 row_count,
                                        int64 row_stride, const TreeState* __restrict__ trees,
                                        int32 children, int64* cursors, uint32* __restrict__ listed_rows) {
  extern __shared__ int64 places[];
  uint32* counts = (uint32*)(places + children);
  const int64 model = blockIdx.y;
  const int64 first_row = (int64)blockIdx.x * blockDim.x * SCATTER_ROWS_PER_THREAD + threadIdx.x;
  const uint32 first_fresh = trees[model].first_fresh, fresh_count = trees[model].node_count - first_fresh;
  cursors += model * children;

  // Resting rows and those of older nodes come out at fresh_count or above.
  uint32 child_of[SCATTER_ROWS_PER_THREAD], rank[SCATTER_ROWS_PER_THREAD];
#pragma unroll
  for (int turn = 0; turn < SCATTER_ROWS_PER_THREAD; turn++) {
    const int64 row = first_row + turn * (int)blockDim.x;
    child_of[turn] = (row < row_count ? node_of_row[model * row_stride + row] : RESTING_BIT) - first_fresh;
  }
  for (uint32 child = threadIdx.x; child < fresh_count; child += blockDim.x) {
    places[child] = cursors[child];  // other blocks are moving it, but never to or from NOT_BUILT
    counts[child] = 0;
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < SCATTER_ROWS_PER_THREAD; turn++) {
    if (child_of[turn] < fresh_count && places[child_of[turn]] != NOT_BUILT) {
      rank[turn] = atomicAdd(&counts[child_of[turn]], 1u);
    } else {
      child_of[turn] = fresh_count;
    }
  }
  __syncthreads();
  for (uint32 child = threadIdx.x; child < fresh_count; child += blockDim.x) {
    if (counts[child]) places[child] = atomicAdd((uint64*)&cursors[child], (uint64)counts[child]);
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < SCATTER_ROWS_PER_THREAD; turn++) {
    if (child_of[turn] < fresh_count) listed_rows[places[child_of[turn]] + rank[turn]] = first_row + turn * (int)blockDim.x;
  }
}

// Walks rows to their leaves, from `node_of_row` or, if that is null, from the root. Adds the
// leaves' values to `margins` or, if that is null, stores the leaves. Grid: (blocks, models).
extern "C" __global__ void descend_rows(const uint8* __restrict__ tiles, const uint8* __restrict__ columns,
                                        int64 row_count, int64 row_stride,
                                        const GrowingNode* __restrict__ nodes,
                                        const Route* __restrict__ routes, int64 node_capacity,
                                        NodeId* __restrict__ node_of_row, double* __restrict__ margins) {
  const int64 model = blockIdx.y;
  const Page page = {tiles, columns, row_count};
  routes += model * node_capacity;
  if (node_of_row) node_of_row += model * row_stride;
  if (margins) margins += model * row_stride;
  for (int64 first = first_walker(); first < row_count; first += ROWS_IN_FLIGHT * grid_stride()) {
    Walkers rows(first, row_count, node_of_row);
    double margin[ROWS_IN_FLIGHT];
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      margin[turn] = margins && rows.present[turn] ? margins[rows.row(turn)] : 0;
    }
    uint32 moved = 0;
    while (const uint32 stepped = rows.step(page, routes, nodes + model * node_capacity)) moved |= stepped;
    if (!margins) {
      rows.store(moved, node_of_row);
      continue;
    }
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; turn++) {
      if (rows.present[turn]) margins[rows.row(turn)] = margin[turn] + routes[rows.node[turn]].value;
    }
  }
}
