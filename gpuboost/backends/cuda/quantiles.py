"""Launches kernels/quantiles.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.quantiles import (
    KEY_BITS,
    MOST_HISTOGRAM_CELLS,
    QuantileSettings,
    digit_bits,
)
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.growth import tree_tables
from gpuboost.backends.cuda.rows import BLOCK, WARP_LANES, sum_grid

SEARCH = np.dtype([("remaining", np.int64), ("prefix", np.uint64)])


def quantiles_bytes(row_count: int, group_count: int) -> int:
    """The rows and groups are those of all trees."""
    histograms = min(group_count * 2 << digit_bits(1), MOST_HISTOGRAM_CELLS)
    return 4 * row_count + group_count * (2 * SEARCH.itemsize + 16) + 8 * histograms


class CudaQuantiles:
    def __init__(self, device: Device, targets: Targets, settings: QuantileSettings) -> None:
        self._device = device
        self._targets = targets
        self._all_reduce = settings.all_reduce
        self._outputs = len(settings.alphas)
        self._trees = self._outputs * targets.member_count
        self._alphas = device.upload(settings.alphas)
        self._scales = device.upload(settings.scales)
        self._guards = None if settings.guards is None else device.upload(settings.guards)
        self._keys = device.empty((self._trees, targets.row_count), np.uint32)
        self._group_count = self._parallel = 0
        self._defines: tuple[tuple[str, str], ...] = (("NODE_ID", "uint8"),)

    def of_all_rows(self, shifts: NDArray[np.float64]) -> NDArray[np.float64]:
        self._reserve(1, 1)
        self._write_keys(self._targets.base_margin, self._device.upload(shifts))
        self._select(None, self._targets.membership, None)
        return self._device.download(self._quantiles)

    def refit(self, state: GrowthState, margins: Array) -> None:
        self._defines = (("NODE_ID", state.node_of_row.dtype.name),)
        self._reserve(state.node_capacity, state.tree_count // self._trees)
        self._write_keys(margins, None)
        self._select(state.node_of_row, None, state.settings)
        self._count_votes(state.node_of_row, margins)
        tables = tree_tables(state)
        self._launch(
            *("refit_trees", state.tree_count, *tables, state.columns),
            *(self._guards, self._votes, self._quantiles),
        )

    def _reserve(self, group_count: int, parallel: int) -> None:
        if (group_count, parallel) == (self._group_count, self._parallel):
            return
        self._group_count, self._parallel = group_count, parallel
        groups = self._trees * parallel * group_count
        self._bits = digit_bits(groups)
        self._searches = self._device.empty((groups, 2), SEARCH)
        self._quantiles = self._device.empty(groups, np.float64)
        self._votes = self._device.empty(groups, np.int64)
        self._histograms = self._device.empty((groups, 2, 1 << self._bits), np.int64)
        self._device.zero(self._histograms)

    def _write_keys(self, margins: Array | None, shifts: Array | None) -> None:
        labels, rows = self._targets.labels, self._targets.row_count
        grid = -(-rows // BLOCK), self._outputs, self._targets.member_count
        self._launch(
            *("write_residual_keys", grid, labels, labels.shape[0], rows),
            *(margins, 1 if margins is None else margins.shape[0], shifts, self._keys),
        )

    def _select(
        self, node_of_row: Array | None, membership: Array | None, settings: Array | None
    ) -> None:
        targets, bits, groups = self._targets, self._bits, self._searches.shape[0]
        member_trees = self._outputs * self._parallel
        grid = sum_grid(self._device, targets.row_count, member_trees, targets.member_count)
        for shift in range(KEY_BITS - bits, -1, -bits):
            self._launch(
                *("count_residual_digits", grid, self._keys, node_of_row, targets.weights),
                *(membership, targets.row_count, self._scales, self._group_count, bits, shift),
                *(self._searches, self._histograms, self._parallel),
            )
            self._all_reduce(self._histograms)
            self._launch(
                *("narrow_searches", -(-groups * WARP_LANES // BLOCK), settings, self._guards),
                *(self._alphas, self._outputs, self._group_count, groups, bits, shift),
                *(self._histograms, self._searches, self._quantiles, self._parallel),
            )

    def _count_votes(self, node_of_row: Array, margins: Array) -> None:
        targets, member_trees = self._targets, self._outputs * self._parallel
        grid = sum_grid(self._device, targets.row_count, member_trees, targets.member_count)
        self._device.zero(self._votes)
        self._launch(
            *("count_votes", grid, targets.labels, targets.labels.shape[0], targets.row_count),
            *(targets.weights, targets.base_margin, margins, node_of_row, self._guards),
            *(self._quantiles, self._group_count, self._parallel, self._votes),
        )
        self._all_reduce(self._votes)

    def _launch(self, name: str, grid: int | tuple[int, ...], *arguments: Array) -> None:
        self._device.launch(Kernel("quantiles", name, self._defines), grid, BLOCK, *arguments)
