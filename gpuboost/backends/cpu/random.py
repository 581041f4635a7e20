"""Counter-based randomness. Twin: kernels/random.cuh."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

SHUFFLE_ROUNDS = 12


class Purpose(IntEnum):
    CUT_SAMPLE = 0
    ROW_SAMPLE = 1
    TREE_COLUMNS = 2
    LEVEL_COLUMNS = 3
    NODE_COLUMNS = 4
    LEVEL_FOLDS = 5
    RANK_PAIRS = 6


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


def random_below(bits: NDArray[np.uint64], size: int) -> NDArray[np.uint64]:
    return ((bits >> 32) * size) >> 32


def shuffled_position(key: ArrayLike, index: ArrayLike, size: int) -> NDArray[np.uint64]:
    """Where the random permutation of 0..size-1 that `key` selects puts each `index`."""
    rotation = random_below(random_bits(key, SHUFFLE_ROUNDS), size)
    position = (np.asarray(index, np.uint64) + rotation) % size
    for round_index in range(SHUFFLE_ROUNDS):
        round_key = random_bits(key, round_index)
        partner = (random_below(round_key, size) + size - position) % size
        swaps = random_bits(round_key, np.maximum(position, partner)) & 1
        position = np.where(swaps, partner, position)
    return position
