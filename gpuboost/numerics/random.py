"""Counter-based randomness. Twin: kernels/random.cuh."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

SHUFFLE_ROUNDS = 12
ROUND_INDICES = np.arange(SHUFFLE_ROUNDS + 1)[:, None, None]  # the last draws a rotation
SHUFFLE_CELLS = 1 << 15  # per call, which keeps the temporaries in cache


class Purpose(IntEnum):
    CUT_SAMPLE = 0
    ROW_SAMPLE = 1
    TREE_COLUMNS = 2
    LEVEL_COLUMNS = 3
    NODE_COLUMNS = 4
    CROSS_FITTING = 5
    RANK_PAIRS = 6
    DROPOUT = 7


def random_bits(key: ArrayLike, index: ArrayLike) -> NDArray[np.uint64]:
    """Output number `index` of SplitMix64 seeded with `key`; broadcast, at least 1-D."""
    counter = np.array(index, np.uint64, ndmin=1) + 1
    bits = np.asarray(key, np.uint64) + counter * 0x9E3779B97F4A7C15
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def stream_key(
    seed: ArrayLike, purpose: Purpose, round_index: ArrayLike = 0, output: ArrayLike = 0
) -> NDArray[np.uint64]:
    return random_bits(random_bits(random_bits(seed, int(purpose)), round_index), output)


def random_below(bits: NDArray[np.uint64], size: ArrayLike) -> NDArray[np.uint64]:
    scaled: NDArray[np.uint64] = (bits >> 32) * np.asarray(size, np.uint64)
    return scaled >> np.uint64(32)


def shuffles(keys: NDArray[np.uint64], size: int) -> NDArray[np.intp]:
    """Where the random permutation that each key selects puts 0..size-1; shape [keys, size].

    The kernel's `shuffled_position` follows one index through the same swaps.
    """
    places, block = np.arange(size), max(SHUFFLE_CELLS // (SHUFFLE_ROUNDS * size), 1)
    positions = []
    for first in range(0, len(keys), block):
        round_keys = random_bits(keys[first : first + block, None], ROUND_INDICES)
        pivots = random_below(round_keys, size).astype(np.intp)
        rotation, partners = pivots[-1], pivots[:-1] - places
        partners += (partners < 0) * size
        swaps = random_bits(round_keys[:-1], np.maximum(places, partners)) & 1
        starts = np.arange(len(rotation))[:, None] * size
        position = (places + rotation) % size + starts
        for moves in places + (partners - places) * swaps.view(np.int64) + starts:
            position = moves.take(position)
        positions.append(position - starts)
    return np.concatenate(positions)
