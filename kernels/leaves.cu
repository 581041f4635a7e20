// Work on rows whose leaves are known: adding trees to margins, and summing gradients by leaf.
// Twin: backends/cpu/leaves.py.
#include "tree.cuh"

struct Term {
  double scale;
  int64 first_route;
  int32 slot, margin;
};

// A thread adds all the terms of its row, so their order is fixed.
// Grid: (blocks, rows of margins). The terms of margin m are term_starts[m] to term_starts[m + 1].
extern "C" __global__ void add_leaf_values(const NodeId* __restrict__ leaves, int64 row_count,
                                           const Term* __restrict__ terms,
                                           const int64* __restrict__ term_starts,
                                           const Route* __restrict__ routes,
                                           double* __restrict__ margins) {
  const int64 first = term_starts[blockIdx.y], last = term_starts[blockIdx.y + 1];
  if (first == last) return;
  margins += blockIdx.y * row_count;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    double margin = margins[row];
#pragma unroll 4
    for (int64 index = first; index < last; index++) {
      const Term term = terms[index];
      const uint32 leaf = leaves[term.slot * row_count + row] & ~UNSAMPLED_BIT;
      margin += term.scale * routes[term.first_route + leaf].value;
    }
    margins[row] = margin;
  }
}

// From prediction's float32 [rows, trees]. Grid: (blocks, trees).
extern "C" __global__ void leaves_by_tree(const float* __restrict__ predicted, int64 row_count,
                                          NodeId* __restrict__ leaves) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    leaves[blockIdx.y * row_count + row] = (NodeId)predicted[row * gridDim.y + blockIdx.y];
  }
}

// A gradient (kind 0) or hessian (kind 1). Rows of weight 0 add nothing, whatever theirs are.
__device__ __forceinline__ double weighted(const float* gradients, const double* weights, int64 row,
                                           int kind) {
  const double weight = weights ? weights[row] : 1.0;
  return weight > 0 ? gradients[2 * row + kind] * weight : 0.0;
}

// The largest exponent field of each kind, in `largest` [rows of margins, 2].
// Grid: (blocks, rows of margins).
extern "C" __global__ void find_exponents(const float* __restrict__ gradients,
                                          const double* weights, int64 row_count, int32* largest) {
  gradients += 2 * (blockIdx.y * row_count);
  for (int kind = 0; kind < 2; kind++) {
    int field = 0;
    for (int64 row = first_index(); row < row_count; row += grid_stride()) {
      const int64 bits = __double_as_longlong(weighted(gradients, weights, row, kind));
      field = max(field, (int)(bits >> 52) & 0x7ff);
    }
    for (int distance = 1; distance < WARP_LANES; distance *= 2) {
      field = max(field, __shfl_xor_sync(ALL_LANES, field, distance));
    }
    if (threadIdx.x % WARP_LANES == 0) atomicMax(&largest[2 * blockIdx.y + kind], field);
  }
}

// Adds each row's fixed-point gradient and hessian to its leaf in `sums` [nodes, 2].
// Grid: (blocks, terms).
extern "C" __global__ void sum_leaves(const NodeId* __restrict__ leaves, int64 row_count,
                                      const Term* __restrict__ terms,
                                      const float* __restrict__ gradients, const double* weights,
                                      const double* __restrict__ scales, int64* sums) {
  const Term term = terms[blockIdx.y];
  leaves += term.slot * row_count, sums += 2 * term.first_route;
  gradients += 2 * (term.margin * row_count), scales += 2 * term.margin;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    for (int kind = 0; kind < 2; kind++) {
      const double fixed = rint(weighted(gradients, weights, row, kind) * scales[kind]);
      atomic_add(&sums[2ll * leaves[row] + kind], (int64)fixed);
    }
  }
}
