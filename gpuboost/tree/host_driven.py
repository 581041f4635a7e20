"""Levels whose nodes the host chooses: for limited leaves, very deep trees and tight memory."""

from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import BIN_MASK, MISSING_LEFT_BIT, GrowthState, Level
from gpuboost.backends.contracts.memory import Array
from gpuboost.tree.batch import Batch
from gpuboost.tree.capacity import TreeCapacity
from gpuboost.tree.levels import LevelWork
from gpuboost.tree.node_queue import NodeQueue, Outline, make_queue
from gpuboost.tree.replay import Replayed, Work

# On a small table a wait costs more than a step, so the GPU chooses the nodes for some steps.
MOST_ROWS_AHEAD = 2_000_000  # of all trees; past this, a step in vain costs more than a wait
MOST_NODES_AHEAD = 4096  # in a tree, for shared memory
REMEMBERED_TREES = 2


@runtime_checkable
class ChoosesNodes(Protocol):
    def choose_nodes(self, max_splits: Array, chosen: Array) -> None:
        """Write frontier nodes that best-first growth may split to `chosen`, for `expand_nodes`."""


class HostDrivenLevels:
    """The host reads each level's gains and chooses the next nodes, as many as have room.

    Levels take turns in two buffers. Their widths are rounded up, so that a few graphs serve all.
    """

    def __init__(
        self,
        work: LevelWork,
        capacity: TreeCapacity,
        all_rows: bool,
        state: GrowthState,
        batch: Batch,
    ) -> None:
        self.work, self.backend, self.capacity = work, work.backend, capacity
        self.all_rows, self.state = all_rows, state
        self.params = [tree.params for tree in batch.trees]
        self._chosen = self.backend.empty(capacity.tree_count * capacity.pair_capacity, np.int32)
        self._buffers = [self._histograms(1), self._histograms(0)]
        self._graphs: dict[Hashable, Work] = {}
        self._widest = 1  # the most pairs that the host has chosen in a step
        self._depths: deque[int] = deque(maxlen=REMEMBERED_TREES)
        self._max_splits: Array | None = None
        if (
            isinstance(work.steps, ChoosesNodes)
            and work.capturable
            and state.tree_count * state.row_count <= MOST_ROWS_AHEAD
            and all(each.max_leaves and each.grow_policy == "lossguide" for each in self.params)
        ):
            splits = [min(each.max_leaves - 1, MOST_NODES_AHEAD) for each in self.params]
            self._max_splits = self.backend.upload(np.array(splits, np.int32))

    @property
    def roots(self) -> Level:
        return Level(1, self._buffers[0][: self.capacity.tree_count], None, self.all_rows)

    def grow(self) -> None:
        outlines = [Outline(params.max_depth) for params in self.params]
        node_queues = list(map(make_queue, self.params, outlines))
        self._run("roots", lambda: partial(self.work.find_splits, self.roots))
        turn, children, scanned, tables = 0, 1, True, None
        if widths := self._widths_ahead():
            for pairs in widths:
                turn, children = 1 - turn, 2 * pairs
                self._scan(self._chosen_nodes(pairs), turn, subtracts=True, chooses=True)
            tables = self.backend.download(self.state.nodes)
            for node_queue, outline, nodes in zip(node_queues, outlines, tables, strict=True):
                node_queue.learn(outline.read(nodes, len(widths)))
        else:
            self._learn(node_queues, outlines, children, scanned)
        while any(queues := [node_queue.wanted() for node_queue in node_queues]):
            most, tables = max(map(len, queues)), None
            pairs = min(1 << (most - 1).bit_length(), self.capacity.pair_capacity)
            self._widest = max(self._widest, pairs)
            chosen = [[queue.popleft() for _ in range(min(pairs, len(queue)))] for queue in queues]
            # Only the frontier nodes still have their histograms.
            subtracts = scanned and all(
                not nodes or min(nodes) >= outline.first_frontier
                for nodes, outline in zip(chosen, outlines, strict=True)
            )
            on_backend = self._choose(outlines, chosen, pairs)
            turn, children = 1 - turn, 2 * pairs
            if scanned := any(outline.may_deepen for outline in outlines):
                self._scan(on_backend, turn, subtracts)
            else:
                self.work.steps.expand_nodes(on_backend)
            self._learn(node_queues, outlines, children, scanned)
        kept = [node_queue.kept() for node_queue in node_queues]
        by_tree = zip(outlines, kept, strict=True)
        depths = (outline.depth[node] + 1 for outline, splits in by_tree for node in splits or ())
        self._depths.append(max(depths, default=0))
        self._drop_surplus(outlines, kept, tables)

    def _widths_ahead(self) -> list[int]:
        """The pairs in each step that the GPU takes unwatched: what recent trees needed."""
        if self._max_splits is None or self.state.node_capacity > MOST_NODES_AHEAD:
            return []
        deepest = max(params.max_depth or MOST_NODES_AHEAD for params in self.params)
        steps = min(max(self._depths) + 1, deepest) if self._depths else 0
        return [min(1 << step, self._widest) for step in range(steps)]

    def _learn(
        self, node_queues: list[NodeQueue], outlines: list[Outline], children: int, scanned: bool
    ) -> None:
        gains = np.zeros((len(outlines), children))
        if scanned:
            gains = self.backend.download(self.state.frontier_gains[: gains.size])
        for node_queue, outline, frontier_gains in zip(
            node_queues, outlines, gains.reshape(-1, children).tolist(), strict=True
        ):
            node_queue.learn(frontier_gains[: len(outline.depth) - outline.first_frontier])

    def _run(self, key: Hashable, make_work: Callable[[], Work]) -> None:
        if key not in self._graphs:
            work = make_work()
            self._graphs[key] = Replayed(self.backend, work) if self.work.capturable else work
        self._graphs[key]()

    def _histograms(self, children: int) -> Array:
        slots = self.capacity.tree_count * children
        return self.backend.empty((slots, self.capacity.cells), np.int64)

    def _scan(self, chosen: Array, turn: int, subtracts: bool, chooses: bool = False) -> None:
        children = 2 * chosen.shape[1]
        slots = self.capacity.tree_count * children
        if self._buffers[turn].shape[0] < slots:
            self._graphs.clear()
            self._buffers[turn] = None  # freed first, to stay within the budget
            self._buffers[turn] = self._histograms(children)

        def make_work() -> Work:
            parents = self._buffers[1 - turn] if subtracts else None
            level = Level(children, self._buffers[turn][:slots], parents)
            if chooses:
                return partial(_choose_and_step, self.work, self._max_splits, chosen, level)
            return partial(self.work.expand_and_find_splits, chosen, level)

        self._run((children, turn, subtracts, chooses), make_work)

    def _chosen_nodes(self, pairs: int) -> Array:
        trees = self.capacity.tree_count
        return self._chosen[: trees * pairs].reshape((trees, pairs))

    def _choose(self, outlines: list[Outline], chosen: list[list[int]], pairs: int) -> Array:
        """Make room for the children of the chosen nodes; returns int32 [trees, pairs]."""
        for outline, nodes in zip(outlines, chosen, strict=True):
            outline.split(nodes)
        needed = max(len(outline.depth) for outline in outlines)
        if needed > self.state.node_capacity:
            self._graphs.clear()
            capacity = min(2 * needed, self.capacity.most_nodes)
            self.state.nodes = self._lengthened(self.state.nodes, capacity)
            self.state.routes = self._lengthened(self.state.routes, capacity)
        padded = np.array([nodes + [-1] * (pairs - len(nodes)) for nodes in chosen], np.int32)
        return self.backend.upload(padded, self._chosen_nodes(pairs))

    def _lengthened(self, table: Array, capacity: int) -> Array:
        longer = self.backend.empty((table.shape[0], capacity), table.dtype)
        for tree in range(table.shape[0]):
            self.backend.copy(table[tree], longer[tree][: table.shape[1]])
        return longer

    def _drop_surplus(
        self,
        outlines: list[Outline],
        kept: list[list[int] | None],
        on_host: NDArray[np.void] | None,
    ) -> None:
        """`on_host` is a copy of the nodes, if one is up to date."""
        state, backend = self.state, self.backend
        for tree, (outline, splits) in enumerate(zip(outlines, kept, strict=True)):
            if splits is not None and (count := len(outline.depth)) > 2 * len(splits) + 1:
                tables = state.nodes[tree][:count], state.routes[tree][:count]
                nodes = backend.download(tables[0]) if on_host is None else on_host[tree][:count]
                routes = backend.download(tables[1])
                keep_splits(np.array(splits, np.intp), nodes, routes)
                backend.upload(nodes, tables[0])
                backend.upload(routes, tables[1])


def _choose_and_step(work: LevelWork, max_splits: Array, chosen: Array, level: Level) -> None:
    cast(ChoosesNodes, work.steps).choose_nodes(max_splits, chosen)
    work.expand_and_find_splits(chosen, level)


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
