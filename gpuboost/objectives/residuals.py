"""Quantiles of labels and weights: measures of their size that no outlier can move."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.quantiles import Quantiles, QuantileSettings
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.labels import LabelledRows

REFINEMENTS = 3  # each search finds a float32's 24 bits more of a constant
# The spread lies between the outer deciles, or further out if ties or weights make those equal.
TAILS = (1e-1, 1e-2, 1e-4, 1e-8, 1e-16)


class Residuals:
    """The labels, less any base margin and their `alphas` quantiles. Results are [trees]."""

    def __init__(self, rows: LabelledRows, alphas: Floats) -> None:
        self._rows, self._alphas = rows, alphas
        self.scales = rows.weight_scales() if rows.is_weighted else np.ones(rows.member_count)
        self._found: dict[float, Floats] = {}

    def search(self, shares: float | Floats, guards: NDArray[np.void] | None = None) -> Quantiles:
        rows, alphas = self._rows, np.full(len(self._alphas), shares)
        settings = QuantileSettings(alphas, self.scales, guards, rows.workers.all_reduce)
        return rows.backend.objectives.quantiles(rows.targets, settings)

    @cached_property
    def constants(self) -> Floats:
        """The quantiles that are taken off; infinite where one is beyond float32."""
        quantiles = self.search(self._alphas)
        constants = np.zeros(len(self.scales) * len(self._alphas))
        for _ in range(REFINEMENTS):
            corrections = quantiles.of_all_rows(constants)
            constants += corrections
            if not (corrections.any() and np.isfinite(corrections).all()):
                break
        return constants

    def quantile(self, share: float) -> Floats:
        if share not in self._found:
            self._found[share] = self.search(share).of_all_rows(self.constants)
        return self._found[share]

    def spreads(self) -> Floats:
        """0 where all are equal, or beyond float32. One heavy outlier cannot widen them."""
        if not self._rows.is_weighted:
            return self._weighted_spreads()
        by_count = Residuals(self._rows.unweighted(), self._alphas)
        return np.minimum(self._weighted_spreads(), by_count._weighted_spreads())

    def _weighted_spreads(self) -> Floats:
        spreads = np.zeros_like(self.constants)
        for tail in TAILS:
            if not spreads.all():
                between = self.quantile(1 - tail) - self.quantile(tail)
                spreads = np.where(spreads == 0, between, spreads)
        return np.nan_to_num(spreads, posinf=0.0)


def row_weights(rows: LabelledRows) -> Floats:
    """[members]: the weight that counts as one row, the first decile of those above 0."""
    if (weights := rows.targets.weights) is None:
        return np.ones(rows.member_count)
    backend, targets = rows.backend, rows.unweighted().targets
    targets = replace(targets, labels=weights.reshape((1, targets.row_count)), base_margin=None)
    settings = QuantileSettings(
        np.array(TAILS[:1]), np.ones(rows.member_count), None, rows.workers.all_reduce
    )
    deciles = backend.objectives.quantiles(targets, settings).of_all_rows(
        np.zeros(rows.member_count)
    )
    limits = np.finfo(np.float32)
    return deciles.clip(limits.tiny, limits.max)
