"""Thresholds that part float32 values exactly as float64 thresholds do, and the reverse."""

import numpy as np
from numpy.typing import NDArray

_PAST_FLOAT32 = 2.0**128  # where the float32 after the largest would lie
_LEAST_NORMAL = 2.0**-126
FRACTIONS_END = 2.0**23  # every float32 from here on is a whole number
_DROPPED_BITS = 29  # of a float64's fraction, in a float32


def float32_ceiling(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """The t such that, for every float32 x, `x < t` exactly when `x < threshold`."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest < thresholds, np.nextafter(nearest, np.float32(np.inf)), nearest)


def absorb_float32_cast(thresholds: NDArray[np.float32]) -> NDArray[np.float64]:
    """The t such that, for every float64 x, `x < t` exactly when `float32(x) < threshold`."""
    with np.errstate(over="ignore", under="ignore"):
        neighbours = np.stack([np.nextafter(thresholds, np.float32(-np.inf)), thresholds])
        midpoint = neighbours.astype(np.float64).clip(-_PAST_FLOAT32, _PAST_FLOAT32).mean(axis=0)
        rounds_down = midpoint.astype(np.float32) < thresholds
    edge = np.where(rounds_down, np.nextafter(midpoint, np.inf), midpoint)
    return np.where(thresholds == -np.inf, -np.inf, edge)


def tolerant_thresholds(edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ascending bin edges, lowered so that a value is in one bin as a float32 and as a float64.

    0.1 is a little more as a float32, and 0.7 a little less, so a threshold right on either would
    part it from itself. Whole numbers need no room, and edges that float32 merges get none.
    """
    sizes = np.abs(edges)
    with np.errstate(over="ignore", under="ignore"):
        narrow = edges.astype(np.float32)
    # As `absorb_float32_cast`, for normal numbers and several times as fast. A tie goes to even.
    steps = (narrow.view(np.int32) & 1) - np.int32(1 << _DROPPED_BITS - 1)
    bits = narrow.astype(np.float64).view(np.int64)
    bits += np.where(narrow < 0, -steps, steps)
    has_room = (sizes > _LEAST_NORMAL) & (sizes < FRACTIONS_END) & (edges != np.rint(edges))
    has_room[:, 1:] &= narrow[:, 1:] > narrow[:, :-1]
    return np.where(has_room, bits.view(np.float64), edges)
