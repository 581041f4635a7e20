// What is done for each row of a categorical column. Twin: backends/cpu/categories.py.
#include "features.cuh"
#include "random.cuh"

constexpr int NO_CATEGORY = -1;
constexpr int DRAWS = 100;
constexpr int SQUARE_COPIES = 64;
constexpr uint64 MISSING_KEY = ~0ull;

// All threads take the same branch, here and in `copy_element`.
__device__ __forceinline__ int read_code(const void* codes, int bytes, int64 row) {
  if (bytes == 1) return ((const signed char*)codes)[row];
  return bytes == 2 ? ((const short*)codes)[row] : ((const int32*)codes)[row];
}

__device__ __forceinline__ void copy_element(const void* source, int64 from, int bytes,
                                             void* target, int64 to) {
  if (bytes == 1) ((uint8*)target)[to] = ((const uint8*)source)[from];
  if (bytes == 2) ((uint16*)target)[to] = ((const uint16*)source)[from];
  if (bytes == 4) ((uint32*)target)[to] = ((const uint32*)source)[from];
  if (bytes == 8) ((uint64*)target)[to] = ((const uint64*)source)[from];
}

// With `draws`, a row reads the table from `starts[its draw]` on, unless that is NO_CATEGORY.
extern "C" __global__ void look_up_codes(const void* codes, int code_bytes, int64 row_count,
                                         const uint8* draws, const int32* starts,
                                         const void* table, int64 last_entry, int entry_bytes,
                                         void* out) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const int code = read_code(codes, code_bytes, row), start = draws ? starts[draws[row]] : 0;
    const bool has_none = code == NO_CATEGORY || start == NO_CATEGORY;
    copy_element(table, has_none ? last_entry : start + code, entry_bytes, out, row);
  }
}

// From `values` [columns, all_rows] to `out` [columns, row_count].
extern "C" __global__ void take_rows(const void* values, int bytes, int64 all_rows,
                                     const int64* rows, int64 row_count, int64 cell_count,
                                     void* out) {
  for (int64 cell = first_index(); cell < cell_count; cell += grid_stride()) {
    copy_element(values, cell / row_count * all_rows + rows[cell % row_count], bytes, out, cell);
  }
}

extern "C" __global__ void weigh_outcome(const double* labels, int64 row_count, int of_class,
                                         int digit, double low, double high, double scale,
                                         const uint32* fixed_weights, uint32 row_weight,
                                         uint32* amounts) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    double value = labels[row];
    if (of_class >= 0) value = value == of_class;
    if (digit >= 0) value = (int64)value >> digit & 1;
    value = value < low ? low : value > high ? high : value;
    const uint32 weight = fixed_weights ? fixed_weights[row] : row_weight;
    amounts[row] = (uint32)rint((value - low) * scale) * weight;
  }
}

extern "C" __global__ void add_entries(const uint8* bins, int64 row_count, const uint32* table,
                                       const uint32* fixed_weights, uint32 row_weight,
                                       uint32* amounts) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    amounts[row] += table[bins[row]] * (fixed_weights ? fixed_weights[row] : row_weight);
  }
}

// `sums` is [copies, parts, 1 + categories]. With few categories, all threads would queue at a few
// addresses, so neighbours add to different copies. `squares` is null or [SQUARE_COPIES, 2]: the
// low and high words of amount times outcome, summed apart so that neither overflows.
extern "C" __global__ void sum_by_category(const void* codes, int code_bytes, int64 row_count,
                                           int category_count, const uint8* draws, int parts,
                                           const uint32* fixed_weights, uint32 row_weight,
                                           const uint32* amounts, int copies, int64* sums,
                                           int64* squares) {
  const int64 width = category_count + 1;
  sums += first_index() % copies * parts * width;
  int64 low = 0, high = 0;
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const int draw = draws ? draws[row] : 0;
    if (draw == DRAWS) continue;
    const int code = read_code(codes, code_bytes, row);
    const uint32 amount = amounts ? amounts[row] : 1;
    atomic_add(sums + draw % parts * width + code + 1, amount);
    if (!squares || code == NO_CATEGORY) continue;
    const uint32 outcome = amount / (fixed_weights ? fixed_weights[row] : row_weight);
    const int64 square = (int64)amount * outcome;
    low += (uint32)square;
    high += square >> 32;
  }
  if (!squares) return;
  squares += first_index() % SQUARE_COPIES * 2;
  atomic_add(squares, low);
  atomic_add(squares + 1, high);
}

extern "C" __global__ void hash_column(const void* column, int bytes, int64 row_count,
                                       uint64* hashes) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    uint64 hash = hashes[row];
    hash += bytes == 1 ? ((const uint8*)column)[row] : ((const uint32*)column)[row];
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15ull;
    hashes[row] = hash ^ hash >> 29;
  }
}

extern "C" __global__ void draw_rows(const uint64* keys, int64 first_key, const uint8* outside,
                                     int64 row_count, uint8* draws) {
  const uint64 stream = stream_key(0, CROSS_FITTING, 0, 0);
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const uint64 bits = random_bits(stream, keys ? keys[row] : (uint64)(first_key + row));
    draws[row] = outside && outside[row] ? DRAWS : random_below(bits, DRAWS);
  }
}

// The kernels below serve only tables that are on a GPU, and so have no twin.

__device__ __forceinline__ double read_value(const void* values, int bytes, int64 at) {
  return bytes == 4 ? widen(((const float*)values)[at]) : ((const double*)values)[at];
}

// Copies each feature of a chunk to row `places[feature]` of `out` [all features, row_count].
extern "C" __global__ void place_numbers(const void* values, int bytes, int64 row_stride,
                                         int64 feature_stride, int64 row_count, int feature_count,
                                         const int32* places, int out_bytes, void* out) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    for (int feature = 0; feature < feature_count; feature++) {
      const int64 from = row * row_stride + feature * feature_stride;
      const int64 to = places[feature] * row_count + row;
      if (bytes == out_bytes) {
        copy_element(values, from, bytes, out, to);
      } else {
        ((double*)out)[to] = read_value(values, bytes, from);
      }
    }
  }
}

extern "C" __global__ void list_value_keys(const void* values, int bytes, int64 row_stride,
                                           int64 row_count, uint64* keys) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    keys[row] = order_key(read_value(values, bytes, row * row_stride));
  }
}

// The distinct values of sorted keys, in any order.
extern "C" __global__ void list_distinct_values(const uint64* keys, int64 row_count, uint64* count,
                                                double* distinct) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    if (keys[row] == MISSING_KEY || (row && keys[row] == keys[row - 1])) continue;
    distinct[atomicAdd(count, 1ull)] = key_value(keys[row]);
  }
}

// Each value's position in `distinct`, which ascends and holds them all.
extern "C" __global__ void code_values(const void* values, int bytes, int64 row_stride,
                                       int64 row_count, const double* distinct, int count,
                                       int32* codes) {
  for (int64 row = first_index(); row < row_count; row += grid_stride()) {
    const double value = read_value(values, bytes, row * row_stride);
    int low = 0, high = count;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (distinct[middle] < value) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    codes[row] = value == value ? low : NO_CATEGORY;
  }
}
