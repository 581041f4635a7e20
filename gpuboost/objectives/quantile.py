"""Absolute and quantile error: signs of residuals shape a tree, and quantiles fill its leaves."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.quantiles import Quantiles, QuantileSettings
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.base import Objective
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.pointwise import PointwiseLoss

REFINEMENTS = 3  # each search finds a float32's 24 bits more of the intercept
# A leaf creeps up on tied labels and never reaches them, so their bare signs would ask for the same
# tree in every round. Signs fade within a share of the labels' spread, which no outlier can widen.
BAND_SHARE = 0.02
# The spread lies between the outer deciles, or further out if ties or weights make those equal.
WIDER_TAILS = (1e-2, 1e-4, 1e-8, 1e-16)
# The quantile of a few rows is mostly noise, so each leaf also counts a row of residual 0. Where
# most labels are tied, trees chase the others, and it counts one for each ROWS_PER_ANCHOR rows
# beyond the quantile, except in a small table, which needs its small leaves.
ROWS_PER_ANCHOR = 100
MOST_ANCHOR_ROWS = 4
SMALL_TABLE_ROWS = 1024
# There, too, one outlier must not set a leaf, so anchors outvote a row for quantiles up to this.
MOST_GUARDED_ALPHA = 0.9


class QuantileLoss(PointwiseLoss):
    refits_leaves = True

    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        super().__init__(objective, rows)
        backend, targets, workers = rows.backend, rows.targets, rows.workers
        alphas = np.full(objective.output_count, self.traits.parameter(objective.params))
        weighted = any(workers.gather(targets.weights is not None))
        scales = self.rows.weight_scales() if weighted else np.ones(targets.member_count)
        no_anchors = np.zeros(targets.member_count * len(alphas))

        def search(shares: float | Floats, anchors: Floats = no_anchors) -> Quantiles:
            all_shares = np.full(len(alphas), shares)
            settings = QuantileSettings(all_shares, scales, anchors, workers.all_reduce)
            return backend.objectives.quantiles(targets, settings)

        def residual(share: float) -> Floats:
            return search(share).of_all_rows(self._constants)

        self._constants = self._best_constants(search(alphas))
        low, median, high = map(residual, (0.1, 0.5, 0.9))
        tied = ((median == low) | (median == high)).reshape(-1, len(alphas))
        spreads = high - low
        for tail in WIDER_TAILS:
            if not spreads.all():
                spreads = np.where(spreads == 0, residual(1 - tail) - residual(tail), spreads)
        bands = backend.upload(np.nan_to_num(spreads, posinf=0.0) * BAND_SHARE)
        self._formula = replace(self._formula, bands=bands)
        guards = np.ones(tied.shape)
        if tied.any():
            for end, shares in ((WIDER_TAILS[-1], 1 - alphas), (1 - WIDER_TAILS[-1], alphas)):
                has_tail = (residual(end) != median).reshape(tied.shape)
                share = np.minimum(shares, MOST_GUARDED_ALPHA)
                guards = np.maximum(guards, has_tail * np.rint(share / (1 - share)))
        anchors = self._anchor_weights(alphas, tied, guards) * scales[:, None]
        self._quantiles = search(alphas, anchors.ravel())

    def refit_leaves(self, state: GrowthState, margins: Array) -> None:
        self._quantiles.refit(state, margins)

    def _fit_intercepts(self) -> Floats:
        return self._constants.reshape(self.targets.member_count, -1)

    def _anchor_weights(self, alphas: Floats, tied: NDArray[np.bool_], guards: Floats) -> Floats:
        """[members, outputs]. An anchor's row weighs 1, or the mean weight if that is less."""
        counted = self.targets
        if counted.weights is not None:
            present = self.backend.download(counted.weights) > 0
            counted = replace(counted, weights=self.backend.upload(present.astype(np.float64)))
        counts = replace(self.rows, targets=counted).weight_totals()[:, None]
        beyond = counts * np.minimum(alphas, 1 - alphas)
        more = np.maximum((beyond // ROWS_PER_ANCHOR).clip(1, MOST_ANCHOR_ROWS), guards)
        rows = np.where(tied & (counts > SMALL_TABLE_ROWS), more, 1.0)
        return np.asarray(rows * np.minimum(self.rows.weight_totals()[:, None] / counts, 1.0))

    def _best_constants(self, quantiles: Quantiles) -> Floats:
        constants = np.zeros(self.targets.member_count * self.objective.output_count)
        for _ in range(REFINEMENTS):
            corrections = quantiles.of_all_rows(constants)
            if not np.isfinite(corrections).all():
                raise ValueError(f"{self.objective.name} needs labels below 3e38. Scale them down.")
            if not corrections.any():
                break
            constants += corrections
        return constants
