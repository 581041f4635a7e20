"""The leaf that each row ends in, for trees that may have to be added to the margins again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.growth import ROUTE
from gpuboost.backends.contracts.leaves import TERM
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.model.forest import starts_of
from gpuboost.model.model import Model
from gpuboost.predict.inference import predict_leaves

# A set's rows as a model must read them: that model, and the rows' features.
Reading = Callable[[], tuple[Model, Iterable[FeatureChunk]]]

PREDICTED_BYTES = 1 << 30  # of leaves, in one pass over the features
PREDICTED_TREES = 1 << 12
FIRST_BLOCK_TREES = 16
MOST_BLOCK_BYTES = 1 << 30
SPARE_BLOCKS = 4  # a block goes to the host unless the device has room for this many


def make_terms(slots: Any, margins: Any, first_routes: Any, scale: float) -> NDArray[np.void]:
    terms = np.zeros(len(slots), TERM)
    terms["slot"], terms["margin"] = slots, margins
    terms["first_route"], terms["scale"] = first_routes, scale
    return terms


def as_routes(values: list[NDArray[np.float64]]) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """Routes that hold the node values of these trees, and where each tree starts."""
    starts = starts_of([len(each) for each in values])
    routes = np.zeros(starts[-1], ROUTE)
    routes["value"] = np.concatenate(values)
    return routes, starts[:-1]


def predicted_leaves(backend: Backend, model: Model, read: Reading, rows: int) -> Iterator[Array]:
    """The leaves of each round in turn, [trees, rows]. One pass over the rows serves many."""
    node_ids = np.min_scalar_type(2 * int(model.forest.trees["node_count"].max(initial=1)))
    starts, tree_bytes = model.round_starts, max(rows, 1) * (4 + node_ids.itemsize)
    wanted = min(PREDICTED_BYTES, tree_bytes * min(model.forest.tree_count, PREDICTED_TREES))
    trees = backend.affordable_bytes(wanted) // tree_bytes
    step = max(trees // int(np.diff(starts).max(initial=1)), 1)
    for first in range(0, model.round_count, step):
        rounds = range(first, min(first + step, model.round_count))
        leaves = backend.leaves.by_tree(predict_leaves(backend, *read(), rows, rounds), node_ids)
        for index in rounds:
            yield leaves[
                int(starts[index] - starts[first]) : int(starts[index + 1] - starts[first])
            ]


@dataclass(eq=False)
class _Block:
    first: int  # the number of the tree in its first slot
    leaves: Array  # [slots, rows]
    on_host: bool
    used: int = 0


class LeafStore:
    """The trees of one set of rows, numbered as they came. Blocks double, so there are few."""

    def __init__(self, backend: Backend, row_count: int) -> None:
        self._backend, self.row_count = backend, row_count
        self._blocks: list[_Block] = []
        self._count = 0

    def append(self, leaves: Array) -> None:
        """Keep a copy of `leaves` [trees, rows]."""
        backend, count = self._backend, leaves.shape[0]
        block = self._block_with_room(count, leaves.dtype)
        slots = block.leaves[block.used : block.used + count]
        if block.on_host:
            backend.download(leaves, slots)
        else:
            backend.copy(leaves, slots)
        block.used += count
        self._count += count

    def add(self, terms: NDArray[np.void], routes: Array, margins: Array) -> None:
        """As `Leaves.add_values`. The slots of the terms are trees' numbers, in rising order."""
        for leaves, own in self._parts(terms):
            self._backend.leaves.add_values(leaves, own, routes, margins)

    def _parts(self, terms: NDArray[np.void]) -> Iterator[tuple[Array, NDArray[np.void]]]:
        ends = terms["slot"].searchsorted([block.first for block in self._blocks[1:]])
        for block, own in zip(self._blocks, np.split(terms.copy(), ends), strict=True):
            own["slot"] -= block.first
            if block.on_host:
                for term in own[:, None]:
                    leaves = self._backend.upload(block.leaves[term["slot"]])
                    term["slot"] = 0
                    yield leaves, term
            elif len(own):
                yield block.leaves, own

    def _block_with_room(self, count: int, node_ids: DTypeLike) -> _Block:
        for last in self._blocks[-1:]:
            if last.leaves.dtype == node_ids and last.used + count <= last.leaves.shape[0]:
                return last
        backend, tree_bytes = self._backend, max(self.row_count, 1) * np.dtype(node_ids).itemsize
        slots = min(max(self._count, FIRST_BLOCK_TREES), MOST_BLOCK_BYTES // tree_bytes)
        shape = max(slots // count, 1) * count, self.row_count
        wanted = SPARE_BLOCKS * shape[0] * tree_bytes
        on_host = backend.on_gpu and backend.free_bytes(wanted) < wanted
        leaves = np.empty(shape, node_ids) if on_host else backend.empty(shape, node_ids)
        self._blocks.append(_Block(self._count, leaves, on_host))
        return self._blocks[-1]
