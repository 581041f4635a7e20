"""Launches kernels/sampling.cu."""

import numpy as np

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.sampling import SCORE_CELLS, SampleSettings
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, SUMMED_ROWS_PER_THREAD, row_blocks


def gradient_sample_bytes(margin_count: int, tree_count: int, row_count: int) -> int:
    """With the trees' rows of `membership`."""
    return margin_count * (4 * row_count + 8 * SCORE_CELLS + 16) + tree_count * row_count


class CudaGradientSample:
    def __init__(self, device: Device, state: GrowthState, settings: SampleSettings) -> None:
        self._device, self._state, self._settings = device, state, settings
        self._margin_count = count = len(settings.shares)
        self._shares = device.upload(settings.shares)
        self._thresholds = device.empty(count, np.float64)
        self._chances = device.empty((count, state.row_count), np.float32)
        self._counts = device.empty((count, SCORE_CELLS), np.int64)
        device.zero(self._counts)

    def weigh(self) -> None:
        state, settings, count = self._state, self._settings, self._margin_count
        rows = state.gradients, state.weights, settings.membership, state.row_count
        scored, grid = (*rows, settings.output_count), self._grid(count)
        self._launch("count_scores", grid, *scored, self._counts)
        settings.all_reduce(self._counts)
        self._launch("find_thresholds", count, self._counts, self._shares, self._thresholds)
        self._launch("weigh_gradients", grid, *scored, self._thresholds, self._chances)

    def draw(self) -> None:
        state = self._state
        self._launch(
            *("draw_rows", self._grid(state.tree_count), state.settings, state.round_counter),
            *(self._chances, state.row_count, state.first_row, state.membership),
        )

    def _grid(self, copies: int) -> tuple[int, int]:
        rows = self._state.row_count
        return row_blocks(self._device, rows, copies, SUMMED_ROWS_PER_THREAD), copies

    def _launch(self, name: str, grid: int | tuple[int, int], *arguments: Array) -> None:
        self._device.launch(Kernel("sampling", name), grid, BLOCK, *arguments)


class CudaSampling:
    def __init__(self, device: Device) -> None:
        self.device = device

    def by_gradient(self, state: GrowthState, settings: SampleSettings) -> CudaGradientSample:
        return CudaGradientSample(self.device, state, settings)
