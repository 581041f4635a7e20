"""Sums fixed-point gradients into per-node histograms. Twin: kernels/histogram.cu."""

import numpy as np

from gpuboost.backends.contracts.bins import BinLayout, BinPage
from gpuboost.backends.contracts.growth import GrowthState, Level
from gpuboost.backends.cpu.partition import ListedRows
from gpuboost.backends.cpu.split import Fixed, Indices

CHUNK_CELLS = 1 << 15  # rows times columns per call, which keeps the temporaries in cache


class HistogramLayout:
    """A histogram is [gradient | hessian][column][bin], with no padding.

    Columns come in the order that breaks ties, so the first of equal candidates is the winner.
    """

    def __init__(self, layout: BinLayout) -> None:
        self.columns = np.argsort(layout.feature, kind="stable")
        self.bin_counts = layout.bin_count[self.columns]
        self.starts = np.cumsum(self.bin_counts) - self.bin_counts
        self.bin_total = int(self.bin_counts.sum())
        self.rank_of_cell = np.arange(layout.column_count).repeat(self.bin_counts)
        self.start_of_column = np.empty_like(self.starts)
        self.start_of_column[self.columns] = self.starts


def fixed_point(state: GrowthState, model: int, rows: Indices | slice) -> tuple[Fixed, Fixed]:
    tree, pairs = state.trees[model], state.gradients[model, rows].astype(np.float64)
    least_hessian = 1
    if state.weights is not None:
        pairs *= state.weights[rows, None]
        least_hessian = state.weights[rows] > 0
    with np.errstate(invalid="ignore"):  # non-finite gradients are reported with their round
        gradient = np.rint(pairs[:, 0] * 2.0 ** int(tree["gradient_shift"]))
        hessian = np.rint(pairs[:, 1] * 2.0 ** int(tree["hessian_shift"]))
        if state.weights is not None:
            gradient[state.weights[rows] == 0] = hessian[state.weights[rows] == 0] = 0
        return gradient.astype(np.int64), np.maximum(hessian.astype(np.int64), least_hessian)


def build_histograms(
    state: GrowthState,
    model: int,
    level: Level,
    page: BinPage,
    listed: ListedRows,
    cells: HistogramLayout,
    columns: Indices,
) -> None:
    """Add the listed rows to the histograms of the given columns."""
    assert page.columns is not None
    gradient_cells = level.histograms[model * level.built :].reshape(-1)
    hessian_cells = gradient_cells[cells.bin_total :]
    for first in range(0, len(listed.slots), CHUNK_CELLS):
        last = min(first + CHUNK_CELLS, len(listed.slots))
        rows = np.arange(first, last) if listed.rows is None else listed.rows[first:last]
        gradient, hessian = fixed_point(state, model, page.first_row + rows)
        slot_starts = listed.slots[first:last] * (2 * cells.bin_total)
        group_size = CHUNK_CELLS // len(rows)
        for group in range(0, len(columns), group_size):
            some = columns[group : group + group_size, None]
            bins = page.columns.reshape(-1).take(some * page.row_count + rows)
            at = (slot_starts + cells.start_of_column[some] + bins).reshape(-1)
            np.add.at(gradient_cells, at, np.tile(gradient, len(some)))
            np.add.at(hessian_cells, at, np.tile(hessian, len(some)))
