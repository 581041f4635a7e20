"""Losses of censored times. Their methods only enqueue work, and all sums are exact."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array

NO_BOUND = float(np.finfo(np.float64).max)  # as an upper bound, it means infinity


class Noise(IntEnum):
    NORMAL = 0
    LOGISTIC = 1
    EXTREME = 2


class AftTerm(IntEnum):
    """The sums of `Aft.sum_terms`."""

    LOSS = 0
    GRADIENT = 1
    HESSIAN = 2
    INSIDE = 3  # the predicted time lies within the bounds
    WEIGHT = 4


@dataclass(frozen=True, eq=False)
class AftFormula:
    """log(time) = margin + scale * noise, for a time between two bounds."""

    noise: Noise
    scale: float
    lower: Array  # float64 [rows]: 0 or less if there is none
    upper: Array  # float64 [rows]: above 0, and not below `lower`


class Aft(Protocol):
    def write_gradients(self, margins: Array, gradients: Array) -> None:
        """From margins [members, rows] to float32 [members, rows, 2], clipped as in XGBoost."""

    def sum_terms(self, margins: Array | None, shifts: Array | None, sums: Array) -> None:
        """Add each weighted `AftTerm` to `sums` [members, 5].

        With `shifts` [members], these are added to margins [1, rows] that all share, or to 0.
        """


@dataclass(frozen=True, eq=False)
class EventSteps:
    """Host arrays on the distinct times, in rising order, at which one member has events."""

    of_row: NDArray[np.int32]  # [rows]: the last step at which it is at risk, or -1 for none
    events: NDArray[np.float64]  # [steps]: the weight of its events
    units: NDArray[np.float64]  # [steps]: in fixed point, the largest risk of its rows

    @property
    def run(self) -> int:
        """Running sums over steps are taken within runs this long, and then across them."""
        return math.isqrt(len(self.events)) + 1


class RiskSets(Protocol):
    """Holds the buffers for one member, whose margins are [rows]."""

    def write_gradients(self, margins: Array, gradients: Array) -> None:
        """The derivatives of the weighted loss, each divided by its row's weight: [rows, 2]."""

    def sum_losses(self, margins: Array, sums: Array) -> None:
        """Add the events' weighted losses, and their weights, to `sums` [2]."""
