"""The rows that a trainer follows, and their arrays for a wave of several candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import Bins
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.protocol import Backend
from gpuboost.data.matrix import DMatrix


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows that each fold trains on and is tested on; bool [folds, rows]."""

    train: NDArray[np.bool_]
    test: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class RowSet:
    """A matrix on whose rows each member has margins."""

    matrix: DMatrix
    targets: Targets  # as one candidate sees them
    bins: Bins | None  # None for the training rows
    scored: dict[str, Targets]  # by name: the parts whose metrics are measured


def for_candidates(backend: Backend, targets: Targets, count: int) -> Targets:
    """With each fold's rows once for every candidate."""
    if count == 1:
        return targets
    masks = targets.membership
    if masks is None:
        masks = backend.upload(np.ones((1, targets.row_count), np.uint8))
    return replace(targets, membership=chosen_blocks(backend, masks, [0] * count, 1))


def chosen_blocks(backend: Backend, array: Array, places: Sequence[int], block_count: int) -> Array:
    """A copy of some of the equal blocks that the leading axis is made of."""
    size = array.shape[0] // block_count
    chosen = backend.empty((len(places) * size, *array.shape[1:]), array.dtype)
    for new, old in enumerate(places):
        backend.copy(array[old * size : (old + 1) * size], chosen[new * size : (new + 1) * size])
    return chosen
