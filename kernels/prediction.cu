// Walks rows down finished trees. Twin: backends/cpu/prediction.py.
//
// A block stages blockDim.x rows in shared memory, a lane per row, so that a warp reads any mix of
// features without a bank conflict. Its blockDim.y teams share those rows and divide the trees,
// which keeps the block full when rows are few or wide. Values are compared as integer keys,
// because float32 arithmetic flushes subnormals.
#include "common.cuh"
#include "features.cuh"

#ifndef FLOAT64
#define FLOAT64 0  // the type of the features
#endif
#ifndef COMPACT
#define COMPACT 1  // 8-byte nodes: float32 features, no category tables, 16-bit fields
#endif
#ifndef STAGED
#define STAGED 1  // 0 when 32 rows do not fit in shared memory
#endif

#if FLOAT64
typedef double Feature;
typedef uint64 Key;
#else
typedef float Feature;
typedef uint32 Key;
#endif

constexpr Key MISSING_KEY = ~(Key)0;
constexpr int TREES_AT_ONCE = 4;  // independent walks hide each other's latency
constexpr int READS_AT_ONCE = 8;  // and so do the reads that stage a row
// One such block per multiprocessor leaves registers for the walks to overlap.
constexpr int MAX_BLOCK_THREADS = 1024;

// A row goes right when key + missing_left > limit: adding 1 wraps MISSING_KEY round to the left.
// `jump` leads to the left child. On a leaf it is 0, like `test`, and no key passes the limit.
// `test` is slot << 2 | uses a category table << 1 | missing_left.
#if COMPACT
struct __align__(8) Node {
  uint32 limit;
  uint32 jump_and_test;  // one word, since 16-bit fields cost extra instructions
  __device__ __forceinline__ uint32 test() const { return jump_and_test & 0xffff; }
  __device__ __forceinline__ uint32 jump() const { return jump_and_test >> 16; }
};
#else
struct __align__(16) Node {
  uint64 limit;  // with a category table, its index is in the upper half
  uint64 jump_and_test;
  __device__ __forceinline__ uint32 test() const { return (uint32)jump_and_test; }
  __device__ __forceinline__ uint32 jump() const { return jump_and_test >> 32; }
};
#endif

// The rows of one block. A slot is a feature that the forest uses.
struct Rows {
  const Feature* features;
  int64 count, row_stride, feature_stride;
  const int32* slot_features;
  Key* staged;  // [slots, blockDim.x]

  __device__ __forceinline__ int64 index(int row) const {
    return (int64)blockIdx.x * blockDim.x + row;
  }

  // Lanes past the end repeat the last row, so that every thread reaches every barrier.
  __device__ __forceinline__ Key read(int row, int slot) const {
    const int64 source = index(row) < count ? index(row) : count - 1;
    return order_key(features[source * row_stride + slot_features[slot] * feature_stride]);
  }

  // For row-major input a warp copies 8 rows by 4 slots, a compromise between the sectors that it
  // reads and the banks that it writes. Column-major input suits both as it is.
  __device__ __forceinline__ void stage(int slot_count) const {
#if STAGED
    const int together = row_stride > feature_stride ? 4 : 1;
    const int slot_stride = max(together, (int)blockDim.y);
    for (int lane = threadIdx.y * blockDim.x + threadIdx.x; lane < blockDim.x * slot_stride;
         lane += blockDim.x * blockDim.y) {
      const int row = lane / together % blockDim.x;
      const int first_slot = lane / together / blockDim.x * together + lane % together;
      for (int first = first_slot; first < slot_count; first += READS_AT_ONCE * slot_stride) {
        Key keys[READS_AT_ONCE];
#pragma unroll
        for (int step = 0; step < READS_AT_ONCE; step++) {
          keys[step] = read(row, min(first + step * slot_stride, slot_count - 1));
        }
#pragma unroll
        for (int step = 0; step < READS_AT_ONCE; step++) {
          const int slot = first + step * slot_stride;
          if (slot < slot_count) staged[slot * blockDim.x + row] = keys[step];
        }
      }
    }
    __syncthreads();
#endif
  }

  __device__ __forceinline__ Key own_key(uint32 slot) const {
    if (!STAGED) return read(threadIdx.x, slot);
    // Addressed in bytes, so that the shift that gave `slot` folds into a mask.
    const uint32 offset = slot * (uint32)sizeof(Key) * blockDim.x;
    return *(const Key*)((const char*)(staged + threadIdx.x) + offset);
  }
};

struct Trees {
  const Node* nodes;
  const int64* table_starts;
  const uint8* table_entries;
  int depth;

  // The table's entry for the category that `key` stands for, as a key.
  __device__ __forceinline__ Key look_up_category(int table, Key key) const {
    const int64 start = table_starts[table];
    const double code = key_value(key);
    if (!(code >= 0 && code < table_starts[table + 1] - start)) return MISSING_KEY;
    const uint8 entry = table_entries[start + (int)code];
    return entry ? entry : MISSING_KEY;
  }

  __device__ __forceinline__ bool goes_right(const Node node, const Rows& rows) const {
    Key key = rows.own_key(node.test() >> 2);
    Key limit = node.limit;
#if !COMPACT
    if (node.test() & 2) {
      key = look_up_category(node.limit >> 32, key);
      limit = (uint32)node.limit;
    }
#endif
    return key + (node.test() & 1) > limit;
  }

  // Moves each of `places` from a root to this thread's leaf.
  __device__ __forceinline__ void walk(const Rows& rows, uint32 (&places)[TREES_AT_ONCE]) const {
    for (int level = 0; level < depth; level++) {
      Node here[TREES_AT_ONCE], any{};
#pragma unroll
      for (int tree = 0; tree < TREES_AT_ONCE; tree++) here[tree] = nodes[places[tree]];
#pragma unroll
      for (int tree = 0; tree < TREES_AT_ONCE; tree++) {
        any.jump_and_test |= here[tree].jump_and_test;
        places[tree] += here[tree].jump() + goes_right(here[tree], rows);
      }
      if (!any.jump_and_test) break;
    }
  }
};

// Shared memory: the staged keys, then blockDim.y * TREES_AT_ONCE leaves per row if teams are
// several. `base_margin` (optional) and `margins` are [outputs, all_rows]. `roots` lists the trees
// output by output, and those of output k begin at output_starts[k].
extern "C" __global__ void __launch_bounds__(MAX_BLOCK_THREADS, 1)
write_margins(const void* __restrict__ features, int64 row_count, int64 row_stride,
              int64 feature_stride, const int32* __restrict__ slot_features, int slot_count,
              const Node* __restrict__ nodes, int depth, const int64* __restrict__ table_starts,
              const uint8* __restrict__ table_entries, int64 first_row,
              const uint32* __restrict__ roots, const int32* __restrict__ output_starts,
              int output_count, const double* __restrict__ values,
              const double* __restrict__ intercepts, const double* __restrict__ base_margin,
              int64 all_rows, double* __restrict__ margins) {
  extern __shared__ double shared[];
  const int trees_per_step = blockDim.y * TREES_AT_ONCE;
  const int staged_doubles = STAGED * slot_count * blockDim.x * sizeof(Key) / sizeof(double);
  double* const handed_over = shared + staged_doubles + threadIdx.x;  // [trees_per_step, rows]
  const Rows rows{(const Feature*)features, row_count, row_stride, feature_stride, slot_features,
                  (Key*)shared};
  const Trees trees{nodes, table_starts, table_entries, depth};
  rows.stage(slot_count);

  const bool sums = threadIdx.y == 0 && rows.index(threadIdx.x) < row_count;
  for (int output = 0; output < output_count; output++) {
    const int64 cell = output * all_rows + first_row + rows.index(threadIdx.x);
    double margin = intercepts[output];
    if (base_margin && sums) margin = base_margin[cell] + margin;

    const int end = output_starts[output + 1];
    for (int first = output_starts[output]; first < end; first += trees_per_step) {
      const int own = threadIdx.y * TREES_AT_ONCE;
      if (first + own < end) {
        uint32 places[TREES_AT_ONCE];
#pragma unroll
        for (int tree = 0; tree < TREES_AT_ONCE; tree++) {
          places[tree] = roots[min(first + own + tree, end - 1)];
        }
        trees.walk(rows, places);
#pragma unroll
        for (int tree = 0; tree < TREES_AT_ONCE; tree++) {
          const double value = values[places[tree]];
          if (own > 0) {
            handed_over[(own + tree) * blockDim.x] = value;
          } else if (first + tree < end) {
            margin += value;
          }
        }
      }
      // With one team too: warps that keep in step find each other's nodes in the cache.
      __syncthreads();
      if (blockDim.y > 1) {
        const int walked = sums ? min(trees_per_step, end - first) : 0;
        for (int tree = TREES_AT_ONCE; tree < walked; tree++) {
          margin += handed_over[tree * blockDim.x];
        }
        __syncthreads();
      }
    }
    if (sums) margins[cell] = margin;
  }
}

// Shared memory: the staged keys. `leaves` is [all rows, trees].
extern "C" __global__ void __launch_bounds__(MAX_BLOCK_THREADS, 1)
write_leaves(const void* __restrict__ features, int64 row_count, int64 row_stride,
             int64 feature_stride, const int32* __restrict__ slot_features, int slot_count,
             const Node* __restrict__ nodes, int depth, const int64* __restrict__ table_starts,
             const uint8* __restrict__ table_entries, int64 first_row,
             const uint32* __restrict__ roots, int tree_count, float* __restrict__ leaves) {
  extern __shared__ double shared[];
  const Rows rows{(const Feature*)features, row_count, row_stride, feature_stride, slot_features,
                  (Key*)shared};
  const Trees trees{nodes, table_starts, table_entries, depth};
  rows.stage(slot_count);
  if (rows.index(threadIdx.x) >= row_count) return;

  float* const own = leaves + (first_row + rows.index(threadIdx.x)) * tree_count;
  for (int first = threadIdx.y * TREES_AT_ONCE; first < tree_count;
       first += blockDim.y * TREES_AT_ONCE) {
    uint32 places[TREES_AT_ONCE];
#pragma unroll
    for (int tree = 0; tree < TREES_AT_ONCE; tree++) {
      places[tree] = roots[min(first + tree, tree_count - 1)];
    }
    trees.walk(rows, places);
#pragma unroll
    for (int tree = 0; tree < TREES_AT_ONCE; tree++) {
      if (first + tree < tree_count) own[first + tree] = places[tree] - roots[first + tree];
    }
  }
}
