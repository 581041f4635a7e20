"""Exact sums of doubles, which therefore depend on no order, partition or backend.

A sum is `SUM_WORDS` int64 words, and sums are added word by word, so workers can all-reduce them.
Limb `i` counts units of 2^(32 i - 1074). The last two words count the terms of 2^960 or more and
of -2^960 or less, which are taken as infinite; a NaN counts as both.
"""

import math

import numpy as np
from numpy.typing import NDArray

LIMB_BITS = 32
LIMBS = 66
SUM_WORDS = LIMBS + 2
UNIT_EXPONENT = -1074
INFINITE_TERM = 2.0**960


def sum_values(sums: NDArray[np.int64]) -> NDArray[np.float64]:
    """The nearest doubles to sums [..., SUM_WORDS]; shape [...]."""
    values = [_value(words) for words in sums.reshape(-1, SUM_WORDS).tolist()]
    return np.array(values).reshape(sums.shape[:-1])


def _value(words: list[int]) -> float:
    above, below = words[LIMBS:]
    if above or below:
        return (math.inf if above else 0.0) - (math.inf if below else 0.0)
    units = sum(limb << (LIMB_BITS * index) for index, limb in enumerate(words) if limb)
    return units / (1 << -UNIT_EXPONENT)
