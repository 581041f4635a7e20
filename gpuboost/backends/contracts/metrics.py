"""The sums behind evaluation metrics."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Link
from gpuboost.backends.contracts.ranking import Queries, Ranker, Relevance
from gpuboost.backends.contracts.targets import Targets


class ErrorKind(IntEnum):
    SQUARED_ERROR = 0
    SQUARED_LOG_ERROR = 1
    ABSOLUTE_ERROR = 2
    RELATIVE_ERROR = 3
    PSEUDO_HUBER_ERROR = 4
    PINBALL_ERROR = 5
    LOG_LOSS = 6
    WRONG_SIDE = 7
    POISSON_LOG_LOSS = 8
    GAMMA_LOG_LOSS = 9
    GAMMA_DEVIANCE = 10
    TWEEDIE_LOG_LOSS = 11
    CLASS_LOG_LOSS = 12
    WRONG_CLASS = 13
    EXPECTILE_ERROR = 14


# These take one value per row from all of its margins, whatever the link.
CLASS_ERRORS = (ErrorKind.CLASS_LOG_LOSS, ErrorKind.WRONG_CLASS)


@dataclass(frozen=True, eq=False)
class ErrorFormula:
    """An error of one prediction against one label."""

    kind: ErrorKind
    link: Link
    parameters: Array  # float64 [outputs]: the one number that the error may depend on


@dataclass(frozen=True, eq=False)
class CurveSettings:
    output_count: int
    as_classes: bool  # each class against the rest, ordered by its softmax probability
    of_precision: bool  # the area under the steps of precision by recall, not the ROC curve
    scales: NDArray[np.float64]  # host [members]: weights are multiplied by this and truncated


class Curves(Protocol):
    """Scores are narrowed to float32, and equal ones make one point of a curve."""

    def sum_areas(self, margins: Array, sums: Array) -> None:
        """Add to the exact `sums` [members, outputs, 3] the area, positive and negative weight.

        All are in scaled weights. It only enqueues work.
        """


class Metrics(Protocol):
    def sum_errors(
        self, formula: ErrorFormula, targets: Targets, margins: Array, sums: Array
    ) -> None:
        """Add to the exact `sums` [members, 2] the weighted errors and weights of all outputs.

        Margins are float64 [trees, rows]. It only enqueues work.
        """

    def curves(self, targets: Targets, settings: CurveSettings) -> Curves:
        """Prepare for areas under curves."""

    def ranker(self, queries: Queries, labels: Array, relevance: Relevance) -> Ranker:
        """Prepare for scores per query, from labels [rows]."""
