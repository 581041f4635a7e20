"""Finds the best two sets of bins in unordered columns. Twin: kernels/category_scan.cu.

Each bin is tried against the rest. In a column of `max_cat_to_onehot` categories or more, so is
each prefix of the bins sorted by their smoothed mean gradients, which is where the best set lies.
Choosing among many bins finds a gain in pure noise too, so a split must pay a price for each bin
past FREE_CATEGORIES, scaled by the column's `set_price`. A bin on its own pays for fewer.
Under `extra_trees` one bin with rows is drawn, and tried alone and as the end of a prefix.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, FREE_CATEGORIES, MISSING_BIN, BinLayout
from gpuboost.backends.contracts.growth import (
    COLUMN_SHIFT,
    MISSING_LEFT_BIT,
    TIE_RANK_SHIFT,
    UNORDERED_BIT,
    GrowthState,
)
from gpuboost.backends.cpu.histogram import ABSENT
from gpuboost.backends.cpu.split import (
    Fixed,
    Floats,
    Indices,
    PerNode,
    SplitParams,
    allowed_features,
    drawn_splits,
    node_score,
    node_split_params,
    split_gain,
)

# Histograms hold no counts, so this is in units of the tree's mean hessian.
SMOOTHING_ROWS = 10.0
# In units of sum(g^2) / sum(h). In noise, sorting gains about two thirds of that for each bin.
CATEGORY_PRICE = 1.5
MAX_PRICED_ALONE = 6


class Noise(NamedTuple):
    """Of one tree, or of each node's as [nodes, 1, 1]."""

    row_hessian: PerNode  # the mean, in fixed point
    step_unit: PerNode  # turns a ratio of fixed-point sums into G / H
    category_price: PerNode  # the gain that each priced bin must bring


class Sets(NamedTuple):
    """In the order that breaks ties: by column, by bin, alone and then as the end of a prefix."""

    sort_keys: Floats  # [nodes, columns, bins]: a prefix has the bins that sort no later
    left: Fixed  # [kinds of sum, nodes, columns, bins, alone | prefix]; 0 if not tried
    least_gain: Floats  # [nodes, columns, bins, alone | prefix]


def tree_noise(trees: Any, root_hessians: int | Fixed, summed: Any) -> Noise:
    """`trees` is a TREE_STATE, or an array of them. Nodes' sums have the shifts of `summed`."""
    hessians, shift = np.asarray(root_hessians, np.float64), summed["hessian_shift"]
    price = trees["gradient_squares"] / np.ldexp(hessians, -trees["hessian_shift"])
    row_hessian = np.ldexp(hessians / trees["row_count"], shift - trees["hessian_shift"])
    step_unit = np.ldexp(1.0, shift - summed["gradient_shift"])
    return Noise(row_hessian, step_unit, CATEGORY_PRICE * price)


def excess_noise(total: Fixed, noise: Noise, log_margins: Any) -> Floats:
    """How many times the tree's noise each node has.

    A hessian is the variance that a count or a class is predicted to have. A node whose logarithm
    is G / H too low has 1 + G / H times as many events, and so that much more variance.
    """
    return np.where(log_margins, 1 + np.abs(total[0] / total[1]) * noise.step_unit, 1.0)


def list_sets(
    sums: Fixed, total: Fixed, layout: BinLayout, columns: Indices, noise: Noise, settings: Any
) -> Sets:
    """`sums` is [kinds of sum, nodes, columns, bins], and `total` [kinds of sum, nodes]."""
    sort_keys = _sort_keys(sums, total[:, :, None, None], noise.row_hessian)
    through, below = _sums_through(sums, sort_keys)
    sorted_count = np.count_nonzero(sort_keys, axis=2, keepdims=True)
    is_sorted = layout.bin_count[columns, None] - 1 >= settings["max_cat_to_onehot"]
    is_small = np.minimum(below, sorted_count - below) <= settings["max_cat_threshold"]
    through *= is_sorted & is_small & (sums[1] > 0)
    least_gain = np.zeros((*sort_keys.shape, 2))
    priced = sorted_count - FREE_CATEGORIES
    price = noise.category_price * layout.set_price[columns, None].astype(np.float64)
    price = price * excess_noise(total[:, :, None, None], noise, settings["log_margins"])
    least_gain[..., 0] = price * np.minimum(priced, MAX_PRICED_ALONE)
    least_gain[..., 1] = price * priced
    return Sets(sort_keys, np.stack([sums, through], axis=-1), least_gain)


def set_gains(sets: Sets, total: Fixed, params: SplitParams) -> Floats:
    """[nodes, sets]; 0 for a set that is not allowed, or does not pay its price."""
    left = sets.left.reshape(len(total), total.shape[1], -1)
    params = params.mapped(lambda values: values[:, None])
    whole = total[:, :, None]
    gains = split_gain(left, whole, node_score(whole[0], whole[1], params), 0, params)
    gains *= gains > sets.least_gain.reshape(gains.shape)
    return gains


def bins_in_set(sort_keys: Floats, bins: Indices, is_prefix: Indices) -> NDArray[np.bool_]:
    """[sets, bins], like `sort_keys`: each set is one of `bins`, or the prefix that it ends."""
    in_prefix = sort_keys <= sort_keys[np.arange(len(bins)), bins, None]
    return np.where(is_prefix[:, None], in_prefix, np.arange(sort_keys.shape[1]) == bins[:, None])


def offer_category_splits(
    state: GrowthState,
    trees: Indices,
    nodes: Indices,
    histograms: Fixed,
    start_of_column: Indices,
    splits: NDArray[np.void],
) -> None:
    """Replace those of SPLIT [nodes] that a set of bins beats.

    `histograms` is [nodes, kinds of sum, cells], and holds no column of another fold. Nodes of
    many trees go together, since NumPy's calls cost more than their work on a small table.
    """
    unordered = np.flatnonzero(state.layout.unordered & (start_of_column != ABSENT))
    if not (has_rows := state.nodes["hessian"][trees, 0] != 0).all():
        if has_rows.any():
            some = splits[has_rows]
            kept = trees[has_rows], nodes[has_rows], histograms[has_rows]
            offer_category_splits(state, *kept, start_of_column, some)
            splits[has_rows] = some
        return
    allowed = allowed_features(state, trees, nodes)
    # Columns of like widths go together, padded with empty bins.
    width_classes = np.frexp(state.layout.bin_count[unordered] - 1)[1] // 2
    for width_class in np.unique(width_classes):
        columns = unordered[width_classes == width_class]
        columns = columns[np.argsort(state.columns["tie_rank"][columns])]
        bin_counts = state.layout.bin_count[columns, None]
        bins = np.arange(bin_counts.max())
        cells = start_of_column[columns, None] + np.minimum(bins, bin_counts - 1)
        sums = histograms.take(cells, axis=2).swapaxes(0, 1) * (bins < bin_counts)
        if allowed is not None:
            sums *= allowed[:, state.layout.feature[columns], None]
        _offer(state, trees, nodes, columns, sums, splits)


def _offer(
    state: GrowthState,
    trees: Indices,
    nodes: Indices,
    columns: Indices,
    sums: Fixed,
    splits: NDArray[np.void],
) -> None:
    """`sums` is [kinds of sum, nodes, columns, bins]."""
    table, of_node = state.nodes, trees[:, None, None]
    settings = state.settings.take(of_node)
    total = np.stack([table[kind][trees, nodes] for kind in state.sum_kinds])
    tree_states = state.trees.take(of_node)
    noise = tree_noise(tree_states, table["hessian"][of_node, 0], tree_states)
    sets = list_sets(sums, total, state.layout, columns, noise, settings)
    gains = set_gains(sets, total, node_split_params(state, trees, nodes))
    if settings["extra_trees"].any():
        filled, features = (sums[1] > 0).cumsum(axis=2), state.layout.feature[columns]
        drawn = drawn_splits(table["path_key"][trees, nodes], features, filled[:, :, -1])
        is_tried = (filled == drawn[:, :, None] + 1) | (settings["extra_trees"] == 0)
        gains *= is_tried.reshape(len(nodes), -1).repeat(2, axis=1)
    best, gain = gains.argmax(axis=1), gains.max(axis=1)
    place, choice = np.divmod(best, 2 * sums.shape[3])
    tie_order = state.columns["tie_rank"][columns[place]] << TIE_RANK_SHIFT | choice
    is_tie = (gain == splits["gain"]) & (tie_order < splits["tie_order"])
    won = np.flatnonzero((gain > splits["gain"]) | (is_tie & (gain > 0)))
    if not len(won):
        return

    place, left = place[won], sets.left.reshape(len(total), len(nodes), -1)[:, won, best[won]]
    goes_left = np.zeros((len(won), COLUMN_BINS), np.bool_)
    in_set = bins_in_set(sets.sort_keys[won, place], *np.divmod(choice[won], 2))
    goes_left[:, : sums.shape[3]] = in_set
    goes_left &= np.arange(COLUMN_BINS) < state.layout.bin_count[columns[place], None]
    # Where no row was missing, a later one that is joins the heavier child.
    none_missing = sums[1, won, place, MISSING_BIN] == 0
    goes_left[none_missing, MISSING_BIN] = (2 * left[1] > total[1, won])[none_missing]
    splits["gain"][won], splits["tie_order"][won] = gain[won], tie_order[won]
    for kind, left_sums in zip(state.sum_kinds, left, strict=True):
        splits[f"left_{kind}"][won] = left_sums
    missing_left = goes_left[:, MISSING_BIN] * MISSING_LEFT_BIT
    splits["test"][won] = columns[place] << COLUMN_SHIFT | UNORDERED_BIT | missing_left
    splits["left_bins"][won] = np.packbits(goes_left, axis=1, bitorder="little").view("<u4")


def _sort_keys(sums: Fixed, total: Fixed, row_hessian: PerNode) -> Floats:
    """How far each bin pulls away from its node. Empty bins tie at 0."""
    gradient, hessian = sums[:2].astype(np.float64)
    sort_keys: Floats = gradient - hessian * (total[0] / total[1])
    sort_keys /= hessian + SMOOTHING_ROWS * row_hessian
    return sort_keys


def _sums_through(sums: Fixed, sort_keys: Floats) -> tuple[Fixed, Fixed]:
    """For each bin, the sums of all that sort no later, and how many of those have a key."""
    width = sort_keys.shape[-1]
    starts = np.arange(0, sort_keys.size, width)[:, None]
    order = sort_keys.reshape(-1, width).argsort() + starts
    ordered = sort_keys.take(order)
    ends_tie = np.ones(order.shape, np.bool_)
    ends_tie[:, :-1] = ordered[:, :-1] != ordered[:, 1:]
    tie_ends = np.flatnonzero(ends_tie)
    last_equal = np.empty(sort_keys.size, np.intp)
    last_equal[order.ravel()] = tie_ends.repeat(np.diff(tie_ends, prepend=-1))
    through = sums.reshape(len(sums), -1).take(order, axis=1).cumsum(axis=2).reshape(len(sums), -1)
    below = (ordered != 0).cumsum(axis=1).take(last_equal)
    return through.take(last_equal, axis=1).reshape(sums.shape), below.reshape(sort_keys.shape)
