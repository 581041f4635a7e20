"""Samples rows by the size of their gradients. Twin: kernels/sampling.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.sampling import HESSIAN_SHARE, SCORE_CELLS, SampleSettings
from gpuboost.numerics.random import Purpose, random_bits, stream_key

CELL_SHIFT = 50  # keeps a float64's exponent and two bits of its mantissa
FIRST_CELL = (1023 - 128) << (52 - CELL_SHIFT)
CELL_SCORES = ((2 * (np.arange(SCORE_CELLS) + FIRST_CELL) + 1) << CELL_SHIFT - 1).view(np.float64)
LEAST_CHANCE = 2.0**-20  # which 32 random bits still resolve
NOT_COUNTED = SCORE_CELLS


def find_threshold(counts: NDArray[np.int64], share: float) -> float:
    sums, above = np.cumsum(counts * CELL_SCORES), counts.sum() - counts.cumsum()
    still_wanted = share * counts.sum() - above
    possible = still_wanted > 0
    return float((sums[possible] / still_wanted[possible]).min(initial=np.inf))


class CpuGradientSample:
    def __init__(self, state: GrowthState, settings: SampleSettings) -> None:
        self._state, self._settings = state, settings
        self._chances = np.empty(state.gradients.shape[:2], np.float32)

    def weigh(self) -> None:
        settings, gradients = self._settings, self._state.gradients
        cells = [self._cells(margin) for margin in range(len(gradients))]
        counts = np.stack([np.bincount(own, minlength=SCORE_CELLS + 1)[:-1] for own in cells])
        settings.all_reduce(counts)
        for margin, own in enumerate(cells):
            shares = CELL_SCORES / find_threshold(counts[margin], settings.shares[margin])
            chances = shares.clip(LEAST_CHANCE, 1).astype(np.float32).astype(np.float64)
            self._chances[margin] = np.append(chances, 0)[own]
            with np.errstate(over="ignore"):  # the round then reports an infinite gradient
                gradients[margin] = gradients[margin] / np.append(chances, 1)[own, None]

    def draw(self) -> None:
        state = self._state
        assert state.membership is not None
        rows = np.arange(state.first_row, state.first_row + state.row_count, dtype=np.uint64)
        for tree, settings in enumerate(state.settings):
            stream = state.round_counter, settings["stream"]
            bits = random_bits(stream_key(settings["seed"], Purpose.ROW_SAMPLE, *stream), rows)
            state.membership[tree] = bits >> 32 < self._chances[settings["margin"]] * 2.0**32

    def _cells(self, margin: int) -> NDArray[np.uint16]:
        weights, membership = self._state.weights, self._settings.membership
        gradient, hessian = self._state.gradients[margin].T.astype(np.float64, order="C")
        with np.errstate(invalid="ignore", over="ignore"):
            scores = np.sqrt(gradient * gradient + HESSIAN_SHARE * (hessian * hessian))
            if weights is not None:
                scores *= weights
        leading = scores.view(np.int64) >> CELL_SHIFT & 0x1FFF
        cells: NDArray[np.uint16] = (leading - FIRST_CELL).clip(0, SCORE_CELLS - 1).astype("u2")
        if weights is not None:
            cells[weights <= 0] = NOT_COUNTED
        if membership is not None:
            cells[membership[margin // self._settings.output_count] == 0] = NOT_COUNTED
        return cells


class CpuSampling:
    def by_gradient(self, state: GrowthState, settings: SampleSettings) -> CpuGradientSample:
        return CpuGradientSample(state, settings)
