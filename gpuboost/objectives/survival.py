"""Times until an event, some of which are censored: only a bound on them is known."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.survival import (
    NO_BOUND,
    Aft,
    AftFormula,
    AftTerm,
    EventSteps,
    Noise,
    RiskSets,
)
from gpuboost.data.censoring import time_bounds, times_and_events
from gpuboost.numerics.elementary import Floats, portable_log
from gpuboost.objectives.base import Loss, Objective
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.pointwise import minimise
from gpuboost.params import Params


class AftLoss(Loss):
    """Accelerated failure time: a margin is the logarithm of a row's typical time."""

    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        super().__init__(objective, rows)
        self._aft = aft_of(rows, objective.params, objective.name)

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        self._aft.write_gradients(margins, gradients)

    def _fit_intercepts(self) -> Floats:
        backend, base_margin = self.backend, self.targets.base_margin
        lower, upper = map(backend.download, time_bounds(self.targets, self.objective.name))
        columns = np.vstack([times_and_events(lower, upper), lower > 0])
        times, bounded_above, bounded_below = self._means_of(backend.upload(columns)).T
        if not (bounded_above.all() and bounded_below.all()):
            side = "lower bound above 0" if bounded_above.all() else "finite upper bound"
            raise ValueError(
                f"{self.objective.name} has no time to learn: no training row has a {side}, in "
                "the data or in a fold. For an observed event, both bounds are its time."
            )
        start = portable_log(times)
        if base_margin is not None:
            start -= self._means_of(base_margin)[:, 0]
        return minimise(self._sum_losses, start)[:, None]

    def _means_of(self, columns: Array) -> Floats:
        return replace(self.rows, targets=replace(self.targets, labels=columns)).means(len(columns))

    def _sum_losses(self, intercepts: Floats) -> Floats:
        shifts, base_margin = self.backend.upload(intercepts), self.targets.base_margin
        shape = len(intercepts), len(AftTerm)
        totals = self.rows.total(shape, lambda sums: self._aft.sum_terms(base_margin, shifts, sums))
        return totals.T[: AftTerm.INSIDE]


def aft_of(rows: LabelledRows, params: Params, user: str) -> Aft:
    """Raise, on every worker, if a row's bounds hold no time."""
    bounds = time_bounds(rows.targets, user)
    lower, upper = map(rows.backend.download, bounds)
    examples = [
        f"row {rows.targets.first_row + row:,} has {lower[row]:g} and {upper[row]:g}"
        for row in np.flatnonzero((upper <= 0) | (lower > upper) | (lower >= NO_BOUND))[:1]
    ]
    if found := [example for each in rows.workers.gather(examples) for example in each]:
        raise ValueError(
            f"{user} needs a finite lower bound and an upper bound that is above 0 and no smaller, "
            f"but {found[0]}. A time with no end has an upper bound of infinity."
        )
    noise = Noise[params.aft_loss_distribution.upper()]
    formula = AftFormula(noise, params.aft_loss_distribution_scale, *bounds)
    return rows.backend.objectives.aft(formula, rows.targets)


class CoxLoss(Loss):
    """Proportional hazards: a margin is the logarithm of a row's hazard ratio."""

    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        super().__init__(objective, rows)
        self._members, self._has_events = risk_sets_of_members(rows, objective.name)

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        for member, risk_sets in enumerate(self._members):
            risk_sets.write_gradients(margins[member], gradients[member])

    def _check_learnable(self) -> None:
        if not self._has_events:
            raise ValueError(
                f"{self.objective.name} needs an event, but no training row has a label above 0, "
                "in the data or in a fold. A negative label is a censored time."
            )

    def _fit_intercepts(self) -> Floats:
        """A constant changes no ratio."""
        return np.zeros((self.targets.member_count, 1))


def risk_sets_of_members(rows: LabelledRows, user: str) -> tuple[list[RiskSets], bool]:
    """Those of each member, and whether all have events."""
    backend, targets = rows.backend, rows.targets
    if rows.workers.count > 1:
        raise ValueError(
            f"gpuboost does not implement {user} on several workers, since each event is compared "
            "with all rows. Use one machine, or the accelerated failure time objective."
        )
    labels = backend.download(targets.labels)[0]
    weights = None if targets.weights is None else backend.download(targets.weights)
    # Equal times go by weight, so that their sum cannot depend on the order of rows.
    order = np.argsort(np.abs(labels)) if weights is None else np.lexsort([weights, np.abs(labels)])
    order = order if weights is None else order[weights[order] > 0]
    orders = [order]
    if targets.membership is not None:
        orders = [order[members[order] != 0] for members in backend.download(targets.membership)]
    steps = [_event_steps(labels, weights, each) for each in orders]
    has_events = all(len(each.events) for each in steps)
    return [backend.objectives.risk_sets(each, targets) for each in steps], has_events


def _event_steps(labels: Floats, weights: Floats | None, order: NDArray[np.intp]) -> EventSteps:
    """`order` lists a member's rows by time."""
    ordered = labels[order]
    times = np.unique(ordered[ordered > 0])
    steps = np.searchsorted(times, np.abs(ordered), side="right") - 1
    of_row = np.full(len(labels), -1, np.int32)
    of_row[order] = steps
    events = np.bincount(
        steps[ordered > 0], None if weights is None else weights[order[ordered > 0]]
    )
    size_bits = np.frexp(np.bincount(steps + 1)[1:])[1]  # a step's sum stays below 2^62
    return EventSteps(of_row, events.astype(np.float64), np.ldexp(1.0, 62 - size_bits))
