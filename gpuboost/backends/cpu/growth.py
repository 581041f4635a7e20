"""Runs the twins that grow trees, model by model."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, BinLayout, BinPage
from gpuboost.backends.contracts.growth import GrowthState, Level
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cpu import expand, histogram, partition, roots, scan
from gpuboost.backends.cpu.histogram import HistogramLayout
from gpuboost.backends.cpu.threads import Threads

SCAN_CELLS = 1 << 15  # nodes times cells per call, which keeps the temporaries in cache
THREADED_ROWS = 1 << 14  # with fewer, threads cost more than they save


class CpuGrowth:
    def __init__(self, threads: Threads) -> None:
        self.threads = threads

    def histogram_cells(self, layout: BinLayout) -> int:
        return 2 * int(layout.bin_count.sum())

    def by_column(self, layout: BinLayout, histogram: NDArray[np.int64]) -> NDArray[np.int64]:
        cells = HistogramLayout(layout)
        bins = np.arange(cells.bin_total) - cells.starts[cells.rank_of_cell]
        sums = np.zeros((2, layout.column_count, COLUMN_BINS), np.int64)
        sums[:, cells.columns[cells.rank_of_cell], bins] = histogram.reshape(2, -1)
        return sums

    def start_margins(self, intercepts: Array, base_margin: Array | None, margins: Array) -> None:
        roots.start_margins(intercepts, base_margin, margins)

    def prepare(self, state: GrowthState) -> "CpuGrowthSteps":
        return CpuGrowthSteps(self.threads, state)


class CpuGrowthSteps:
    def __init__(self, threads: Threads, state: GrowthState) -> None:
        self.threads, self.state = threads, state
        self.models = range(state.model_count)
        self.cells = HistogramLayout(state.layout)
        self.listed: dict[int, partition.ListedRows] = {}

    def start_trees(self) -> None:
        for model in self.models:
            roots.start_trees(self.state, model)

    def plant_roots(self) -> None:
        for model in self.models:
            roots.plant_root(self.state, model)

    def clear_histograms(self, level: Level) -> None:
        trees, family = self.state.trees, level.children // level.built
        for model, fresh_count in enumerate(trees["node_count"] - trees["first_fresh"]):
            level.histograms[model * level.built :][: fresh_count // family] = 0

    def partition_rows(self, level: Level, page: BinPage) -> None:
        trees = self.state.trees
        self.listed = {
            model: partition.partition_rows(self.state, model, level, page)
            for model in self.models
            if trees[model]["first_fresh"] < trees[model]["node_count"]
        }

    def build_histograms(self, level: Level, page: BinPage) -> None:
        columns = np.arange(self.state.layout.column_count)
        for model, listed in self.listed.items():
            if self.state.trees[model]["non_finite"]:
                continue
            shares = self.threads.count if len(listed.slots) >= THREADED_ROWS else 1
            self.threads.map(
                partial(
                    histogram.build_histograms, self.state, model, level, page, listed, self.cells
                ),
                np.array_split(columns, min(shares, len(columns))),
            )

    def scan_splits(self, level: Level) -> None:
        state = self.state
        state.fresh_gains[: state.model_count * level.children] = 0
        batch = max(SCAN_CELLS // self.cells.bin_total, 1)
        for model in self.models:
            fresh = np.arange(state.trees[model]["first_fresh"], state.trees[model]["node_count"])
            for first in range(0, len(fresh), batch):
                scan.scan_splits(state, model, level, fresh[first : first + batch], self.cells)

    def expand_nodes(self, chosen: Array | None) -> None:
        for model in self.models:
            expand.expand_nodes(self.state, model, None if chosen is None else chosen[model])

    def settle_rows(self, page: BinPage) -> None:
        for model in self.models:
            partition.move_rows(self.state, model, page, to_leaves=True)

    def add_leaves(self, page: BinPage, margins: Array, from_root: bool) -> None:
        for model in self.models:
            partition.add_leaves(self.state, model, page, margins, from_root)
