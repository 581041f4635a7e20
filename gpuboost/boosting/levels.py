"""The levels of a tree: fixed in advance where they fit in memory, else steered by the host."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import Bins
from gpuboost.backends.contracts.growth import (
    BIN_MASK,
    MAX_PAIRS,
    MISSING_LEFT_BIT,
    GrowthState,
    GrowthSteps,
    Level,
)
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.frontier import Outline, make_frontier
from gpuboost.boosting.replay import Replayed, Work
from gpuboost.params import Params

# Deeper trees are mostly empty levels, which the host can skip.
MAX_FIXED_DEPTH = 14
FIRST_STEERED_NODES = 255
STEERED_SLOTS_PER_PAIR = 4  # a level's pairs and those of the level before are in memory together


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
    def histogram_bytes(self) -> int:
        fixed = self.fixed_children
        slots = sum(buffer_slots(fixed)) if fixed else STEERED_SLOTS_PER_PAIR * self.pair_capacity
        return 8 * self.cells * self.model_count * slots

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
    pairs = max(min(most_pairs, MAX_PAIRS, slots // STEERED_SLOTS_PER_PAIR), 1)
    return TreeRoom(model_count, cells, (), pairs, 2 * most_splits + 1)


@dataclass(frozen=True, eq=False)
class LevelWork:
    """What is done to a level, whoever chose its nodes."""

    backend: Backend
    steps: GrowthSteps
    bins: Bins
    workers: Workers
    model_count: int

    @property
    def capturable(self) -> bool:
        return self.bins.resident and self.workers.count == 1

    def sum_rows(self, level: Level) -> None:
        self.steps.clear_histograms(level)
        for page in self.bins.pages():
            self.steps.partition_rows(level, page)
            self.steps.build_histograms(level, page)
        self.workers.all_reduce(level.histograms[: self.model_count * level.built])

    def find_splits(self, level: Level) -> None:
        self.sum_rows(level)
        self.steps.scan_splits(level)

    def expand_and_find_splits(self, chosen: Array, level: Level) -> None:
        self.steps.expand_nodes(chosen)
        self.find_splits(level)


class Levels(Protocol):
    @property
    def roots(self) -> Level: ...

    def grow(self) -> None:
        """Grow the planted roots into trees."""


class FixedLevels:
    """Every level has room for all its nodes, so the host need not know how many there are."""

    def __init__(self, work: LevelWork, room: TreeRoom, all_rows: bool) -> None:
        self.work = work
        buffers = [
            work.backend.empty((room.model_count * slots, room.cells), np.int64)
            for slots in buffer_slots(room.fixed_children)
        ]
        self.levels: list[Level] = []
        parents = None
        for depth, slots in enumerate(slots_per_model(room.fixed_children)):
            histograms = buffers[depth % 2][: room.model_count * slots]
            children = room.fixed_children[depth]
            self.levels.append(Level(children, histograms, parents, all_rows and depth == 0))
            parents = histograms
        self.roots = self.levels[0]

    def grow(self) -> None:
        for level in self.levels:
            self.work.find_splits(level)
            self.work.steps.expand_nodes(None)


class SteeredLevels:
    """The host reads each level's gains and chooses the next nodes, as many as have room.

    Levels take turns in two buffers. Their widths are rounded up, so that a few graphs serve all.
    """

    def __init__(
        self, work: LevelWork, room: TreeRoom, all_rows: bool, state: GrowthState, params: Params
    ) -> None:
        self.work, self.backend, self.room, self.all_rows = work, work.backend, room, all_rows
        self.state, self.params = state, params
        self._chosen = self.backend.empty(room.model_count * room.pair_capacity, np.int32)
        self._buffers = [self._histograms(1), self._histograms(0)]
        self._graphs: dict[Hashable, Work] = {}

    @property
    def roots(self) -> Level:
        return Level(1, self._buffers[0][: self.room.model_count], None, self.all_rows)

    def grow(self) -> None:
        outlines = [Outline(self.params.max_depth) for _ in range(self.room.model_count)]
        frontiers = [make_frontier(self.params, outline) for outline in outlines]
        self._run("roots", lambda: partial(self.work.find_splits, self.roots))
        turn, children, scanned = 0, 1, True
        while True:
            gains = np.zeros((len(outlines), children))
            if scanned:
                gains = self.backend.download(self.state.fresh_gains[: gains.size])
            for frontier, outline, fresh_gains in zip(
                frontiers, outlines, gains.reshape(-1, children).tolist(), strict=True
            ):
                frontier.learn(outline.within_depth(fresh_gains))
            queues = [frontier.wanted() for frontier in frontiers]
            if not (most := max(map(len, queues))):
                break
            pairs = min(1 << (most - 1).bit_length(), self.room.pair_capacity)
            chosen = [[queue.popleft() for _ in range(min(pairs, len(queue)))] for queue in queues]
            # Only the fresh nodes still have their histograms.
            subtracts = scanned and all(
                not nodes or min(nodes) >= outline.first_fresh
                for nodes, outline in zip(chosen, outlines, strict=True)
            )
            on_backend = self._choose(outlines, chosen, pairs)
            turn, children = 1 - turn, 2 * pairs
            if scanned := any(outline.may_deepen for outline in outlines):
                self._scan(on_backend, turn, subtracts)
            else:
                self.work.steps.expand_nodes(on_backend)
        self._drop_surplus(outlines, [frontier.kept() for frontier in frontiers])

    def _run(self, key: Hashable, make_work: Callable[[], Work]) -> None:
        if key not in self._graphs:
            work = make_work()
            self._graphs[key] = Replayed(self.backend, work) if self.work.capturable else work
        self._graphs[key]()

    def _histograms(self, children: int) -> Array:
        return self.backend.empty((self.room.model_count * children, self.room.cells), np.int64)

    def _scan(self, chosen: Array, turn: int, subtracts: bool) -> None:
        children = 2 * chosen.shape[1]
        slots = self.room.model_count * children
        if self._buffers[turn].shape[0] < slots:
            self._graphs.clear()
            self._buffers[turn] = None  # freed first, to stay within the budget
            self._buffers[turn] = self._histograms(children)

        def make_work() -> Work:
            parents = self._buffers[1 - turn] if subtracts else None
            level = Level(children, self._buffers[turn][:slots], parents)
            return partial(self.work.expand_and_find_splits, chosen, level)

        self._run((children, turn, subtracts), make_work)

    def _choose(self, outlines: list[Outline], chosen: list[list[int]], pairs: int) -> Array:
        """Make room for the children of the chosen nodes; returns int32 [models, pairs]."""
        for outline, nodes in zip(outlines, chosen, strict=True):
            outline.split(nodes)
        needed = max(len(outline.depth) for outline in outlines)
        if needed > self.state.node_capacity:
            self._graphs.clear()
            capacity = min(2 * needed, self.room.most_nodes)
            self.state.nodes = self._lengthened(self.state.nodes, capacity)
            self.state.routes = self._lengthened(self.state.routes, capacity)
        padded = np.array([nodes + [-1] * (pairs - len(nodes)) for nodes in chosen], np.int32)
        return self.backend.upload(padded, self._chosen[: padded.size].reshape(padded.shape))

    def _lengthened(self, table: Array, capacity: int) -> Array:
        longer = self.backend.empty((table.shape[0], capacity), table.dtype)
        for model in range(table.shape[0]):
            self.backend.copy(table[model], longer[model][: table.shape[1]])
        return longer

    def _drop_surplus(self, outlines: list[Outline], kept: list[list[int] | None]) -> None:
        state, backend = self.state, self.backend
        for model, (outline, splits) in enumerate(zip(outlines, kept, strict=True)):
            if splits is not None and (count := len(outline.depth)) > 2 * len(splits) + 1:
                tables = state.nodes[model][:count], state.routes[model][:count]
                nodes, routes = map(backend.download, tables)
                keep_splits(np.array(splits, np.intp), nodes, routes)
                backend.upload(nodes, tables[0])
                backend.upload(routes, tables[1])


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
