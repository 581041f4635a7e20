"""An objective, and the loss that it becomes on one set of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.protocol import Backend
from gpuboost.numerics.elementary import Floats, portable_log
from gpuboost.objectives.labels import LabelledRows
from gpuboost.params import Link, Params
from gpuboost.params.objectives import Censoring, stacked_margins


@dataclass(frozen=True, eq=False)
class Objective:
    params: Params
    make_loss: Callable[["Objective", LabelledRows], "Loss"]
    target_count: int  # label columns
    bounded_gradients: bool

    @property
    def output_count(self) -> int:
        return self.params.output_count(self.target_count)

    @property
    def link(self) -> Link:
        return self.params.traits.link

    @property
    def name(self) -> str:
        return self.params.objective

    def bind(self, backend: Backend, targets: Targets, workers: Workers = ALONE) -> "Loss":
        """Check the labels and allocate what every round needs."""
        reads_bounds = self.params.traits.censoring == Censoring.BOUNDS
        if targets.labels.shape[0] != self.target_count and not reads_bounds:
            raise ValueError(
                f"{self.name} takes {self.target_count} label per row here, but the labels have "
                f"{targets.labels.shape[0]} columns."
            )
        if targets.base_margin is not None and targets.base_margin.shape[0] != self.output_count:
            raise ValueError(
                f"base_margin has {targets.base_margin.shape[0]} values per row, but "
                f"{self.name} has {self.output_count} outputs here. Give one for each."
            )
        return self.make_loss(self, LabelledRows(backend, targets, workers))


def apply_link(backend: Backend, link: Link, margins: Array) -> Array:
    """From margins [outputs, rows] to predictions [rows, outputs], which may be a view of them."""
    outputs, row_count = margins.shape
    if outputs == 1 and link in (Link.IDENTITY, Link.SORTED, Link.STACKED):
        return margins.reshape((row_count, 1))
    predictions = backend.empty((row_count, 1 if link == Link.ARGMAX else outputs), np.float64)
    backend.objectives.transform(link, margins, predictions)
    return predictions


def margins_of(link: Link, predictions: Floats) -> Floats:
    if link == Link.STACKED:
        return stacked_margins(predictions)
    if link == Link.SIGMOID:
        return portable_log(predictions / (1.0 - predictions))
    return portable_log(predictions) if link == Link.EXP else predictions


class Loss:
    """An objective on one worker's rows. Each member has margins for each output."""

    capturable = True
    refits_leaves = False

    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        self.objective, self.traits, self.rows = objective, objective.params.traits, rows
        self.backend, self.targets, self.workers = rows.backend, rows.targets, rows.workers
        self.weights: Array | None = rows.targets.weights  # the grower multiplies gradients by it
        self._check_labels()

    def intercepts(self) -> Floats:
        """Host margins [members, outputs] to start from, on top of any base margin."""
        base_score = self.objective.params.base_score
        self._check_learnable()
        if base_score is None:
            return self._fit_intercepts()
        return self._given_intercepts(base_score)

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        """Write unweighted float32 (gradient, hessian) pairs [trees, rows, 2]."""
        raise NotImplementedError

    def follow_rates(self, rates: Sequence[float]) -> None:
        """Take each member's learning rate from now on, also under a captured graph."""

    def refit_leaves(self, state: GrowthState, margins: Array) -> None:
        """Replace the leaf values of the trees just grown, if `refits_leaves`."""

    def _check_labels(self) -> None:
        self.rows.check(self.traits.labels(self.objective.params), self.objective.name)

    def _check_learnable(self) -> None:
        """Refuse, or warn of, labels from which a new model would learn nothing."""

    def _fit_intercepts(self) -> Floats:
        raise NotImplementedError

    def _given_intercepts(self, base_score: tuple[float, ...]) -> Floats:
        """XGBoost's base_score is a prediction, or for softmax a margin."""
        name, outputs, link = self.objective.name, self.objective.output_count, self.traits.link
        if len(base_score) not in (1, outputs):
            raise ValueError(
                f"base_score has {len(base_score)} values, but {name} has {outputs} outputs here. "
                "Give one, or one for each."
            )
        scores = np.full(outputs, base_score, np.float64)
        if link == Link.SIGMOID and not ((scores > 0) & (scores < 1)).all():
            raise ValueError(f"base_score of {name} must be above 0 and below 1.")
        if link == Link.EXP and not (scores > 0).all():
            raise ValueError(f"base_score of {name} must be above 0.")
        is_used = self.targets.base_margin is None  # which replaces it, as in XGBoost
        intercepts = margins_of(link, scores) if is_used else np.zeros(outputs)
        return np.tile(intercepts, (self.targets.member_count, 1))
