// Moves rows down the trees, and lists the rows whose histograms are built.
// Twin: backends/cpu/partition.py.
//
// Rows stay in their order, each with a node id, so that every pass streams through memory.
// `node_of_row` and `margins` start at the page's first row, with `row_stride` between trees.
// A page has fewer than 2^31 rows.
#include "entries.cuh"
#include "prefix.cuh"
#include "tree.cuh"

#ifndef PAGE_WIDTH
#define PAGE_WIDTH TILE_COLUMNS  // a tile's width; 1 for the column copy; 0 for sparse keys
#endif
#ifndef ANY_UNORDERED
#define ANY_UNORDERED true
#endif
// Each row takes three dependent loads; several rows at once hide their latency.
#ifndef ROWS_IN_FLIGHT
#define ROWS_IN_FLIGHT 4
#endif
constexpr int ROW_THREADS = 256;
constexpr int BLOCK_ROWS = ROW_THREADS * ROWS_IN_FLIGHT;
constexpr int SCATTER_ROWS_PER_THREAD = 16;
constexpr int64 NOT_BUILT = -1;

// One tree, and the bins of one page.
struct Walk {
  const void* bins;
  const int64* row_starts;  // this and the next are a sparse table's
  const uint32* absent_keys;
  uint32 row_count;
  const Route* routes;
  const GrowingNode* nodes;

  // Of row `first + further`.
  __device__ __forceinline__ uint32 bin_at(uint32 first, int further, uint32 column) const {
#if PAGE_WIDTH
    const uint32 in_tile = column % PAGE_WIDTH;
    const uint8* first_bins = (const uint8*)bins + (uint64)first * PAGE_WIDTH;
    return (first_bins + (uint64)(column - in_tile) * row_count + in_tile)[further * PAGE_WIDTH];
#else
    return Entries{row_starts, (const uint32*)bins, absent_keys}.bin(first + further, column);
#endif
  }

  // Takes rows `first`, `first + ROW_THREADS`... one node down. Returns whether any was not in a
  // leaf.
  template <int ROWS>
  __device__ __forceinline__ bool step(uint32 first, uint32 (&ids)[ROWS]) const {
    uint2 route[ROWS];
    uint32 bin[ROWS], any_left = 0;
#pragma unroll
    for (int turn = 0; turn < ROWS; turn++)
      route[turn] = *(const uint2*)&routes[ids[turn] & ~UNSAMPLED_BIT];
#pragma unroll
    for (int turn = 0; turn < ROWS; turn++) {
      const uint32 column = route[turn].y >> COLUMN_SHIFT;
      bin[turn] = route[turn].x ? bin_at(first, turn * ROW_THREADS, column) : 0;
    }
#pragma unroll
    for (int turn = 0; turn < ROWS; turn++) {
      const uint32 left = route[turn].x, test = route[turn].y;
      bool goes_left =
          bin[turn] == MISSING_BIN ? test & MISSING_LEFT_BIT : bin[turn] <= (test & BIN_MASK);
      if (ANY_UNORDERED && (test & UNORDERED_BIT)) {
        goes_left =
            nodes[ids[turn] & ~UNSAMPLED_BIT].split.left_bins[bin[turn] / 32] >> bin[turn] % 32 & 1;
      }
      ids[turn] = left ? (ids[turn] & UNSAMPLED_BIT) + left + !goes_left : ids[turn];
      any_left |= left;
    }
    return any_left;
  }
};

// Calls `visit.rows<N>(first)` over the page. Whole blocks of rows need no check against its end.
template <class Visitor>
__device__ __forceinline__ void visit_page(uint32 row_count, const Visitor& visit) {
  uint32 first = blockIdx.x * BLOCK_ROWS + threadIdx.x;
#pragma unroll 1
  for (; first + (BLOCK_ROWS - ROW_THREADS) < row_count; first += gridDim.x * BLOCK_ROWS) {
    visit.template rows<ROWS_IN_FLIGHT>(first);
  }
#pragma unroll 1
  for (; first < row_count; first += ROW_THREADS) visit.template rows<1>(first);
}

struct Router {
  Walk walk;
  NodeId* node_of_row;
  uint32 first_frontier, frontier_count, *counts;

  template <int ROWS>
  __device__ __forceinline__ void rows(uint32 first) const {
    NodeId* own = node_of_row + first;
    uint32 ids[ROWS];
#pragma unroll
    for (int turn = 0; turn < ROWS; turn++) ids[turn] = own[turn * ROW_THREADS];
    walk.step(first, ids);
#pragma unroll
    for (int turn = 0; turn < ROWS; turn++) {
      own[turn * ROW_THREADS] = ids[turn];
      // Unsampled rows and those of older nodes come out past the last child.
      if (ids[turn] - first_frontier < frontier_count)
        atomicAdd(&counts[ids[turn] - first_frontier], 1u);
    }
  }
};

// Moves rows one node down and counts those of each frontier node. Grid: (blocks, trees).
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
    route_rows(const TreeSettings* __restrict__ settings, const TreeState* __restrict__ trees,
               const GrowingNode* __restrict__ nodes, const Route* __restrict__ routes,
               int64 node_capacity, const void* __restrict__ bins,
               const int64* __restrict__ row_starts, const uint32* __restrict__ absent_keys,
               uint32 row_count, int64 row_stride, NodeId* __restrict__ node_of_row,
               int32 children, uint32* frontier_rows) {
  extern __shared__ uint32 counts[];
  for (int child = threadIdx.x; child < children; child += ROW_THREADS) counts[child] = 0;
  __syncthreads();

  const int64 tree = blockIdx.y;
  const Walk walk = {bins, row_starts, absent_keys, row_count, routes + tree * node_capacity,
                     nodes + tree * node_capacity};
  const uint32 first_frontier = trees[tree].first_frontier,
               frontier_count = trees[tree].node_count - first_frontier;
  visit_page(row_count, Router{walk, node_of_row + tree * row_stride, first_frontier,
                               frontier_count, counts});

  __syncthreads();
  for (int child = threadIdx.x; child < children; child += ROW_THREADS) {
    if (counts[child]) atomicAdd(&frontier_rows[tree * children + child], counts[child]);
  }
}

// Chooses the nodes to build, and gives each a slot, a run in the row list and a task.
// One block. `all_rows` is the page's row count when the roots hold every row, and otherwise -1.
extern "C" __global__ void plan_tasks(const TreeSettings* __restrict__ settings, TreeState* trees,
                                      GrowingNode* nodes, Route* routes, int64 node_capacity,
                                      int32 tree_count, int32 children, int32 built,
                                      int32 builds_by_rows, int64 all_rows, int64 flush_work,
                                      uint32* frontier_rows, int64* cursors, Task* tasks,
                                      TaskTotals* totals) {
  // One prefix sum counts both tasks (above this bit) and rows (below it).
  constexpr int TASK_SHIFT = 40;
  constexpr int64 ROW_MASK = (1ll << TASK_SHIFT) - 1;
  const int family = children / built, slot_count = tree_count * built;
  int64 running = 0;
  for (int first_slot = 0; first_slot < slot_count; first_slot += blockDim.x) {
    const int slot = first_slot + threadIdx.x, tree = slot / built;
    int child = slot * family;
    int64 row_count = 0;
    if (slot < slot_count) {
      const int node = trees[tree].first_frontier + slot % built * family;
      if (node < trees[tree].node_count) {
        GrowingNode* frontier = nodes + tree * node_capacity + node;
        int side = 0;
        if (family == 2) {
          side = builds_by_rows ? frontier_rows[child + 1] < frontier_rows[child]
                                : frontier[1].hessian < frontier[0].hessian;
          frontier[1 - side].slot = slot_count + slot;
          frontier_rows[child + 1 - side] = 0;
          cursors[child + 1 - side] = NOT_BUILT;
        }
        frontier[side].slot = slot;
        child += side;
        row_count = all_rows >= 0 ? all_rows : frontier_rows[child];
        frontier_rows[child] = 0;
        cursors[child] = NOT_BUILT;
      }
    }
    const int64 before =
        block_exclusive_sum(row_count ? (1ll << TASK_SHIFT) + row_count : 0, running);
    if (row_count) {
      const int64 task = before >> TASK_SHIFT, first_listed = before & ROW_MASK;
      cursors[child] = first_listed;
      tasks[task] = {first_listed + task * flush_work, first_listed, (int32)row_count, tree, slot,
                     settings[tree].margin};
    }
  }
  if (threadIdx.x == 0)
    *totals = {(running & ROW_MASK) + (running >> TASK_SHIFT) * flush_work, running >> TASK_SHIFT};
}

// Lists the rows of the built nodes. Their order is arbitrary, which integer sums cannot notice.
// A block takes one run of rows, and reserves room with one global atomic per node.
extern "C" __global__ void scatter_rows(const NodeId* __restrict__ node_of_row, uint32 row_count,
                                        int64 row_stride, const TreeState* __restrict__ trees,
                                        int32 children, int64* cursors,
                                        uint32* __restrict__ listed_rows) {
  extern __shared__ int64 places[];
  uint32* counts = (uint32*)(places + children);
  const int64 tree = blockIdx.y;
  const uint32 first_row = blockIdx.x * ROW_THREADS * SCATTER_ROWS_PER_THREAD + threadIdx.x;
  const uint32 first_frontier = trees[tree].first_frontier,
               frontier_count = trees[tree].node_count - first_frontier;
  cursors += tree * children;

  // Unsampled rows and those of older nodes come out at frontier_count or above.
  uint32 child_of[SCATTER_ROWS_PER_THREAD], rank[SCATTER_ROWS_PER_THREAD];
#pragma unroll
  for (int turn = 0; turn < SCATTER_ROWS_PER_THREAD; turn++) {
    const uint32 row = first_row + turn * ROW_THREADS;
    child_of[turn] =
        (row < row_count ? node_of_row[tree * row_stride + row] : UNSAMPLED_BIT) - first_frontier;
  }
  for (uint32 child = threadIdx.x; child < frontier_count; child += blockDim.x) {
    places[child] = cursors[child];  // other blocks are moving it, but never to or from NOT_BUILT
    counts[child] = 0;
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < SCATTER_ROWS_PER_THREAD; turn++) {
    if (child_of[turn] < frontier_count && places[child_of[turn]] != NOT_BUILT) {
      rank[turn] = atomicAdd(&counts[child_of[turn]], 1u);
    } else {
      child_of[turn] = frontier_count;
    }
  }
  __syncthreads();
  for (uint32 child = threadIdx.x; child < frontier_count; child += blockDim.x) {
    if (counts[child]) places[child] = atomicAdd((uint64*)&cursors[child], (uint64)counts[child]);
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < SCATTER_ROWS_PER_THREAD; turn++) {
    if (child_of[turn] < frontier_count)
      listed_rows[places[child_of[turn]] + rank[turn]] = first_row + turn * ROW_THREADS;
  }
}

struct Descender {
  Walk walk;
  NodeId* node_of_row;
  double* margins;

  template <int ROWS>
  __device__ __forceinline__ void rows(uint32 first) const {
    uint32 ids[ROWS];
    double margin[ROWS];
#pragma unroll
    for (int turn = 0; turn < ROWS; turn++) {
      ids[turn] = node_of_row ? (node_of_row + first)[turn * ROW_THREADS] : 0;
      margin[turn] = margins ? (margins + first)[turn * ROW_THREADS] : 0;
    }
#pragma unroll 1
    while (walk.step(first, ids)) {
    }
#pragma unroll
    for (int turn = 0; turn < ROWS; turn++) {
      if (margins) {
        (margins + first)[turn * ROW_THREADS] =
            margin[turn] + walk.routes[ids[turn] & ~UNSAMPLED_BIT].value;
      } else {
        (node_of_row + first)[turn * ROW_THREADS] = ids[turn];
      }
    }
  }
};

// Walks rows to their leaves, from `node_of_row` or, if that is null, from the root. Adds the
// leaves' values to `margins` or, if that is null, stores the leaves. Grid: (blocks, trees).
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
    descend_rows(const TreeSettings* __restrict__ settings, const TreeState* __restrict__ trees,
                 const GrowingNode* __restrict__ nodes, const Route* __restrict__ routes,
                 int64 node_capacity, const void* __restrict__ bins,
                 const int64* __restrict__ row_starts, const uint32* __restrict__ absent_keys,
                 uint32 row_count, int64 row_stride, NodeId* __restrict__ node_of_row,
                 double* __restrict__ margins) {
  const int64 tree = blockIdx.y;
  const Walk walk = {bins, row_starts, absent_keys, row_count, routes + tree * node_capacity,
                     nodes + tree * node_capacity};
  if (node_of_row) node_of_row += tree * row_stride;
  if (margins) margins += settings[tree].margin * row_stride;
  visit_page(row_count, Descender{walk, node_of_row, margins});
}
