"""Finds the best threshold of every fresh node. Twin: kernels/scan.cu."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import ANY_FOLD, MISSING_BIN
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
from gpuboost.backends.cpu.split import (
    Fixed,
    Floats,
    Indices,
    allowed_features,
    leaf_weight,
    node_pricing,
    node_score,
    split_gain,
)


def node_histograms(state: GrowthState, model: int, level: Level, nodes: Indices) -> Fixed:
    """Shape [nodes, gradient | hessian, cells]. Siblings are kept if the level has room."""
    table, built_slots = state.nodes[model], state.model_count * level.built
    slots = table["slot"][nodes]
    histograms: Fixed = level.histograms[slots % built_slots]
    if level.parents is not None:
        derived = np.flatnonzero(slots >= built_slots)
        parent_slots = table["slot"][table["parent"][nodes[derived]]]
        histograms[derived] = siblings = level.parents[parent_slots] - histograms[derived]
        if level.keeps_siblings(state.model_count):
            level.histograms[slots[derived]] = siblings
    return histograms.reshape(len(nodes), 2, -1)


def weigh_root(state: GrowthState, model: int, sums: Fixed) -> None:
    """`sums` has shape [gradient | hessian, 1]."""
    root, pricing = state.nodes[model, 0], node_pricing(state, model, np.zeros(1, np.intp))
    root["gradient"], root["hessian"] = sums[:, 0]
    root["weight"] = leaf_weight(sums[0], sums[1], pricing)[0]
    state.routes[model, 0]["value"] = state.settings[0]["learning_rate"] * root["weight"]


class Thresholds(NamedTuple):
    """A candidate per node and non-empty bin, node by node and in the order that breaks ties."""

    counts: Indices  # [nodes]
    cell: Indices
    gain: Floats
    left_gradient: Fixed
    left_hessian: Fixed
    missing_left: NDArray[np.bool_]
    any_missing: NDArray[np.bool_]


def price_thresholds(
    state: GrowthState, model: int, nodes: Indices, histograms: Fixed, cells: HistogramLayout
) -> Thresholds:
    table, columns = state.nodes[model], state.columns[cells.columns]
    fold = model // state.settings[0]["output_count"]
    in_fold = (columns["fold"] == ANY_FOLD) | (columns["fold"] == fold)
    usable = np.broadcast_to(in_fold & (columns["unordered"] == 0), (len(nodes), len(columns)))
    if (allowed := allowed_features(state, model, nodes)) is not None:
        usable = usable & allowed[:, columns["feature"]]
    filled = histograms[:, 1] != 0
    if not usable.all():
        filled &= usable.repeat(cells.bin_counts, axis=1)
    counts = np.count_nonzero(filled, axis=1)
    node_start = np.arange(len(nodes)).repeat(counts) * cells.bin_total
    cell = np.flatnonzero(filled) - node_start
    node_start *= 2
    rank, flat = cells.rank_of_cell.take(cell), histograms.reshape(-1)
    column_start = cells.starts.take(rank)

    # Every column sums to its node's total, so taking that off at each column's first candidate
    # restarts one running sum. It may wrap on the way, which cancels.
    opens_column = np.flatnonzero(np.diff(node_start + column_start)) + 1
    total = (table["gradient"][nodes].repeat(counts), table["hessian"][nodes].repeat(counts))
    through, missing = [], []
    for kind, kind_total in enumerate(total):
        kind_cells = flat[kind * cells.bin_total :]
        in_bin = kind_cells.take(node_start + cell)
        in_bin[opens_column] -= kind_total[opens_column - 1]
        through.append(in_bin.cumsum())
        missing.append(kind_cells.take(node_start + column_start))

    pricing = node_pricing(state, model, nodes)
    with np.errstate(invalid="ignore"):  # of a root with no rows, which has no candidate
        parent_score = node_score(table["gradient"][nodes], table["hessian"][nodes], pricing)
    monotone: Indices | int = 0
    if state.bounds_weights:
        monotone = columns["monotone"].take(rank) * (cell - column_start != MISSING_BIN)
    priced = (total, parent_score.repeat(counts), monotone, pricing.repeated(counts))
    gain = split_gain((through[0], through[1]), *priced)
    any_missing = missing_left = missing[1] != 0
    if any_missing.any():
        right_gain = split_gain((through[0] - missing[0], through[1] - missing[1]), *priced)
        right_gain[through[1] == total[1]] = 0  # it repeats the split at MISSING_BIN
        missing_left = gain > right_gain
        gain = np.maximum(gain, right_gain)
        through = [sums - ~missing_left * lost for sums, lost in zip(through, missing, strict=True)]
    return Thresholds(counts, cell, gain, through[0], through[1], missing_left, any_missing)


def best_thresholds(
    state: GrowthState, model: int, nodes: Indices, histograms: Fixed, cells: HistogramLayout
) -> NDArray[np.void]:
    """SPLIT [nodes]."""
    found = price_thresholds(state, model, nodes, histograms, cells)
    splits = np.zeros(len(nodes), SPLIT)
    offered = np.flatnonzero(found.counts)
    if not len(offered):
        return splits
    starts = (found.counts.cumsum() - found.counts)[offered]
    best_gain = np.maximum.reduceat(found.gain, starts)
    leaders = np.flatnonzero(found.gain == best_gain.repeat(found.counts[offered]))
    best = leaders[np.searchsorted(leaders, starts)]
    rank = cells.rank_of_cell[found.cell[best]]
    bins = found.cell[best] - cells.starts[rank]
    # Where no row was missing, a later one that is joins the heavier child.
    heavier_left = 2 * found.left_hessian[best] > state.nodes[model]["hessian"][nodes[offered]]
    missing_left = np.where(found.any_missing[best], found.missing_left[best], heavier_left)
    splits["gain"][offered] = best_gain
    splits["left_gradient"][offered] = found.left_gradient[best]
    splits["left_hessian"][offered] = found.left_hessian[best]
    splits["tie_order"][offered] = rank << TIE_RANK_SHIFT | bins << 1 | found.missing_left[best]
    test = cells.columns[rank] << COLUMN_SHIFT | missing_left * MISSING_LEFT_BIT | bins
    splits["test"][offered] = test
    return splits


def scan_splits(
    state: GrowthState, model: int, level: Level, nodes: Indices, cells: HistogramLayout
) -> None:
    histograms = node_histograms(state, model, level, nodes)
    if nodes[0] == 0:
        weigh_root(state, model, histograms[0, :, : cells.bin_counts[0]].sum(1, keepdims=True))
    splits = best_thresholds(state, model, nodes, histograms, cells)
    offer_category_splits(state, model, nodes, histograms, cells.start_of_column, splits)
    state.nodes[model]["split"][nodes] = splits
    children = nodes - state.trees[model]["first_fresh"]
    state.fresh_gains[model * level.children + children] = splits["gain"]
