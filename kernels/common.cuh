// Types and index helpers for every kernel. NVRTC has no standard headers.
#pragma once

typedef unsigned char uint8;
typedef unsigned short uint16;
typedef int int32;
typedef unsigned int uint32;
typedef long long int64;
typedef unsigned long long uint64;

constexpr int WARP_LANES = 32;
constexpr uint32 ALL_LANES = 0xffffffffu;

constexpr int MISSING_BIN = 0;
constexpr int COLUMN_BINS = 256;
constexpr int TILE_COLUMNS = 32;

// The bytes of a row in a tile. Twin: `tile_width` in backends/contracts/bins.py.
__device__ __forceinline__ int row_bytes_in_tile(int column_count) {
  return column_count <= 8 ? 8 : column_count <= 16 ? 16 : TILE_COLUMNS;
}

__device__ __forceinline__ int64 first_index() {
  return (int64)blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64 grid_stride() { return (int64)gridDim.x * blockDim.x; }

// CUDA has no signed 64-bit atomicAdd; in two's complement the unsigned one does the same.
__device__ __forceinline__ void atomic_add(int64* total, int64 amount) {
  atomicAdd((uint64*)total, (uint64)amount);
}

__device__ __forceinline__ double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }
