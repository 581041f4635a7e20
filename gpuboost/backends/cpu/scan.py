"""Finds the best threshold of every frontier node. Twin: kernels/scan.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import MISSING_BIN
from gpuboost.backends.contracts.growth import (
    COLUMN_SHIFT,
    MISSING_LEFT_BIT,
    SPLIT,
    TIE_RANK_SHIFT,
    GrowthState,
    Level,
)
from gpuboost.backends.cpu.category_scan import offer_category_splits
from gpuboost.backends.cpu.histogram import HistogramLayout
from gpuboost.backends.cpu.partition import Families, Frontier
from gpuboost.backends.cpu.split import (
    NO_BIN,
    Fixed,
    Floats,
    Indices,
    SplitParams,
    drawn_bins,
    leaf_weight,
    node_score,
    node_split_params,
    split_gain,
)

# Picking out the candidates pays when they are under this share of at least so many cells.
PICKED_SHARE = 0.45
PICKED_CELLS = 1 << 11
SPLIT_BYTES = np.dtype((np.void, SPLIT.itemsize))  # copied whole, not field by field


class Scanned(NamedTuple):
    """Nodes that are scanned together."""

    trees: Indices
    nodes: Indices
    histograms: Fixed  # [nodes, kinds of sum, cells]
    usable: NDArray[np.bool_] | None  # [nodes, columns of `cells`]; None if all are

    def some(self, kept: NDArray[np.bool_]) -> "Scanned":
        usable = None if self.usable is None else self.usable[kept]
        return Scanned(self.trees[kept], self.nodes[kept], self.histograms[kept], usable)


class EveryCell:
    """Lines arrays up with the candidates, which are all of [nodes, cells]."""

    def __init__(self, cells: HistogramLayout, usable: NDArray[np.bool_] | None) -> None:
        self.cells, self.usable = cells, usable

    def of_nodes(self, values: NDArray[Any]) -> NDArray[Any]:
        return values[..., None]

    def of_columns(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.repeat(self.cells.bin_counts, axis=-1)

    def of_cells(self, values: NDArray[Any]) -> NDArray[Any]:
        return values

    def by_cell(self, gains: Floats) -> Floats:
        return gains if self.usable is None else gains * self.usable


class PickedCells:
    """The same for a flat list of candidates."""

    def __init__(self, cells: HistogramLayout, offered: NDArray[np.bool_]) -> None:
        self.cells, self.shape, self.at = cells, offered.shape, offered.reshape(-1).nonzero()[0]
        self.nodes = self.at // cells.bin_total

    def of_nodes(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.take(self.nodes, axis=-1, mode="wrap")

    def of_columns(self, values: NDArray[Any]) -> NDArray[Any]:
        places = self.cells.place_of_cell.take(self.at - self.nodes * self.cells.bin_total)
        places += self.nodes * len(self.cells.columns)
        return values.reshape(*values.shape[:-2], -1).take(places, axis=-1, mode="wrap")

    def of_cells(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.reshape(*values.shape[:-2], -1).take(self.at, axis=-1, mode="wrap")

    def by_cell(self, gains: Floats) -> Floats:
        spread = np.zeros(self.shape)
        spread.reshape(-1)[self.at] = gains
        return spread


def choose_candidates(
    hessians: Fixed,
    through: Fixed,
    total: Fixed,
    usable: NDArray[np.bool_] | None,
    cells: HistogramLayout,
) -> EveryCell | PickedCells:
    """An empty bin repeats the split before it, which wins the tie, so it may be left out.

    So may a column's last full bin, `through` which the hessian is its node's `total`, or shows
    as 0. In a sparse table that is the only one of most columns.
    """
    if usable is not None:
        usable = usable.repeat(cells.bin_counts, axis=1)
    if hessians.size >= PICKED_CELLS:
        offered = (hessians != 0) & (through != 0) & (through != total[:, None])
        if usable is not None:
            offered &= usable
        if np.count_nonzero(offered) < PICKED_SHARE * offered.size:
            return PickedCells(cells, offered)
    return EveryCell(cells, usable)


def running_sums(histograms: Fixed, total: Fixed, cells: HistogramLayout) -> Fixed:
    """Each bin and those before it in its column; [kinds of sum, nodes, cells].

    Every column sums to its node's total, so taking that off at its last bin restarts one running
    sum. That bin then shows no rows to the left instead of none to the right: no split either way.
    """
    sums, last_bins = histograms.swapaxes(0, 1), cells.ends - 1
    last_sums = sums[:, :, last_bins]
    sums[:, :, last_bins] = last_sums - total[:, :, None]
    through: Fixed = sums.cumsum(axis=2, out=np.empty(sums.shape, np.int64))
    sums[:, :, last_bins] = last_sums
    return through


class Thresholds(NamedTuple):
    """A split after each cell. Gains are [nodes, cells], and 0 where it is not allowed."""

    through: Fixed  # [kinds of sum, nodes, cells]: what goes left, the missing bin included
    missing: Fixed  # [kinds of sum, nodes, columns]
    missing_left_gains: Floats
    missing_right_gains: Floats  # the same array if no row is missing


def threshold_gains(
    histograms: Fixed,
    usable: NDArray[np.bool_] | None,
    cells: HistogramLayout,
    total: Fixed,
    params: SplitParams,
    signs: Indices,
) -> Thresholds:
    """Arrays are as in `Scanned`. `signs` holds the monotone constraint of every column."""
    through = running_sums(histograms, total, cells)
    candidates = choose_candidates(histograms[:, 1], through[1], total[1], usable, cells)
    parent_score = candidates.of_nodes(node_score(total[0], total[1], params))
    monotone: Indices | int = 0
    if params.bounds is not None and signs[cells.columns].any():
        signs = signs[cells.columns].repeat(cells.bin_counts)
        signs[cells.starts + MISSING_BIN] = 0
        monotone = candidates.of_cells(np.broadcast_to(signs, through.shape[1:]))
    whole, params = candidates.of_nodes(total), params.mapped(candidates.of_nodes)

    def gains_of(left: Fixed) -> Floats:
        return candidates.by_cell(split_gain(left, whole, parent_score, monotone, params))

    left = candidates.of_cells(through)
    left_gains = right_gains = gains_of(left)
    missing = histograms.take(cells.starts + MISSING_BIN, axis=2).swapaxes(0, 1)
    if np.count_nonzero(missing[1]):
        right_gains = gains_of(left - candidates.of_columns(missing))
    return Thresholds(through, missing, left_gains, right_gains)


def drawn_gains(
    scanned: Scanned,
    bins: Indices,
    cells: HistogramLayout,
    total: Fixed,
    params: SplitParams,
    signs: Indices,
) -> Thresholds:
    """As `threshold_gains`, with one cell for each column: `bins` [nodes, columns]."""
    histograms = scanned.histograms
    starts = np.arange(0, histograms.size, cells.bin_total).reshape(len(bins), -1, 1) + cells.starts
    edges = np.stack([starts, starts + np.maximum(bins, 0)[:, None] + 1], axis=-1)
    runs = np.add.reduceat(histograms.reshape(-1), edges.reshape(-1))
    through = runs[::2].reshape(starts.shape).swapaxes(0, 1)
    missing = histograms.take(cells.starts + MISSING_BIN, axis=2).swapaxes(0, 1)
    usable = bins != NO_BIN if scanned.usable is None else scanned.usable & (bins != NO_BIN)
    monotone: Indices | int = 0
    if params.bounds is not None and signs[cells.columns].any():
        monotone = signs[cells.columns] * (bins != MISSING_BIN)
    whole, params = total[:, :, None], params.mapped(lambda values: values[:, None])
    parent_score = node_score(whole[0], whole[1], params)

    def gains_of(left: Fixed) -> Floats:
        return np.where(usable, split_gain(left, whole, parent_score, monotone, params), 0.0)

    left_gains = right_gains = gains_of(through)
    if np.count_nonzero(missing[1]):
        right_gains = gains_of(through - missing)
    return Thresholds(through, missing, left_gains, right_gains)


def best_thresholds(
    state: GrowthState, scanned: Scanned, total: Fixed, cells: HistogramLayout
) -> NDArray[np.void]:
    """SPLIT [nodes], given their `total` [kinds of sum, nodes]."""
    splits, draws = np.zeros(len(scanned.nodes), SPLIT), state.settings["extra_trees"] != 0
    draws = draws[scanned.trees]
    if draws.any() and not draws.all():
        for kept in (draws, ~draws):
            splits[kept] = best_thresholds(state, scanned.some(kept), total[:, kept], cells)
        return splits
    params = node_split_params(state, scanned.trees, scanned.nodes)
    pricing = cells, total, params, state.columns["monotone"]
    if draws[0]:
        path_keys = state.nodes["path_key"][scanned.trees, scanned.nodes]
        drawn = drawn_bins(path_keys, state.columns.take(cells.columns))
        found = drawn_gains(scanned, drawn, *pricing)
    else:
        found = threshold_gains(scanned.histograms, scanned.usable, *pricing)
    through, missing, gains, right_gains = found
    if any_missing := right_gains is not gains:
        gains = np.maximum(gains, right_gains)
    nodes, best = np.arange(len(gains)), gains.argmax(axis=1)
    place, left = best if draws[0] else cells.place_of_cell[best], through[:, nodes, best]
    bins = drawn[nodes, best].clip(0) if draws[0] else best - cells.starts[place]
    splits["gain"] = gain = gains[nodes, best]
    tie_order = cells.tie_ranks[place] << TIE_RANK_SHIFT | bins << 1
    # Where no row was missing, a later one that is joins the heavier child.
    missing_left = 2 * left[1] > total[1]
    if any_missing:
        better_left, lost = gain > right_gains[nodes, best], missing[:, nodes, place]
        left -= lost * ~better_left
        tie_order |= better_left
        missing_left = np.where(lost[1], better_left, missing_left)
    for kind, sums in zip(state.sum_kinds, left, strict=True):
        splits[f"left_{kind}"] = sums
    splits["tie_order"] = tie_order
    splits["test"] = cells.columns[place] << COLUMN_SHIFT | missing_left * MISSING_LEFT_BIT | bins
    return splits


def _as_run(slots: Indices) -> Indices | slice:
    """A slice, which saves a copy, if the ascending slots have no gap."""
    first, last = int(slots[0]), int(slots[-1])
    return slice(first, last + 1) if last - first < len(slots) else slots


def family_histograms(
    state: GrowthState,
    level: Level,
    frontier: Frontier,
    families: Families,
    some: Indices,
    width: int,
) -> tuple[Indices, Fixed]:
    """Which frontier nodes some families have, and the first `width` cells of their histograms."""
    members, slots = families.built[some], families.slots[some]
    count, slot_of_node = len(members), state.nodes["slot"]
    histograms = np.empty((count if level.parents is None else 2 * count, width), np.int64)
    histograms[:count] = level.histograms[_as_run(slots), :width]
    if level.parents is not None:
        trees = frontier.trees[members]
        parent_slots = slot_of_node[trees, state.nodes["parent"][trees, frontier.nodes[members]]]
        np.subtract(level.parents[parent_slots, :width], histograms[:count], out=histograms[count:])
        sibling_slots = slots + state.tree_count * level.built
        if level.keeps_siblings(state.tree_count):
            level.histograms[sibling_slots, :width] = histograms[count:]
        members = np.concatenate([members, members ^ 1])
        slots = np.concatenate([slots, sibling_slots])
    slot_of_node[frontier.trees[members], frontier.nodes[members]] = slots
    return members, histograms.reshape(len(members), len(state.sum_kinds), -1)


def weigh_roots(state: GrowthState, trees: Indices, total: Fixed) -> None:
    roots = state.nodes[:, 0]
    for kind, sums in zip(state.sum_kinds, total, strict=True):
        roots[kind][trees] = sums
    weights = leaf_weight(total[0], total[1], node_split_params(state, trees, 0 * trees))
    roots["weight"][trees] = weights
    state.routes["value"][trees, 0] = state.settings["learning_rate"][trees] * weights


def scan_splits(state: GrowthState, scanned: Scanned, cells: HistogramLayout) -> Floats:
    """Note each node's best split, and return its gain."""
    trees, nodes, histograms, _ = scanned
    total = histograms[:, :, : cells.bin_counts[0]].sum(axis=2).T
    if nodes[0] == 0:
        weigh_roots(state, trees, total)
    splits = best_thresholds(state, scanned, total, cells)
    if cells.has_unordered:
        offer_category_splits(state, trees, nodes, histograms, cells.start_of_column, splits)
    splits["gain"] *= state.nodes["depth"][trees, nodes] < state.settings["max_depth"][trees]
    state.nodes["split"].view(SPLIT_BYTES)[trees, nodes] = splits.view(SPLIT_BYTES)
    gains: Floats = splits["gain"]
    return gains
