"""Absolute and quantile error: signs of residuals shape a tree, and quantiles fill its leaves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.quantiles import LEAF_GUARD
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.base import Objective
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.pointwise import PointwiseLoss
from gpuboost.objectives.residuals import TAILS, Residuals

# A leaf creeps up on tied labels and never reaches them, so their bare signs would ask for the same
# tree in every round. Signs fade within a share of the labels' spread, which no outlier can widen.
BAND_SHARE = 0.02
# Rows of one sign are never split, and a forest that takes whole steps cannot leave them for later.
FOREST_BAND_SHARE = 1.0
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
        alphas = np.full(objective.output_count, self.traits.parameter(objective.params))
        residuals = Residuals(rows, alphas)
        self._constants = residuals.constants
        if not np.isfinite(self._constants).all():
            raise ValueError(f"{objective.name} needs labels below 3e38. Scale them down.")
        self._spreads = spreads = residuals.spreads()
        self._formula = replace(self._formula, bands=self.backend.empty(spreads.shape, np.float64))
        self.follow_rates([objective.params.learning_rate] * rows.member_count)
        guards = np.empty((rows.member_count, len(alphas)), LEAF_GUARD)
        guards["anchor"] = self._anchor_weights(alphas, residuals) * residuals.scales[:, None]
        # An extreme quantile of a heavy tail varies by far more than the deciles do.
        guards["spread"] = np.fmax(spreads, np.abs(residuals.quantile(0.5))).reshape(guards.shape)
        guards["center"] = self._constants.reshape(guards.shape)
        self._quantiles = residuals.search(alphas, guards.ravel())

    def follow_rates(self, rates: Sequence[float]) -> None:
        is_forest = (np.asarray(rates) >= 1) & (self.objective.params.num_parallel_tree > 1)
        shares = np.where(is_forest, FOREST_BAND_SHARE, BAND_SHARE)
        bands = self._spreads * shares.repeat(self.objective.output_count)
        self.backend.upload(bands, self._formula.bands)

    def refit_leaves(self, state: GrowthState, margins: Array) -> None:
        self._quantiles.refit(state, margins)

    def _fit_intercepts(self) -> Floats:
        return self._constants.reshape(self.targets.member_count, -1)

    def _anchor_weights(self, alphas: Floats, residuals: Residuals) -> Floats:
        """[members, outputs]. An anchor's row weighs 1, or the mean weight if that is less."""
        low, median, high = map(residuals.quantile, (TAILS[0], 0.5, 1 - TAILS[0]))
        tied = ((median == low) | (median == high)).reshape(-1, len(alphas))
        counts = self.rows.unweighted().weight_totals()[:, None]
        beyond = counts * np.minimum(alphas, 1 - alphas)
        more = (beyond // ROWS_PER_ANCHOR).clip(1, MOST_ANCHOR_ROWS)
        if tied.any():
            for end, shares in ((TAILS[-1], 1 - alphas), (1 - TAILS[-1], alphas)):
                has_tail = (residuals.quantile(end) != median).reshape(tied.shape)
                share = np.minimum(shares, MOST_GUARDED_ALPHA)
                more = np.maximum(more, has_tail * np.rint(share / (1 - share)))
        rows = np.where(tied & (counts > SMALL_TABLE_ROWS), more, 1.0)
        return np.asarray(rows * np.minimum(self.rows.weight_totals()[:, None] / counts, 1.0))
