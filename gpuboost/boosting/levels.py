"""The levels of a tree: fixed in advance where they fit in memory, else steered by the host."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import (
    BIN_MASK,
    MAX_PAIRS,
    MISSING_LEFT_BIT,
    GrowthState,
    GrowthSteps,
    Level,
)
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.frontier import Outline, make_frontier
from gpuboost.params import Params

# Deeper trees are mostly empty levels, which the host can skip.
MAX_FIXED_DEPTH = 14
FIRST_STEERED_NODES = 1023


@dataclass(frozen=True)
class TreeRoom:
    """What the trees of a fit may need. It is the same on every worker."""

    model_count: int
    cells: int  # of one histogram
    fixed_children: tuple[int, ...]  # the most nodes in each scanned level; empty if steered
    pair_capacity: int
    most_nodes: int  # per tree

    @property
    def first_node_capacity(self) -> int:
        return self.most_nodes if self.fixed_children else min(self.most_nodes, FIRST_STEERED_NODES)

    @property
    def node_ids(self) -> np.dtype[np.unsignedinteger]:
        """The narrowest type that leaves its top bit free."""
        return np.min_scalar_type(min(2 * self.most_nodes, 2**32 - 1))


def slots_per_model(children: tuple[int, ...]) -> list[int]:
    """The histograms of each fixed level. The last keeps no siblings, as nothing reads them."""
    return [*children[:-1], max(children[-1] // 2, 1)]


def buffer_slots(children: tuple[int, ...]) -> list[int]:
    """Even and odd levels take turns in two buffers."""
    slots = slots_per_model(children)
    return [max(slots[parity::2], default=0) for parity in (0, 1)]


def plan_room(
    params: Params, row_count: int, model_count: int, cells: int, histogram_bytes: int
) -> TreeRoom:
    """`row_count` is that of all workers."""
    most_splits = max(row_count - 1, 0)
    if 0 < params.max_depth < 64:
        most_splits = min(most_splits, 2**params.max_depth - 1)
    most_pairs = max(min((most_splits + 1) // 2, params.max_leaves or row_count), 1)
    slots = histogram_bytes // (8 * cells * model_count)
    limits_leaves = 0 < params.max_leaves <= most_splits
    if 0 < params.max_depth <= MAX_FIXED_DEPTH and not limits_leaves:
        children = (1, *(2 * min(2**above, most_pairs) for above in range(params.max_depth - 1)))
        if children[-1] <= 2 * MAX_PAIRS and sum(buffer_slots(children)) <= slots:
            pairs = max(children[-1] // 2, 1)
            return TreeRoom(model_count, cells, children, pairs, 2 * most_splits + 1)
    # A level's pairs and those of the level before it are in memory together.
    pairs = max(min(most_pairs, MAX_PAIRS, slots // 4), 1)
    return TreeRoom(model_count, cells, (), pairs, 2 * most_splits + 1)


class Levels(Protocol):
    def __iter__(self) -> Iterator[Level]:
        """Yield each level to be scanned, and expand nodes before the next."""


class FixedLevels:
    """Every level has room for all its nodes, so the host need not know how many there are."""

    def __init__(
        self, backend: Backend, steps: GrowthSteps, room: TreeRoom, all_rows: bool
    ) -> None:
        self.steps = steps
        buffers = [
            backend.empty((room.model_count * slots, room.cells), np.int64)
            for slots in buffer_slots(room.fixed_children)
        ]
        self.levels: list[Level] = []
        parents = None
        for depth, slots in enumerate(slots_per_model(room.fixed_children)):
            histograms = buffers[depth % 2][: room.model_count * slots]
            children = room.fixed_children[depth]
            self.levels.append(Level(children, histograms, parents, all_rows and depth == 0))
            parents = histograms

    def __iter__(self) -> Iterator[Level]:
        for level in self.levels:
            yield level
            self.steps.expand_nodes(None)


class SteeredLevels:
    """The host reads each level's gains and chooses the next nodes, as many as have room."""

    def __init__(
        self,
        backend: Backend,
        steps: GrowthSteps,
        room: TreeRoom,
        all_rows: bool,
        state: GrowthState,
        params: Params,
    ) -> None:
        self.backend, self.steps, self.room, self.all_rows = backend, steps, room, all_rows
        self.state, self.params = state, params

    def __iter__(self) -> Iterator[Level]:
        outlines = [Outline(self.params.max_depth) for _ in range(self.room.model_count)]
        frontiers = [make_frontier(self.params, outline) for outline in outlines]
        level = Level(1, self._histograms(1), None, self.all_rows)
        while True:
            may_split = [outline.fresh_may_split() for outline in outlines]
            gains = np.zeros((len(outlines), level.children))
            if scanned := any(flags.any() for flags in may_split):
                yield level
                gains = self.backend.download(self.state.fresh_gains[: gains.size])
                gains = gains.reshape(len(outlines), -1)
            for frontier, flags, fresh_gains in zip(frontiers, may_split, gains, strict=True):
                frontier.learn(fresh_gains[: len(flags)] * flags)
            queues = [frontier.wanted() for frontier in frontiers]
            if not (pairs := min(max(map(len, queues)), self.room.pair_capacity)):
                break
            chosen = [[queue.popleft() for _ in range(min(pairs, len(queue)))] for queue in queues]
            # Only the fresh nodes still have their histograms.
            subtracts = scanned and all(
                not nodes or min(nodes) >= outline.first_fresh
                for nodes, outline in zip(chosen, outlines, strict=True)
            )
            self._expand(outlines, chosen, pairs)
            parents = level.histograms if subtracts else None
            del level  # frees the histograms before those
            level = Level(2 * pairs, self._histograms(2 * pairs), parents)
        self._drop_surplus([frontier.kept() for frontier in frontiers])

    def _histograms(self, children: int) -> Array:
        return self.backend.empty((self.room.model_count * children, self.room.cells), np.int64)

    def _expand(self, outlines: list[Outline], chosen: list[list[int]], pairs: int) -> None:
        for outline, nodes in zip(outlines, chosen, strict=True):
            outline.split(nodes)
        needed = max(len(outline.depth) for outline in outlines)
        if needed > self.state.node_capacity:
            capacity = min(2 * needed, self.room.most_nodes)
            self.state.nodes = self._lengthened(self.state.nodes, capacity)
            self.state.routes = self._lengthened(self.state.routes, capacity)
        padded = np.array([nodes + [-1] * (pairs - len(nodes)) for nodes in chosen], np.int32)
        self.steps.expand_nodes(self.backend.upload(padded))

    def _lengthened(self, table: Array, capacity: int) -> Array:
        longer = self.backend.empty((table.shape[0], capacity), table.dtype)
        for model in range(table.shape[0]):
            self.backend.copy(table[model], longer[model][: table.shape[1]])
        return longer

    def _drop_surplus(self, kept: list[list[int] | None]) -> None:
        if kept[0] is None:
            return
        state, backend = self.state, self.backend
        trees, nodes, routes = map(backend.download, (state.trees, state.nodes, state.routes))
        for model, splits in enumerate(kept):
            count = trees[model]["node_count"]
            keep_splits(np.array(splits, np.intp), nodes[model, :count], routes[model, :count])
        backend.upload(nodes, state.nodes)
        backend.upload(routes, state.routes)


def keep_splits(
    splits: NDArray[np.intp], nodes: NDArray[np.void], routes: NDArray[np.void]
) -> None:
    """Undo all other splits. Rows that are already below one are sent back up to its node."""
    undone = nodes["left"] != 0
    undone[splits] = False
    nodes["left"][undone] = routes["left"][undone] = 0
    parent = nodes["parent"]
    dropped = np.flatnonzero(undone[parent[1:]]) + 1
    routes["left"][dropped] = parent[dropped]
    routes["test"][dropped] = MISSING_LEFT_BIT | BIN_MASK  # every bin goes left
