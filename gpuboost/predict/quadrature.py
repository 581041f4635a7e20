"""Gauss-Legendre rules from basic arithmetic alone, so that every machine gets the same bits."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

# The first guess is good to about three digits, and each step doubles them.
_NEWTON_STEPS = 5


@cache
def gauss_legendre(count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Points in (0, 1), and weights that integrate any polynomial of degree below 2 * count."""
    roots = _rough_cosine(np.pi * (np.arange(count) + 0.75) / (count + 0.5))
    for _ in range(_NEWTON_STEPS):
        value, slope = _legendre(count, roots)
        roots = roots - value / slope
    _, slope = _legendre(count, roots)
    return (1 - roots) / 2, 1 / ((1 - roots) * (1 + roots) * slope * slope)


def _rough_cosine(angles: NDArray[np.float64]) -> NDArray[np.float64]:
    """The Taylor series, for angles up to pi."""
    cosine = np.ones_like(angles)
    for power in range(28, 0, -2):
        cosine = 1 - cosine * angles * angles / (power * (power - 1))
    return cosine


def _legendre(
    degree: int, x: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The Legendre polynomial and its derivative."""
    lower, value = np.ones_like(x), x
    for order in range(2, degree + 1):
        lower, value = value, ((2 * order - 1) * x * value - (order - 1) * lower) / order
    return value, degree * (lower - x * value) / ((1 - x) * (1 + x))
