"""Copies in a table with too few different rows for data/copies.py to judge by its labels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.copies import MIN_DISTINCT_ROWS, row_hashes
from gpuboost.data.input.tables import Table

MIN_ORIGINALS = 5  # fewer could not fill the folds
MAX_MEAN_COPIES = 10  # rows that recur more often are all the cases that there are
MAX_COINCIDENCES = 0.1  # pairs of equal rows that independent columns would give


def few_copies(table: Table, labels: NDArray[Any]) -> NDArray[np.intp] | None:
    """A code that a row shares with its copies, row numbers aside; None if there are none."""
    if len(labels) >= MAX_MEAN_COPIES * MIN_DISTINCT_ROWS or (hashes := row_hashes(table)) is None:
        return None
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    if (
        len(firsts) >= min(MIN_DISTINCT_ROWS, len(labels))
        or (labels != labels[firsts[codes]]).any()
    ):
        return None
    # Row numbers would make any two rows differ, so only columns that copies share are evidence.
    originals = table.take(firsts).to_numpy()
    lasts = len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]
    is_shared = ((originals == table.take(lasts).to_numpy()) | np.isnan(originals)).all(axis=0)
    return codes if _are_originals(originals[:, is_shared], len(labels)) else None


def merged_copies(
    table: Table, labels: NDArray[Any], weights: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Rows in order of content, with exact copies as weights, so that the two count alike."""
    cells = np.column_stack([table.to_numpy().astype(np.float64), labels]) + 0.0
    bits = np.where(np.isnan(cells), np.nan, cells).view(np.int64)
    _, firsts, original = np.unique(bits, axis=0, return_index=True, return_inverse=True)
    has_copies = len(firsts) < len(cells)
    tells_apart = np.diff(np.sort(bits[firsts, :-1], axis=0), axis=0).all(axis=0).any()
    if len(firsts) < MIN_ORIGINALS or not tells_apart:
        return np.arange(len(cells)), weights
    if has_copies and not _are_originals(cells[firsts, :-1], len(cells)):
        return np.arange(len(cells)), weights
    return firsts, np.bincount(original.ravel(), weights)


def _are_originals(features: NDArray[Any], row_count: int) -> bool:
    """Whether separate cases would never match in these different rows of a table.

    They would not if a measurement tells them all apart, or several columns do with room to spare.
    A category or a count alone is no such thing: its values recur, and must be learnt.
    """
    count = len(features)
    if count < MIN_ORIGINALS or row_count > MAX_MEAN_COPIES * count:
        return False
    coincidences = float(math.comb(count, 2))
    for column in features.T:
        sizes = np.unique(column, return_counts=True)[1]
        if len(sizes) == count and (column > np.floor(column)).any():
            return True
        coincidences *= int((sizes * sizes).sum()) / count**2
    return coincidences < MAX_COINCIDENCES
