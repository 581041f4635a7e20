"""A forest reads few of a sparse table's features, so only those are ever written out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.protocol import Backend
from gpuboost.data.input.tables import SparseChunks
from gpuboost.model.forest import Forest

_renumbered: WeakKeyDictionary[Forest, tuple[Forest, NDArray[np.int64]]] = WeakKeyDictionary()


class Narrowed(NamedTuple):
    forest: Forest
    chunks: Iterable[FeatureChunk]
    features: NDArray[np.int64] | None  # those that are left, ascending; None for all


def narrowed(backend: Backend, forest: Forest, chunks: Iterable[FeatureChunk]) -> Narrowed:
    """Features keep their order, so every result keeps its bits."""
    if not isinstance(chunks, SparseChunks):
        return Narrowed(forest, chunks, None)
    if forest not in _renumbered:
        nodes, splits = forest.nodes.copy(), ~forest.is_leaf
        used, nodes["feature"][splits] = np.unique(nodes["feature"][splits], return_inverse=True)
        features = used.astype(np.int64) if len(used) else np.zeros(1, np.int64)
        _renumbered[forest] = replace(forest, nodes=nodes), features
    renumbered, features = _renumbered[forest]
    if len(features) == chunks.table.feature_count:
        return Narrowed(forest, chunks, None)
    return Narrowed(renumbered, chunks.table.select(features).chunks(backend), features)
