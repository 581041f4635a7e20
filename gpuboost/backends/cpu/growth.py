"""Runs the twins that grow trees: those on rows tree by tree, those on nodes for all at once."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import ANY_FOLD, COLUMN_BINS, BinLayout, BinPage
from gpuboost.backends.contracts.entries import Entries
from gpuboost.backends.contracts.growth import GrowthState, Level
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cpu import expand, packing, partition, roots, scan, split
from gpuboost.backends.cpu.entries import EntryCells
from gpuboost.backends.cpu.histogram import HistogramLayout, Summation
from gpuboost.backends.cpu.partition import Families, Frontier, choose_families
from gpuboost.backends.cpu.split import Indices
from gpuboost.numerics.threads import Threads

Item = TypeVar("Item")

SCAN_CELLS = 1 << 16  # nodes times cells per call, which keeps the temporaries in cache
THREADED_CALL = 1 << 17  # a call on fewer values ends before a waiting thread has woken
MOST_THREADS = 4  # more would only queue for the GIL between NumPy's calls


class CpuGrowth:
    def __init__(self, threads: Threads) -> None:
        self.threads = threads

    def histogram_cells(self, layout: BinLayout) -> int:
        return 2 * int(layout.bin_count.sum())

    def by_column(self, layout: BinLayout, histogram: NDArray[np.int64]) -> NDArray[np.int64]:
        cells = HistogramLayout(layout)
        by_kind = histogram.reshape(-1, cells.bin_total)
        sums = np.zeros((len(by_kind), layout.column_count, COLUMN_BINS), np.int64)
        sums[:, cells.columns[cells.place_of_cell], cells.bin_of_cell] = by_kind
        return sums

    def place_entries(self, layout: BinLayout, entries: Entries) -> Entries:
        return entries

    def start_margins(self, intercepts: Array, base_margin: Array | None, margins: Array) -> None:
        roots.start_margins(intercepts, base_margin, margins)

    def prepare(self, state: GrowthState) -> "CpuGrowthSteps":
        return CpuGrowthSteps(self.threads, state)


class CpuGrowthSteps:
    frontier: Frontier
    families: Families

    def __init__(self, threads: Threads, state: GrowthState) -> None:
        self.threads, self.state = threads, state
        self.trees = range(state.tree_count)
        self.every_column = HistogramLayout(state.layout)
        self.cells = [self.every_column for _ in self.trees]
        self.leaders = np.zeros(state.tree_count, np.intp)  # the first tree with the same cells
        self.sums_fit_float64 = [False for _ in self.trees]
        self.lanes: list[packing.Lane] = []
        self.entry_cells: EntryCells | None = None

    def start_trees(self) -> None:
        for tree in self.trees:
            roots.start_trees(self.state, tree)

    def init_roots(self) -> None:
        state, settings = self.state, self.state.settings
        self.sums_fit_float64 = [bits < 53 for bits in roots.init_roots(state)]
        trees = np.arange(state.tree_count)
        self.frontier = Frontier(trees, 0 * trees, 0 * trees)
        has_folds = (state.layout.fold != ANY_FOLD).any()
        samples = settings["tree_features"] < settings["feature_count"]
        if has_folds or samples.any():
            # A fold's trees share their cells, and so their scans, unless they draw columns.
            keys = np.where(samples, -1 - trees, settings["fold"] * has_folds)
            _, firsts, key_of_tree = np.unique(keys, return_index=True, return_inverse=True)
            distinct = [self._tree_columns(tree) for tree in firsts.tolist()]
            self.cells, self.leaders = [distinct[key] for key in key_of_tree], firsts[key_of_tree]

    def clear_histograms(self, level: Level) -> None:
        family = level.children // level.built
        for tree, (_, frontier_count) in enumerate(self._frontier_ranges()):
            slots = level.histograms[tree * level.built :][: frontier_count // family]
            slots[:, : len(self.state.sum_kinds) * self.cells[tree].bin_total] = 0

    def partition_rows(self, level: Level, page: BinPage) -> None:
        state, frontier = self.state, self.frontier
        growing = [(tree, span) for tree, span in enumerate(self._frontier_ranges()) if span[1]]
        if growing and frontier.nodes[0] != 0:
            self._on_rows(partition.Router(state, page).move, [each[0] for each in growing], page)
        sizes = None
        if level.parents is not None and state.builds_by_rows and growing:
            counted = [partition.child_sizes(state.node_of_row[m], *span) for m, span in growing]
            sizes = np.concatenate(counted)
        elif level.parents is not None:
            sizes = state.nodes["hessian"][frontier.trees, frontier.nodes]
        self.families = choose_families(frontier, level, state.tree_count, sizes)

    def build_histograms(self, level: Level, page: BinPage) -> None:
        state, family = self.state, level.children // level.built
        built = self.frontier.children[self.families.built]
        for tree, (start, stop) in enumerate(pairwise(self.families.tree_starts)):
            if start == stop or state.trees["non_finite"][tree]:
                continue
            ids = partition.page_node_ids(state, tree, page)
            first_frontier = int(state.trees["first_frontier"][tree])
            listed = partition.list_rows(ids, first_frontier, built[start:stop], family)
            histograms = level.histograms[tree * level.built :]
            self._sum(Summation(state, tree, page, listed, self.cells[tree], histograms))

    def scan_splits(self, level: Level) -> None:
        state = self.state
        state.frontier_gains[: state.tree_count * level.children] = 0
        family = level.children // level.built
        leaders, batches = self.leaders[self.frontier.trees[self.families.built]], []
        for tree in dict.fromkeys(leaders.tolist()):
            own = (leaders == tree).nonzero()[0]
            size = max(SCAN_CELLS // (family * self.cells[tree].bin_total), 1)
            batches += [own[first : first + size] for first in range(0, len(own), size)]
        shares = self._thread_count(family * self.cells[0].bin_total)
        self._share(partial(self._scan, level, self._usable_columns()), batches, shares)

    def expand_nodes(self, chosen: Array | None) -> None:
        self.frontier = expand.expand_nodes(self.state, self.frontier, chosen)

    def assign_leaves(self, page: BinPage) -> None:
        router = partition.Router(self.state, page, undone_splits=True)
        self._on_rows(router.move, self.trees, page)

    def find_leaves(self, page: BinPage, leaves: Array) -> None:
        router = partition.Router(self.state, page)

        def find(tree: int, rows: slice) -> None:
            leaves[tree, page.first_row :][rows] = router.descend(tree, rows)

        self._on_rows(find, self.trees, page)

    def add_leaves(self, page: BinPage, margins: Array, from_root: bool) -> None:
        router = partition.Router(self.state, page, undone_splits=not from_root)
        self._on_rows(partial(router.add_leaves, margins, from_root), self.trees, page)

    def _tree_columns(self, tree: int) -> HistogramLayout:
        layout, fold = self.state.layout, self.state.settings["fold"][tree]
        usable = split.sampled_features(self.state, tree, None)[0, layout.feature]
        return HistogramLayout(layout, usable & ((layout.fold == ANY_FOLD) | (layout.fold == fold)))

    def _usable_columns(self) -> NDArray[np.bool_] | None:
        """Which columns each frontier node may cut; [nodes, columns], None for all."""
        state, frontier, settings = self.state, self.frontier, self.state.settings
        usable = None
        if self.every_column.has_unordered:
            usable = np.tile(~state.layout.unordered, (len(frontier.nodes), 1))
        by_node = settings["node_features"] < settings["tree_features"]
        if by_node.any() or state.feature_groups is not None:
            if usable is None:
                usable = np.ones((len(frontier.nodes), state.layout.column_count), np.bool_)
            allowed = split.allowed_features(state, frontier.trees, frontier.nodes)
            if allowed is not None:
                usable &= allowed[:, state.layout.feature]
        return usable

    def _frontier_ranges(self) -> list[tuple[int, int]]:
        """Each tree's first frontier node, and how many it has."""
        spans = self.state.trees[["first_frontier", "node_count"]].tolist()
        return [(first, end - first) for first, end in spans]

    def _sum(self, summation: Summation) -> None:
        if (entries := summation.page.entries) is not None:
            self.entry_cells = self.entry_cells or EntryCells(entries, self.every_column)
            self.entry_cells.add(summation)
        elif packing.pays(summation) and self.sums_fit_float64[summation.tree]:
            assert summation.page.columns is not None
            self.lanes = self.lanes or packing.pack(summation.page.columns, self.state.layout)
            shares = self._thread_count(summation.listed.row_count)
            groups = packing.lane_groups(summation, self.lanes, shares)
            self._share(partial(packing.add_lanes, summation, shares > 1), groups, shares)
        else:
            summation.add_cells()

    def _scan(self, level: Level, usable: NDArray[np.bool_] | None, families: Indices) -> None:
        state, frontier = self.state, self.frontier
        cells = self.cells[frontier.trees[self.families.built[families[0]]]]
        members, histograms = scan.family_histograms(
            state, level, frontier, self.families, families, len(state.sum_kinds) * cells.bin_total
        )
        trees = frontier.trees[members]
        if usable is not None:
            usable = usable[members][:, cells.columns]
        scanned = scan.Scanned(trees, frontier.nodes[members], histograms, usable)
        gains = scan.scan_splits(state, scanned, cells)
        state.frontier_gains[trees * level.children + frontier.children[members]] = gains

    def _on_rows(
        self, work: Callable[[int, slice], None], trees: Sequence[int], page: BinPage
    ) -> None:
        shares = self._thread_count(page.row_count)
        tasks = [(tree, rows) for tree in trees for rows in partition.chunks(page, shares > 1)]
        self._share(lambda task: work(*task), tasks, shares)

    def _thread_count(self, call_size: int) -> int:
        """As many as pay, if one NumPy call can take this many values."""
        return 1 if call_size < THREADED_CALL else min(self.threads.count, MOST_THREADS)

    def _share(self, work: Callable[[Item], None], items: Sequence[Item], shares: int) -> None:
        """Do the work on every item, in so many threads."""
        waiting = iter(items)

        def take_items(_: int) -> None:
            for item in waiting:
                work(item)

        self.threads.map(take_items, range(min(shares, len(items))))
