"""Moves rows down the trees, and lists the rows to sum. Twin: kernels/partition.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinPage
from gpuboost.backends.contracts.growth import (
    BIN_MASK,
    COLUMN_SHIFT,
    MISSING_LEFT_BIT,
    UNORDERED_BIT,
    GrowthState,
    Level,
    resting_bit,
)
from gpuboost.backends.cpu.split import Indices

CHUNK_ROWS = 1 << 15  # temporaries stay in cache


class ListedRows(NamedTuple):
    rows: Indices | None  # within the page, ascending; None for all of them
    slots: Indices  # of each row, among its model's built slots


class Walker:
    """Takes rows of a page one node down one tree."""

    def __init__(self, state: GrowthState, model: int, page: BinPage) -> None:
        assert page.columns is not None
        node_count = state.trees[model]["node_count"]
        routes = state.routes[model, :node_count]
        self.bins = page.columns.reshape(-1)
        self.splits = routes["left"] != 0
        test = np.where(self.splits, routes["test"], MISSING_LEFT_BIT | BIN_MASK)
        self.column_start = (test >> COLUMN_SHIFT).astype(np.intp) * page.row_count
        self.left = np.where(self.splits, routes["left"], np.arange(node_count))
        # Subtracting one in uint8 moves the missing bin from below all others to above them.
        self.offset = (test & MISSING_LEFT_BIT == 0).astype(np.uint8)
        self.first_right = ((test & BIN_MASK) + 1 - self.offset).astype(np.uint16)
        self.unordered = test & UNORDERED_BIT != 0
        self.left_bins = state.nodes[model]["split"]["left_bins"] if self.unordered.any() else None

    def step(self, nodes: Indices, rows: Indices) -> Indices:
        bins = self.bins.take(self.column_start.take(nodes) + rows)
        goes_right = bins - self.offset.take(nodes) >= self.first_right.take(nodes)
        if self.left_bins is not None:
            at = np.flatnonzero(self.unordered.take(nodes))
            goes_right[at] = self.left_bins[nodes[at], bins[at] // 32] >> bins[at] % 32 & 1 == 0
        moved: Indices = self.left.take(nodes) + goes_right
        return moved

    def descend(self, nodes: Indices, rows: Indices) -> Indices:
        while self.splits.take(nodes).any():
            nodes = self.step(nodes, rows)
        return nodes


def chunks(page: BinPage) -> list[slice]:
    starts = range(0, page.row_count, CHUNK_ROWS)
    return [slice(first, min(first + CHUNK_ROWS, page.row_count)) for first in starts]


def page_node_ids(state: GrowthState, model: int, page: BinPage) -> NDArray[Any]:
    node_ids: NDArray[Any] = state.node_of_row[model]
    return node_ids[page.first_row : page.first_row + page.row_count]


def move_rows(state: GrowthState, model: int, page: BinPage, to_leaves: bool) -> None:
    walker, node_ids = Walker(state, model, page), page_node_ids(state, model, page)
    resting = resting_bit(node_ids.dtype)
    walk = walker.descend if to_leaves else walker.step
    for rows in chunks(page):
        ids = node_ids[rows]
        nodes = walk((ids & resting - 1).astype(np.intp), np.arange(rows.start, rows.stop))
        ids &= resting
        ids |= nodes.astype(ids.dtype)


def partition_rows(state: GrowthState, model: int, level: Level, page: BinPage) -> ListedRows:
    tree = state.trees[model]
    fresh = state.nodes[model, tree["first_fresh"] : tree["node_count"]]
    first_slot = model * level.built
    if level.all_rows:
        fresh["slot"] = first_slot
        return ListedRows(None, np.zeros(page.row_count, np.intp))
    move_rows(state, model, page, to_leaves=False)
    # Resting rows and those of older nodes come out past the last child.
    node_ids = page_node_ids(state, model, page)
    children = np.minimum(node_ids - node_ids.dtype.type(tree["first_fresh"]), len(fresh))
    slot_of_child = np.arange(len(fresh))
    built = np.append(np.ones(len(fresh), bool), False)
    if level.parents is not None:
        sizes = fresh["hessian"]
        if state.builds_by_rows:
            sizes = np.bincount(children, minlength=len(fresh))[: len(fresh)]
        built[1:-1:2] = sizes[1::2] < sizes[::2]
        built[:-1:2] = ~built[1:-1:2]
        slot_of_child //= 2
    fresh["slot"] = first_slot + slot_of_child + ~built[:-1] * state.model_count * level.built
    rows = np.flatnonzero(built.take(children))
    return ListedRows(rows, slot_of_child.take(children.take(rows)))


def add_leaves(
    state: GrowthState, model: int, page: BinPage, margins: NDArray[np.float64], from_root: bool
) -> None:
    walker = Walker(state, model, page)
    values = state.routes[model]["value"].copy()
    margins = margins[model, page.first_row :]
    for rows in chunks(page):
        if from_root:
            nodes = np.zeros(rows.stop - rows.start, np.intp)
        else:
            ids = page_node_ids(state, model, page)[rows]
            nodes = (ids & resting_bit(ids.dtype) - 1).astype(np.intp)
        margins[rows] += values.take(walker.descend(nodes, np.arange(rows.start, rows.stop)))
