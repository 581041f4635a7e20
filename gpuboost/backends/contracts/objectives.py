"""Gradients, the sums that intercepts are fitted from, and predictions from margins.

Margins are float64 [trees, rows] and gradients float32 [trees, rows, 2], unweighted, with no
subnormals. Output `o` reads row `o % targets` of the labels. A method that takes `sums` adds exact
weighted sums (contracts/sums.py) of each member's rows to them. Every method only enqueues work.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.quantiles import Quantiles, QuantileSettings
from gpuboost.backends.contracts.ranking import Pairing, Pairs, Queries, Relevance
from gpuboost.backends.contracts.survival import Aft, AftFormula, EventSteps, RiskSets
from gpuboost.backends.contracts.targets import Targets
from gpuboost.params.domains import Domain
from gpuboost.params.objectives import Link, LossKind

__all__ = ["Derivative", "Domain", "Formula", "Link", "LossKind", "Objectives"]


@dataclass(frozen=True, eq=False)
class Formula:
    """A loss of one margin and one label."""

    kind: LossKind
    parameters: Array  # float64 [outputs]: the one number that the loss may depend on
    positive_weight: float = 1.0  # multiplies the loss where the label is 1
    # float64 [trees]: `write_gradients` fades a gradient linearly to 0 this close to the label
    bands: Array | None = None
    scales: Array | None = None  # float64 [trees]: `write_gradients` multiplies the loss by this
    cautions: Array | None = None  # float64 [trees]: above 0, it raises hessians to shorten steps
    reaches: Array | None = None  # float64 [trees]: the step of a row further from its label
    # float64 [trees, 2]: a distance from its label, and the most that a row further away weighs
    weight_caps: Array | None = None
    weights: Array | None = None  # float64 [rows], for `weight_caps`; the grower applies them


@dataclass(frozen=True, eq=False)
class Derivative:
    """A custom objective's gradients or hessians, as it laid them out."""

    cells: Array  # 1-D float32 or float64
    offset: int
    row_stride: int
    output_stride: int


class Objectives(Protocol):
    def count_outside(self, labels: Array, domain: Domain, count: Array) -> None:
        """Add the number of labels outside the domain to `count`, int64 [1]."""

    def sum_labels(self, targets: Targets, as_classes: bool, sums: Array) -> None:
        """`sums` [members, outputs, 2]: label and weight. A class counts as 1 in its output."""

    def sum_losses(self, formula: Formula, targets: Targets, shifts: Array, sums: Array) -> None:
        """`sums` [trees, 4]: loss, gradient, hessian and weight at base margin + shifts[tree]."""

    def sum_probabilities(self, targets: Targets, shifts: Array, sums: Array) -> None:
        """`sums` [members, classes, 2]: softmax of base margin + shifts[member], and weight."""

    def write_gradients(
        self, formula: Formula, labels: Array, margins: Array, gradients: Array
    ) -> None:
        """The derivatives of `formula` for every margin, with a secant where it is flat."""

    def write_softmax_gradients(
        self, class_count: int, labels: Array, margins: Array, gradients: Array
    ) -> None:
        """As in XGBoost, the hessian is twice the diagonal of the true one."""

    def write_stacked_gradients(
        self, formula: Formula, labels: Array, margins: Array, gradients: Array
    ) -> None:
        """Those of the outputs' total loss under `Link.STACKED`, with Gauss-Newton hessians."""

    def upload_derivative(self, host: NDArray[np.floating[Any]]) -> Array:
        """A flat host array rounded to float32, as gradients are, so that half as much is sent."""

    def write_derivative(self, derivative: Derivative, side: int, gradients: Array) -> None:
        """Copy into `gradients[..., side]`."""

    def transform(self, link: Link, margins: Array, predictions: Array) -> None:
        """From margins [outputs, rows] to float64 predictions [rows, outputs]."""

    def pairs(
        self, queries: Queries, labels: Array, relevance: Relevance, pairing: Pairing
    ) -> Pairs:
        """Prepare for ranking gradients, from labels [rows]."""

    def aft(self, formula: AftFormula, targets: Targets) -> Aft:
        """Prepare for the likelihood of times between bounds."""

    def risk_sets(self, steps: EventSteps, targets: Targets) -> RiskSets:
        """Prepare for Cox's partial likelihood of one member."""

    def quantiles(self, targets: Targets, settings: QuantileSettings) -> Quantiles:
        """Prepare for quantiles of residuals."""
