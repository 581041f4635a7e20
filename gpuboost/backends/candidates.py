"""Lists every split of one node, where training keeps only the best.

One node is little work, so on either backend its sums go through the NumPy scanner on the host.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, MISSING_BIN, BinLayout
from gpuboost.backends.cpu import category_scan, scan
from gpuboost.backends.cpu.histogram import HistogramLayout
from gpuboost.backends.cpu.split import (
    PENALTIES,
    Fixed,
    Floats,
    SplitParams,
    child_weight,
    children_score,
    leaf_weight,
    node_score,
)
from gpuboost.model.forest import NO_TABLE

CANDIDATE = np.dtype(
    [
        ("feature", np.int32),
        ("column", np.int32),  # of the layout
        ("threshold", np.float64),  # NaN for a set of categories
        ("left_bins", np.uint8, COLUMN_BINS // 8),  # of such a set, as np.packbits has them
        ("missing_left", np.bool_),
        ("gain", np.float64),  # of the better direction for missing values; it may be negative
        ("allowed", np.bool_),  # by gamma, the least size of a child, constraints and a set's noise
        ("left_gradient", np.float64),
        ("left_hessian", np.float64),
        ("right_gradient", np.float64),
        ("right_hessian", np.float64),
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class NodeSums:
    """A node's rows, summed as the root of a tree. All on the host."""

    layout: BinLayout
    by_column: Fixed  # [kinds of sum, columns, COLUMN_BINS]
    tree: np.void  # TREE_STATE
    settings: np.void  # SETTINGS
    signs: NDArray[np.int32]  # [columns]: the monotone constraints
    bounds: tuple[float, float] | None  # lower and upper, if weights may clip
    parent_weight: float | None  # None at a root

    @property
    def total(self) -> Fixed:
        """[kinds of sum, 1]"""
        total: Fixed = self.by_column[:, 0].sum(axis=1, keepdims=True)
        return total

    @property
    def params(self) -> SplitParams:
        units = [2.0 ** -int(self.tree[name]) for name in ("gradient_shift", "hessian_shift")]
        penalties = [float(self.settings[name]) for name in PENALTIES]
        params, total = SplitParams._make([*units, *penalties, 0.0, self.bounds]), self.total
        if self.parent_weight is None:
            return params._replace(weight=leaf_weight(total[0], total[1], params).item())
        weight = child_weight(total, params._replace(weight=self.parent_weight))
        return params._replace(weight=weight.item())


def list_thresholds(node: NodeSums, drawn: NDArray[np.bool_]) -> NDArray[np.void]:
    """CANDIDATE: the thresholds that part the node's rows differently.

    Those in `drawn` [columns, COLUMN_BINS] are listed too: extra_trees may cut after an empty bin.
    """
    layout, cells = node.layout, HistogramLayout(node.layout)
    column, bins = cells.columns[cells.place_of_cell], cells.bin_of_cell
    sums = node.by_column[:, column, bins]
    found = scan.threshold_gains(sums[None], None, cells, node.total, node.params, node.signs)
    through = found.through[:, 0]
    parts_rows = (sums[1] > 0) & (through[1] > 0) & (through[1] < node.total[1])
    parts_rows |= drawn[column, bins]
    at = np.flatnonzero(parts_rows & ~layout.unordered[column])
    column, bins, missing = column[at], bins[at], node.by_column[:, column[at], MISSING_BIN]
    left = np.stack([through[:, at] - missing, through[:, at]], axis=1)
    gains = np.stack([found.missing_right_gains[0, at], found.missing_left_gains[0, at]])

    table = _describe(node, left, gains, missing[1] > 0)
    table["feature"], table["column"] = layout.feature[column], column
    of_categories = (layout.category_table[column] != NO_TABLE) & (bins != MISSING_BIN)
    table["threshold"] = np.where(of_categories, np.nan, layout.thresholds[column, bins])
    goes_left = np.arange(COLUMN_BINS) <= bins[of_categories, None]
    table["left_bins"][of_categories] = np.packbits(goes_left, axis=1)
    return table


def list_sets(node: NodeSums, root: NodeSums) -> NDArray[np.void]:
    """CANDIDATE: the sets of bins that training tries, each parting of the rows once."""
    layout, total, columns = node.layout, node.total, np.flatnonzero(node.layout.unordered)
    noise = category_scan.tree_noise(root.tree, int(root.total[1, 0]), node.tree)
    sums = node.by_column[:, None, columns]
    sets = category_scan.list_sets(sums, total, layout, columns, noise, node.settings)
    gains = category_scan.set_gains(sets, total, node.params).reshape(sets.least_gain.shape)[0]
    left = sets.left[:, 0]
    place, bins, is_prefix = at = np.nonzero((left[1] > 0) & (left[1] < total[1]))
    goes_left = category_scan.bins_in_set(sets.sort_keys[0, place], bins, is_prefix)

    # Of the sets that part the rows alike, the one with the lowest price stands for all.
    filled = sums[1, 0, place] > 0
    first_side = goes_left[np.arange(len(place)), filled.argmax(axis=1), None]
    partings = np.column_stack([place, np.packbits((goes_left == first_side) & filled, axis=1)])
    by_price = np.argsort(sets.least_gain[0][at], kind="stable")
    kept = np.sort(by_price[np.unique(partings[by_price], axis=0, return_index=True)[1]])

    any_missing = filled[kept, MISSING_BIN]
    either_side = left[:, place, bins, is_prefix][:, None, kept].repeat(2, axis=1)
    table = _describe(node, either_side, np.tile(gains[at][kept], (2, 1)), any_missing)
    table["missing_left"][any_missing] = goes_left[kept, MISSING_BIN][any_missing]
    table["column"], table["threshold"] = columns[place[kept]], np.nan
    table["feature"] = layout.feature[table["column"]]
    table["left_bins"] = np.packbits(goes_left[kept], axis=1)
    return table


def _describe(
    node: NodeSums, left: Fixed, gains: Floats, any_missing: NDArray[np.bool_]
) -> NDArray[np.void]:
    """`gains` are the scanner's, [missing right | left, candidates]; `left` has both their sums.

    They say what is allowed and which side wins. A forbidden split shows its gain too, unchecked.
    """
    total, params = node.total, node.params
    right = total[:, :, None] - left
    with np.errstate(divide="ignore", invalid="ignore"):
        unchecked = children_score(left, right, 0, params)
    unchecked -= node_score(total[0], total[1], params)
    unchecked[(left[1] == 0) | (right[1] == 0)] = -np.inf
    allowed = gains.any(axis=0)
    side = np.where(allowed, gains, unchecked).argmax(axis=0)
    at = (side, np.arange(len(side)))

    table = np.zeros(len(side), CANDIDATE)
    table["missing_left"] = np.where(any_missing, side, left[1][at] > right[1][at])
    table["gain"], table["allowed"] = unchecked[at], allowed
    for name, sums in (("left", left), ("right", right)):
        table[f"{name}_gradient"] = sums[0][at] * params.gradient_unit
        table[f"{name}_hessian"] = sums[1][at] * params.hessian_unit
    return table
