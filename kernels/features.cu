// Copies between forms of a table. Twin: backends/cpu/features.py.
#include "features.cuh"

enum Found { FOUND_NON_FINITE = 1, FOUND_NEGATIVE = 2, FOUND_ZERO = 4, FOUND_POSITIVE = 8 };

__device__ __forceinline__ double half_value(uint16 bits) {
  const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
  double magnitude = mantissa * 0x1p-24;
  if (exponent) magnitude = (1024 + mantissa) * 0x1p-25 * (double)(1u << exponent);
  if (exponent == 31) magnitude = mantissa ? not_a_number() : infinity();
  return bits >> 15 ? -magnitude : magnitude;
}

// A bfloat16 is the upper half of a float32.
__device__ __forceinline__ uint32 bfloat16_bits(const void* array, int64 at) {
  return (uint32)((const uint16*)array)[at] << 16;
}

// `kind` and `size` are those of a NumPy dtype; 'V' is bfloat16. All threads take the same branch.
__device__ __forceinline__ double read_number(const void* array, int64 at, int kind, int size) {
  if (kind == 'f') {
    if (size == 4) return widen(((const float*)array)[at]);
    return size == 8 ? ((const double*)array)[at] : half_value(((const uint16*)array)[at]);
  }
  if (kind == 'V') return widen(__uint_as_float(bfloat16_bits(array, at)));
  if (kind == 'i') {
    if (size == 8) return (double)((const int64*)array)[at];
    if (size == 4) return ((const int32*)array)[at];
    return size == 2 ? ((const short*)array)[at] : ((const signed char*)array)[at];
  }
  if (size == 8) return (double)((const uint64*)array)[at];
  if (size == 4) return ((const uint32*)array)[at];
  return size == 2 ? ((const uint16*)array)[at] : ((const uint8*)array)[at];
}

// Writes the chosen rows and features (all, where the list is null) as row-major floats.
extern "C" __global__ void gather_cells(const void* array, int kind, int size, int64 offset,
                                        int64 row_stride, int64 feature_stride, const int64* rows,
                                        const int64* features, uint32 cell_count,
                                        uint32 feature_count, double missing, int out_size,
                                        void* out) {
  for (int64 cell = first_index(); cell < cell_count; cell += grid_stride()) {
    const uint32 row = (uint32)cell / feature_count, feature = (uint32)cell % feature_count;
    const int64 at = offset + (rows ? rows[row] : row) * row_stride +
                     (features ? features[feature] : feature) * feature_stride;
    const double value = read_number(array, at, kind, size);
    if (out_size == 8) {
      ((double*)out)[cell] = value == missing ? not_a_number() : value;
    } else {
      // A float32 or a bfloat16 is copied as bits, which keeps subnormals.
      uint32 bits = size == 4 ? ((const uint32*)array)[at] : __float_as_uint((float)value);
      if (kind == 'V') bits = bfloat16_bits(array, at);
      ((uint32*)out)[cell] = value == missing ? 0x7fc00000u : bits;
    }
  }
}

// Copies a chunk into rows of `out` [features, all_rows], noting the kinds of value in it.
extern "C" __global__ void widen_cells(const void* values, int size, int64 row_stride,
                                       int64 feature_stride, int64 row_count, int feature_count,
                                       int64 first_row, int64 all_rows, double* out, int32* found) {
  int32 seen = 0;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    for (int feature = 0; feature < feature_count; feature++) {
      const int64 at = row * row_stride + feature * feature_stride;
      const double value = read_number(values, at, 'f', size);
      out[feature * all_rows + first_row + row] = value;
      if (!(value > -infinity() && value < infinity())) seen |= FOUND_NON_FINITE;
      seen |= value < 0 ? FOUND_NEGATIVE : value > 0 ? FOUND_POSITIVE : value == 0 ? FOUND_ZERO : 0;
    }
  }
  if (seen & ~*(volatile int32*)found) atomicOr(found, seen);
}

// Copies bins [columns, row_count] into rows of a page. A thread makes one row of one tile.
extern "C" __global__ void place_bins(const uint8* __restrict__ bins, int column_count,
                                      int64 row_count, int64 first_row, int64 page_rows,
                                      uint8* __restrict__ tiles, uint8* __restrict__ columns) {
  const int first_column = blockIdx.y * TILE_COLUMNS, row_bytes = row_bytes_in_tile(column_count);
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    uint32 words[TILE_COLUMNS / 4] = {};
#pragma unroll
    for (int lane = 0; lane < TILE_COLUMNS; lane++) {
      const int column = first_column + lane;
      if (column >= column_count) continue;
      const uint8 bin = bins[column * row_count + row];
      words[lane / 4] |= (uint32)bin << lane % 4 * 8;
      if (columns) columns[column * page_rows + first_row + row] = bin;
    }
    uint8* out = tiles + (blockIdx.y * page_rows + first_row + row) * row_bytes;
    if (row_bytes == 8) *(uint2*)out = make_uint2(words[0], words[1]);
    if (row_bytes >= 16) *(uint4*)out = make_uint4(words[0], words[1], words[2], words[3]);
    if (row_bytes == 32) ((uint4*)out)[1] = make_uint4(words[4], words[5], words[6], words[7]);
  }
}
