// Turns a model's nodes into those that prediction.cu walks. A block takes a tree.
#include "common.cuh"
#include "features.cuh"

// NODE of model/forest.py.
struct ModelNode {
  int32 left, feature, category_table;
  bool missing_left;
  double threshold, gradient, hessian, weight, value, gain;
};
constexpr int LEAF = -1;
constexpr int NO_TABLE = -1;

// The largest of each among all nodes. A flag for each feature that is used follows.
enum Survey { DEPTH, JUMP, USES_TABLE, FEATURE_FLAGS };

// The key of the least float32 that is not below `threshold`, by its bits, as subnormals flush.
__device__ inline uint32 float32_ceiling_key(double threshold) {
  constexpr int DROPPED_BITS = 52 - 23;
  constexpr uint32 INFINITE = 0x7f800000u;
  const bool grows = threshold > 0;
  const double size = fabs(threshold);
  uint32 magnitude;
  if (size < 0x1p-126) {
    magnitude = grows ? ceil(size * 0x1p149) : floor(size * 0x1p149);
  } else if (size >= 0x1p128) {
    magnitude = grows || size == infinity() ? INFINITE : INFINITE - 1;
  } else {
    const int64 bits = __double_as_longlong(size) - ((1023ll - 127) << 52);
    magnitude = (bits + (grows ? (1 << DROPPED_BITS) - 1 : 0)) >> DROPPED_BITS;
  }
  return grows ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

// `nodes` and the scratch array `parents` begin with the tree that `tree_starts` begins with.
extern "C" __global__ void survey_nodes(const ModelNode* __restrict__ nodes,
                                        const uint32* __restrict__ tree_starts, int32* parents,
                                        int32* survey) {
  const int count = tree_starts[blockIdx.x + 1] - tree_starts[blockIdx.x];
  nodes += tree_starts[blockIdx.x] - tree_starts[0];
  parents += tree_starts[blockIdx.x] - tree_starts[0];
  int longest_jump = 0, deepest = 0;
  for (int node = threadIdx.x; node < count; node += blockDim.x) {
    const int left = nodes[node].left;
    if (left == LEAF) continue;
    parents[left] = parents[left + 1] = node;
    longest_jump = max(longest_jump, left - node);
    survey[FEATURE_FLAGS + nodes[node].feature] = 1;
    if (nodes[node].category_table != NO_TABLE) survey[USES_TABLE] = 1;
  }
  __syncthreads();
  for (int node = threadIdx.x; node < count; node += blockDim.x) {
    int depth = 0;
    for (int above = node; above; above = parents[above]) depth++;
    deepest = max(deepest, depth);
  }
  if (deepest) atomicMax(survey + DEPTH, deepest);
  if (longest_jump) atomicMax(survey + JUMP, longest_jump);
}

// Writes the `Node` of prediction.cu, as one word if `compact` and else as two.
extern "C" __global__ void encode_nodes(const ModelNode* __restrict__ nodes,
                                        const uint32* __restrict__ tree_starts,
                                        const int32* __restrict__ slot_of_feature, int key_bytes,
                                        int compact, uint64* __restrict__ encoded,
                                        double* __restrict__ values) {
  const int64 root = tree_starts[blockIdx.x], end = tree_starts[blockIdx.x + 1];
  for (int64 index = root + threadIdx.x; index < end; index += blockDim.x) {
    const ModelNode& node = nodes[index - tree_starts[0]];
    uint64 limit = ~0ull, jump = 0, test = 0;
    if (node.left != LEAF) {
      const bool uses_table = node.category_table != NO_TABLE;
      if (uses_table) {
        const uint32 least_right_entry = ceil(fmin(fmax(node.threshold, 1.0), 256.0));
        limit = (uint64)node.category_table << 32 | least_right_entry;
      } else {
        limit = key_bytes == 8 ? order_key(node.threshold) : float32_ceiling_key(node.threshold);
      }
      limit -= !node.missing_left;
      jump = root + node.left - index;
      test = slot_of_feature[node.feature] << 2 | uses_table << 1 | node.missing_left;
    }
    if (compact) {
      encoded[index] = (jump << 16 | test) << 32 | (uint32)limit;
    } else {
      encoded[2 * index] = limit;
      encoded[2 * index + 1] = jump << 32 | test;
    }
    values[index] = node.value;
  }
}
