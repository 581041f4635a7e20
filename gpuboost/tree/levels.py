"""The work on one level of a tree, and levels that are fixed in advance."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.contracts.bins import Bins
from gpuboost.backends.contracts.growth import GrowthSteps, Level
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.tree.capacity import TreeCapacity, buffer_slots, slots_per_tree


@dataclass(frozen=True, eq=False)
class LevelWork:
    """What is done to a level, whoever chose its nodes."""

    backend: Backend
    steps: GrowthSteps
    bins: Bins
    workers: Workers
    tree_count: int

    @property
    def capturable(self) -> bool:
        return self.bins.resident and self.workers.count == 1

    def sum_rows(self, level: Level) -> None:
        self.steps.clear_histograms(level)
        for page in self.bins.pages():
            self.steps.partition_rows(level, page)
            self.steps.build_histograms(level, page)
        self.workers.all_reduce(level.histograms[: self.tree_count * level.built])

    def find_splits(self, level: Level) -> None:
        self.sum_rows(level)
        self.steps.scan_splits(level)

    def expand_and_find_splits(self, chosen: Array, level: Level) -> None:
        self.steps.expand_nodes(chosen)
        self.find_splits(level)


class StaticLevels:
    """Every level has room for all its nodes, so the host need not know how many there are."""

    def __init__(self, work: LevelWork, capacity: TreeCapacity, all_rows: bool) -> None:
        self.work = work
        buffers = [
            work.backend.empty((capacity.tree_count * slots, capacity.cells), np.int64)
            for slots in buffer_slots(capacity.static_children)
        ]
        self.levels: list[Level] = []
        parents = None
        for depth, slots in enumerate(slots_per_tree(capacity.static_children)):
            histograms = buffers[depth % 2][: capacity.tree_count * slots]
            children = capacity.static_children[depth]
            self.levels.append(Level(children, histograms, parents, all_rows and depth == 0))
            parents = histograms
        self.roots = self.levels[0]

    def grow(self) -> None:
        for level in self.levels:
            self.work.find_splits(level)
            self.work.steps.expand_nodes(None)
