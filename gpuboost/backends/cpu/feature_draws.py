"""Draws features by weight, without replacement. Twin: kernels/feature_draws.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.numerics.elementary import Floats, portable_log
from gpuboost.numerics.random import random_bits

WAIT_KEY_INDEX = 67  # past the other draws from a node's path key
FEATURE_BITS = 24
NOT_DRAWN = ~np.uint64(0)


def draw_by_weight(
    keys: NDArray[np.uint64], weights: Floats, among: NDArray[np.bool_], kept: int
) -> NDArray[np.bool_]:
    """`kept` features of each row of `among` [nodes, features], with a key for each or for all.

    Each feature waits for an exponential time of rate `weight`, and the earliest are drawn.
    """
    features = np.arange(len(weights), dtype=np.uint64)
    bits = random_bits(random_bits(keys, WAIT_KEY_INDEX)[:, None], features)
    waits = (0.0 - portable_log(((bits >> 12) + 0.5) * 2.0**-52)) / weights
    distinct = waits.view(np.uint64) >> FEATURE_BITS << FEATURE_BITS | features
    distinct = np.where(among, distinct, NOT_DRAWN)
    return np.asarray(distinct <= np.partition(distinct, kept - 1, axis=1)[:, kept - 1, None])
