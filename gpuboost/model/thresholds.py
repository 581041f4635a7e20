"""Thresholds that part float32 values exactly as float64 thresholds do, and the reverse."""

import numpy as np
from numpy.typing import NDArray

_PAST_FLOAT32 = 2.0**128  # where the float32 after the largest would lie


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
