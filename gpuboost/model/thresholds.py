"""Thresholds that part float32 values exactly as float64 thresholds do, and the reverse."""

import numpy as np
from numpy.typing import NDArray

_PAST_FLOAT32 = 2.0**128  # where the float32 after the largest would lie
FLOAT32_MAX = float(np.finfo(np.float32).max)
_WIDE_BIN = 2.0**-20  # of its edge: rounding then moves the edge by an eighth of the bin at most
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


def to_float32(numbers: NDArray[np.float64]) -> NDArray[np.float32]:
    """Rounded as XGBoost rounds features, but never to an infinity."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = numbers.astype(np.float32)
    return narrow.clip(-FLOAT32_MAX, FLOAT32_MAX, out=narrow)


def tolerant_thresholds(edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ascending bin edges, lowered so that a value is in one bin as a float32 and as a float64.

    0.1 is a little more as a float32, and 0.7 a little less, so a threshold right on either would
    part it from itself. Edges that float32 merges get no room, and whole numbers get it only where
    the values just below them are unknown and it hardly moves the bin.
    """
    sizes, narrow = np.abs(edges), to_float32(edges)
    # As `absorb_float32_cast`, for normal numbers and several times as fast. A tie goes to even.
    steps = (narrow.view(np.int32) & 1) - np.int32(1 << _DROPPED_BITS - 1)
    bits = narrow.astype(np.float64).view(np.int64)
    bits += np.where(narrow < 0, -steps, steps)
    has_room = (sizes < FRACTIONS_END) & (edges != np.rint(edges))
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        is_wide = np.diff(edges, prepend=-np.inf) > sizes * _WIDE_BIN
    has_room |= _hides_float64_values(edges, narrow) & is_wide
    has_room &= (sizes > _LEAST_NORMAL) & (sizes < FLOAT32_MAX)
    has_room[:, 1:] &= narrow[:, 1:] > narrow[:, :-1]
    return np.where(has_room, bits.view(np.float64), edges)


def blurred_thresholds(edges: NDArray[np.float64]) -> list[tuple[int, float]]:
    """Each feature and threshold that a value below it may reach by rounding to float32."""
    thresholds, narrow = tolerant_thresholds(edges), to_float32(edges)
    is_blurred = _hides_float64_values(edges, narrow) & (thresholds == edges) & (edges != 0)
    is_blurred[is_blurred] = absorb_float32_cast(narrow[is_blurred]) != edges[is_blurred]
    is_blurred[:, 1:] |= narrow[:, 1:] == narrow[:, :-1]
    # The first threshold parts missing values from all others.
    thresholds[:, 0], is_blurred[:, 0] = -np.inf, narrow[:, 0] == -FLOAT32_MAX
    features = np.nonzero(is_blurred)[0]
    return list(zip(features.tolist(), thresholds[is_blurred].tolist(), strict=True))


def _hides_float64_values(
    edges: NDArray[np.float64], narrow: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """[features, 1]: whether the edges are only some of the values, and float32 cannot hold them.

    A feature with more values than bins fills nearly all of its bins.
    """
    has_many = 2 * np.count_nonzero(edges == edges, axis=1, keepdims=True) > edges.shape[1]
    is_rounded = (np.isfinite(edges) & (narrow != edges)).any(axis=1, keepdims=True)
    return np.asarray(has_many & is_rounded)
