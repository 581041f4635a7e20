// Small kernels with which the tests probe a device.
#include "common.cuh"

#ifndef STEP
#define STEP 1
#endif

struct Pair {
  double weight;
  int count;
};

extern "C" __global__ void add_step(int64* values, int64 count) {
  for (int64 i = first_index(); i < count; i += grid_stride()) values[i] += STEP;
}

extern "C" __global__ void echo(int narrow, uint64 wide, float single, double full, bool flag,
                                const uint8* optional, double* out) {
  const double numbers[] = {(double)narrow, (double)(wide >> 60), single, full,
                            (double)flag, optional ? 1.0 : 0.0};
  for (int i = 0; i < 6; i++) out[i] = numbers[i];
}

extern "C" __global__ void weigh(const Pair* pairs, double* out) {
  out[threadIdx.x] = pairs[threadIdx.x].weight * pairs[threadIdx.x].count;
}

extern "C" __global__ void reverse_through_shared(int* values, int count) {
  extern __shared__ int staged[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) staged[i] = values[i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] = staged[count - 1 - i];
}

// For one block of 64 threads; `out` is [8, 64].
extern "C" __global__ void exchange(int* out) {
  const int thread = threadIdx.x;
  out[thread] = __shfl_sync(ALL_LANES, thread, 2, 8);
  out[64 + thread] = __shfl_up_sync(ALL_LANES, thread, 3);
  out[128 + thread] = __shfl_down_sync(ALL_LANES, thread, 3, 16);
  out[192 + thread] = __shfl_xor_sync(ALL_LANES, thread, 5);
  out[256 + thread] = __ballot_sync(ALL_LANES, thread % 32 < 3);
  out[320 + thread] = __match_any_sync(ALL_LANES, thread / 4);
  out[384 + thread] = __syncthreads_count(thread < 40);
  out[448 + thread] = __byte_perm(0x33221100, 0x77665544, thread % 8) & 0xff;
}

extern "C" __global__ void round_off(const float* singles, const double* doubles, double* out) {
  out[0] = singles[0] * singles[1];
  out[1] = singles[2] > 0;
  out[2] = doubles[0] * doubles[1];
  out[3] = doubles[2] * doubles[2] - doubles[3];
  out[4] = __double2ll_rn(doubles[4]);
  out[5] = __float2int_rn(singles[3]);
}
