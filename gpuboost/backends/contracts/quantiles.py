"""Weighted quantiles of residuals, found digit by digit in integer histograms that all-reduce.

Residuals (label - margin) are narrowed to float32. Each group has two searches: for the lowest
residual at which the running weight reaches alpha times the total, and for the lowest at which it
passes that. The quantile is halfway between them, as a median is; with no weight at all it is 0.
While the two have found the same digits, the second uses the histogram of the first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array

KEY_BITS = 32
MOST_HISTOGRAM_CELLS = 1 << 22

# What keeps a few rows from setting a tree's leaves.
LEAF_GUARD = np.dtype(
    [
        ("anchor", np.float64),  # its weight at reg_lambda=1, scaled as the rows' weights are
        ("spread", np.float64),  # of the labels; 0 limits no leaf
        ("center", np.float64),  # the labels' quantile, less any base margin
    ]
)
# A step longer than the spread is put to a vote. A row backs it if its own residual is this share
# of it, and has one vote whatever its weight.
BACKING_SHARE = 1 / 16
# This many votes allow a step of one spread, and more allow it by their square.
VOTES_PER_SPREAD = 4.0
# Outliers do not gather this many in one leaf, so they allow any step.
TRUSTED_VOTES = 32
# So does one backer whose margin has come this share of the step from the center: a heavy tail
# leads up to its far labels, while an outlier stands alone.
TRAVELLED_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class QuantileSettings:
    alphas: NDArray[np.float64]  # host [outputs]
    scales: NDArray[np.float64]  # host [members]: weights are multiplied by this and truncated
    guards: NDArray[np.void] | None  # host LEAF_GUARD [trees], which only `refit` needs
    all_reduce: Callable[[Array], None]


def digit_bits(group_count: int) -> int:
    """Huge trees take more passes with shorter histograms, for the same result."""
    return next((bits for bits in (8, 4) if 2 * group_count << bits <= MOST_HISTOGRAM_CELLS), 2)


class Quantiles(Protocol):
    def of_all_rows(self, shifts: NDArray[np.float64]) -> NDArray[np.float64]:
        """The quantiles at the margins base margin + shifts; both are host [trees]."""

    def refit(self, state: GrowthState, margins: Array) -> None:
        """Give each leaf's route the quantile of its rows that are not unsampled, times the rate.

        The anchor joins each leaf's rows: a residual of 0, once for each reg_lambda, rounded up.
        A long step is then limited by the votes of the leaf's rows.
        An inner node gets the mean of its children, by hessian. Then max_delta_step, path_smooth
        and the monotone constraints are imposed anew from the root down, as while growing.
        Nodes keep their Newton weights, which the structure score is made of.
        After a first call at this node capacity, it only enqueues work.
        """
