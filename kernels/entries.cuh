// The bins of a sparse table, as backends/contracts/entries.py explains them.
#pragma once
#include "common.cuh"

constexpr int KEY_RANK_SHIFT = 8;
constexpr uint32 KEY_BIN_MASK = (1 << KEY_RANK_SHIFT) - 1;

struct Entries {
  const int64* row_starts;
  const uint32 *keys, *absent_keys;

  // Halves the row down to the last key that is not past the column.
  __device__ __forceinline__ uint32 bin(uint32 row, uint32 column) const {
    const uint32 absent = absent_keys[column];
    const uint32* key = keys + row_starts[row];
    uint32 count = row_starts[row + 1] - row_starts[row];
    if (count == 0) return absent & KEY_BIN_MASK;
    for (; count > 1; count -= count / 2) {
      if (key[count / 2] <= (absent | KEY_BIN_MASK)) key += count / 2;
    }
    return ((*key ^ absent) >> KEY_RANK_SHIFT ? absent : *key) & KEY_BIN_MASK;
  }
};
