"""Copies in a table of few rows, as weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.copies import MIN_ORIGINALS, are_originals
from gpuboost.data.input.tables import Table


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
    if has_copies and not are_originals(cells[firsts, :-1], len(cells)):
        return np.arange(len(cells)), weights
    return firsts, np.bincount(original.ravel(), weights)
