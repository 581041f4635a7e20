// Counter-based randomness: a draw depends on what it is for, never on who draws it or when.
// Twin: numerics/random.py.
#pragma once
#include "common.cuh"

enum Purpose {
  CUT_SAMPLE,
  ROW_SAMPLE,
  TREE_COLUMNS,
  LEVEL_COLUMNS,
  NODE_COLUMNS,
  CROSS_FITTING,
  RANK_PAIRS,
  DROPOUT
};

// Output number `index` of the SplitMix64 generator seeded with `key`.
__device__ __forceinline__ uint64 random_bits(uint64 key, uint64 index) {
  uint64 bits = key + (index + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebull;
  return bits ^ (bits >> 31);
}

__device__ __forceinline__ uint64 stream_key(uint64 seed, Purpose purpose, int round, int output) {
  return random_bits(random_bits(random_bits(seed, purpose), round), output);
}

constexpr int SHUFFLE_ROUNDS = 12;

__device__ __forceinline__ uint32 random_below(uint64 bits, uint32 size) {
  return (uint32)(((bits >> 32) * size) >> 32);
}

// Where a random permutation of 0..size-1 puts `index` (a rotation, then swap-or-not rounds).
// Keeping the positions below k draws exactly k items, with no sort and no memory.
__device__ inline uint32 shuffled_position(uint64 key, uint32 index, uint32 size) {
  index += random_below(random_bits(key, SHUFFLE_ROUNDS), size);
  if (index >= size) index -= size;
  for (int round = 0; round < SHUFFLE_ROUNDS; round++) {
    const uint64 round_key = random_bits(key, round);
    uint32 partner = random_below(round_key, size) + size - index;
    if (partner >= size) partner -= size;
    if (random_bits(round_key, max(index, partner)) & 1) index = partner;
  }
  return index;
}
