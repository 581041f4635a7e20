"""Exact sums of doubles, which therefore depend on no order, partition or backend.

A sum is `SUM_WORDS` int64 words, and sums are added word by word, so workers can all-reduce them.
Limb `i` counts units of 2^(32 i - 1074). The last two words count the terms of 2^960 or more and
of -2^960 or less, which are taken as infinite; a NaN counts as both.
"""

import numpy as np
from numpy.typing import NDArray

LIMB_BITS = 32
DIGIT_MASK = (1 << LIMB_BITS) - 1
LIMBS = 66
SUM_WORDS = LIMBS + 2
UNIT_EXPONENT = -1074
INFINITE_TERM = 2.0**960


def sum_values(sums: NDArray[np.int64]) -> NDArray[np.float64]:
    """The nearest doubles to sums [..., SUM_WORDS]; shape [...]."""
    words = sums.reshape(-1, SUM_WORDS)
    in_any_sum = np.bitwise_or.reduce(words, axis=0)
    used = np.flatnonzero(in_any_sum[:LIMBS])
    values = np.zeros(len(words))
    if len(used):
        limbs = words[:, used[0] : used[-1] + 1].T
        digits = _digits(limbs)
        if (negative := digits[-1] < 0).any():
            digits = _digits(np.where(negative, -limbs, limbs))
        values = _rounded(digits, LIMB_BITS * int(used[0]) + UNIT_EXPONENT)
        np.negative(values, out=values, where=negative)
    if in_any_sum[LIMBS:].any():
        above, below = words[:, LIMBS:].T != 0
        values[above], values[below], values[above & below] = np.inf, -np.inf, np.nan
    return values.reshape(sums.shape[:-1])


def _digits(limbs: NDArray[np.int64]) -> NDArray[np.int64]:
    """[limbs + 2, sums], with the carries made: all below 2^32, and only the last has a sign."""
    digits = np.zeros((len(limbs) + 2, limbs.shape[1]), np.int64)
    digits[:-2] = limbs & DIGIT_MASK
    digits[1:-1] += limbs >> LIMB_BITS
    for place in range(1, len(digits) - 1):
        digits[place + 1] += digits[place] >> LIMB_BITS
    digits[:-1] &= DIGIT_MASK
    return digits


def _rounded(digits: NDArray[np.int64], exponent: int) -> NDArray[np.float64]:
    """The top three digits make two exact doubles, so that adding those is the only rounding."""
    present, sums = digits != 0, np.arange(digits.shape[1])
    top = len(digits) - 1 - present[::-1].argmax(axis=0)
    padded = np.concatenate([np.zeros_like(digits[:2]), digits])
    first, second, third = (padded[top + place, sums] for place in (2, 1, 0))
    has_more = present.argmax(axis=0) < top - 2  # which only breaks a tie
    high = (first << 21 | second >> 11) * 2.0**43
    low = ((second & 2047) << LIMB_BITS | third) + 0.5 * (has_more & (first != 0))
    return np.asarray(np.ldexp(high + low, exponent + LIMB_BITS * (top - 2)))
