"""Moves rows down the trees, and lists the rows to sum. Twin: kernels/partition.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinPage
from gpuboost.backends.contracts.entries import KEY_BIN_MASK, KEY_RANK_SHIFT, Entries
from gpuboost.backends.contracts.growth import (
    BIN_MASK,
    COLUMN_SHIFT,
    MISSING_LEFT_BIT,
    UNORDERED_BIT,
    GrowthState,
    Level,
    unsampled_bit,
)
from gpuboost.backends.cpu.split import Floats, Indices
from gpuboost.numerics.ragged import search_runs

CHUNK_ROWS = 1 << 15  # temporaries stay in cache
THREADED_CHUNK_ROWS = 1 << 17  # longer calls, between which threads wait for the GIL less often
EVERY_BIN_LEFT = MISSING_LEFT_BIT | BIN_MASK
# Which child is smaller only affects speed, so it is judged from about this many rows of each.
SAMPLED_ROWS = 256


class Frontier(NamedTuple):
    """The nodes that the latest step made: tree by tree, siblings side by side; each [nodes]."""

    trees: Indices
    nodes: Indices  # within its tree
    children: Indices  # among the frontier nodes of its tree


class Families(NamedTuple):
    """What a level sums from rows: each frontier node, or with subtraction one of each pair."""

    built: Indices  # into `Frontier`; a sibling's index differs in its lowest bit
    slots: Indices  # of the level's histograms
    tree_starts: list[int]  # [trees + 1]


def choose_families(
    frontier: Frontier, level: Level, tree_count: int, sizes: NDArray[np.int64] | None
) -> Families:
    """`sizes` [frontier nodes] is needed if the level subtracts: the smaller child is built."""
    if sizes is None:
        built, trees, within = np.arange(len(frontier.nodes)), frontier.trees, frontier.children
    else:
        built = np.arange(0, len(sizes), 2) + (sizes[1::2] < sizes[::2])
        trees, within = frontier.trees[::2], frontier.children[::2] >> 1
    tree_starts = trees.searchsorted(np.arange(tree_count + 1)).tolist()
    return Families(built, trees * level.built + within, tree_starts)


class ListedRows(NamedTuple):
    rows: Indices | None  # within the page, ascending; None for all of them
    slots: Indices | None  # of each row, among its tree's built slots; None if there is one
    row_count: int
    slot_count: int

    def chunk(self, first: int, size: int) -> tuple[Indices | slice, Indices | None]:
        part = slice(first, min(first + size, self.row_count))
        slots = None if self.slots is None else self.slots[part].astype(np.intp)
        return part if self.rows is None else self.rows[part], slots


def chunks(page: BinPage, threaded: bool) -> list[slice]:
    size = THREADED_CHUNK_ROWS if threaded else CHUNK_ROWS
    starts = range(0, page.row_count, size)
    return [slice(first, min(first + size, page.row_count)) for first in starts]


def page_node_ids(state: GrowthState, tree: int, page: BinPage) -> NDArray[Any]:
    node_ids: NDArray[Any] = state.node_of_row[tree]
    return node_ids[page.first_row : page.first_row + page.row_count]


def entry_bins(entries: Entries, rows: slice, columns: Indices) -> NDArray[np.uint8]:
    """Each row's bin in a column of its own. Twin: kernels/entries.cuh."""
    keys = entries.absent_keys.take(columns)
    if len(entries.keys):
        starts, ends = entries.row_starts[rows], entries.row_starts[1:][rows]
        places = search_runs(entries.keys, starts, ends, keys | KEY_BIN_MASK)
        found = entries.keys.take(places - 1, mode="wrap")
        keys = np.where((places > starts) & ((found ^ keys) >> KEY_RANK_SHIFT == 0), found, keys)
    bins: NDArray[np.uint8] = keys.astype(np.uint8)
    return bins


class Router:
    """Takes rows of a page one node down their trees. No training row is ever further behind.

    Lookups use mode="wrap" throughout the twins, as it is the fastest; no index is out of range.
    """

    def __init__(self, state: GrowthState, page: BinPage, undone_splits: bool = False) -> None:
        """`undone_splits`: some routes may lead up the tree, from nodes that were dropped."""
        self.state, self.page = state, page
        self.unsampled = unsampled_bit(state.node_of_row.dtype)
        self.node_counts = state.trees["node_count"].tolist()
        routes = state.routes[:, : max(self.node_counts)]
        self.values, nodes = routes["value"], np.arange(routes.shape[1], dtype=np.int32)
        is_leaf = routes["left"] == 0
        self.left = np.where(is_leaf, nodes, routes["left"])
        self.test = np.where(is_leaf, EVERY_BIN_LEFT, routes["test"])
        self.column_start = (self.test >> COLUMN_SHIFT) * np.intp(page.row_count)
        self.left_bins = state.nodes["split"]["left_bins"] if state.layout.unordered.any() else None
        if undone_splits:
            for left, node_count in zip(self.left, self.node_counts, strict=True):
                climbing = (left[:node_count] < nodes[:node_count]).nonzero()[0]
                while len(climbing := climbing[left[left[climbing]] < left[climbing]]):
                    left[climbing] = left[left[climbing]]

    def step(self, tree: int, nodes: NDArray[Any], rows: slice) -> NDArray[np.int32]:
        nodes = nodes.astype(np.intp)
        test = self.test[tree].take(nodes, mode="wrap")
        if self.page.columns is None:
            assert self.page.entries is not None
            bins = entry_bins(self.page.entries, rows, test >> COLUMN_SHIFT)
        else:
            cells = self.column_start[tree].take(nodes, mode="wrap")
            cells += np.arange(len(nodes))
            bins = self.page.columns.reshape(-1)[rows.start :].take(cells, mode="wrap")
        # Subtracting one in uint8 moves the missing bin from below all others to above them.
        offset = (test & MISSING_LEFT_BIT == 0).view(np.uint8)
        goes_right = bins - offset > test.astype(np.uint8) - offset
        if self.left_bins is not None:
            at = (test & UNORDERED_BIT != 0).nonzero()[0]
            set_bins = bins[at]
            words = self.left_bins[tree][nodes[at], set_bins >> 5]
            goes_right[at] = words >> (set_bins & 31) & 1 == 0
        moved: NDArray[np.int32] = self.left[tree].take(nodes, mode="wrap")
        moved += goes_right
        return moved

    def move(self, tree: int, rows: slice) -> None:
        ids = page_node_ids(self.state, tree, self.page)[rows]
        moved = self.step(tree, ids & self.unsampled - 1, rows)
        ids &= self.unsampled
        ids |= moved.astype(ids.dtype)

    def descend(self, tree: int, rows: slice) -> NDArray[np.int32]:
        """From the root to the leaves."""
        nodes = np.zeros(rows.stop - rows.start, np.int32)
        for _ in range(self.state.nodes["depth"][tree, : self.node_counts[tree]].max()):
            nodes = self.step(tree, nodes, rows)
        return nodes

    def add_leaves(self, margins: Floats, from_root: bool, tree: int, rows: slice) -> None:
        node_count = self.node_counts[tree]
        if from_root:
            nodes = self.descend(tree, rows)
        else:
            ids = page_node_ids(self.state, tree, self.page)[rows]
            nodes = self.step(tree, ids & self.unsampled - 1, rows)
        values = self.values[tree, :node_count].take(nodes, mode="wrap")
        margins[self.state.settings["margin"][tree], self.page.first_row :][rows] += values


def _frontier_of_rows(ids: NDArray[Any], first_frontier: int, frontier_count: int) -> NDArray[Any]:
    """Each row's place in the frontier; `frontier_count` if unsampled or in an older node."""
    children: NDArray[Any] = np.minimum(ids - first_frontier, frontier_count)
    return children


def child_sizes(ids: NDArray[Any], first_frontier: int, frontier_count: int) -> NDArray[np.intp]:
    """In proportion to the rows of each frontier node, roughly."""
    stride = len(ids) // (SAMPLED_ROWS * frontier_count) | 1
    children = _frontier_of_rows(ids[::stride], first_frontier, frontier_count)
    return np.bincount(children, minlength=frontier_count + 1)[:-1]


def list_rows(ids: NDArray[Any], first_frontier: int, built: Indices, family: int) -> ListedRows:
    """The rows of the `built` children, one of every `family`."""
    frontier_count = family * len(built)
    children = _frontier_of_rows(ids, first_frontier, frontier_count)
    if len(built) == 1:
        rows = (children == int(built[0])).nonzero()[0]
        return ListedRows(None if len(rows) == len(ids) else rows, None, len(rows), 1)
    is_built = np.zeros(frontier_count + 1, np.bool_)
    is_built[built] = True
    listed = np.empty(len(ids), np.bool_)
    for first in range(0, len(ids), CHUNK_ROWS):
        part = slice(first, first + CHUNK_ROWS)
        is_built.take(children[part], mode="wrap", out=listed[part])
    rows = listed.nonzero()[0]
    return ListedRows(rows, children.take(rows, mode="wrap") // family, len(rows), len(built))
