"""Labels and weights as integers, whose sums by category do not depend on order or partition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import DRAWS, ROW_WEIGHT, Outcome
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.data.binning.cuts import spread_rows
from gpuboost.data.censoring import censored_labels, excess_events
from gpuboost.data.input.tables import Indices, as_index, compose
from gpuboost.numerics.elementary import portable_exp
from gpuboost.params import Link, Params, Task

SCALE_SAMPLE_ROWS = 1 << 16
MAX_OUTCOMES = 8  # each costs a column for every category
TRIMMED_SHARE = 0.001  # at each end, so that one wild label does not flatten the others
# A fixed-point weight times an outcome fits 30 bits, and 32 once it is adjusted for other features.
# Their sum over 2^31 rows then fits 63.
MAX_ROW_WEIGHT = (1 << 18) - 1
OUTCOME_RANGE = 1 << 12


@dataclass(frozen=True, eq=False)
class Amounts:
    """What is summed by category for one outcome."""

    rows: Array  # uint32, for every row of the table: its fixed-point weight times its outcome
    sample: NDArray[np.int64]  # the outcome, for the rows of every worker's sample
    variance: float


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The labels of one fold's training rows. An `Array` has a value for every row of the table."""

    rows: Indices  # those that the fold trains on, and that have weight
    outside: Array | None  # uint8: 0 for `rows` and DRAWS for the others, if there are any
    sample: NDArray[np.int64]  # evenly spread among `rows`
    labels: NDArray[np.float64]  # [targets, rows of every worker's sample], as they were given
    queries: NDArray[np.intp] | None  # of each of `rows`, in ranking
    fixed_weights: Array | None  # uint32; without weights each row has ROW_WEIGHT
    sample_weights: NDArray[np.integer]  # the same, for the rows of every worker's sample
    amounts: list[Amounts]
    are_classes: bool


def fold_outcomes(
    holder: Backend, targets: Targets, backend: Backend, params: Params, workers: Workers
) -> Iterator[Outcomes]:
    """`holder` has the targets, and `backend` gets the outcomes."""
    labels = given = targets.labels if holder is backend else holder.download(targets.labels)
    if is_censored := params.traits.censoring is not None:
        times = censored_labels(holder, params, targets)
        labels = given = backend.upload(times)
    weights = given_weights = None if targets.weights is None else holder.download(targets.weights)
    if targets.base_margin is not None and targets.base_margin.shape == labels.shape:
        margins = holder.download(targets.base_margin)
        left, weights = _without_margin(params, backend.download(labels), weights, margins)
        labels = backend.upload(left)
    queries = targets.query_of_row if params.traits.task == Task.RANKING else None

    def sample_of(values: Array, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        own = backend.download(backend.categories.take([values], rows)[0])
        return np.concatenate(workers.gather(own), axis=1)

    for counted in _counted_rows(holder, targets, given_weights):
        rows: Indices = range(targets.row_count)
        own, own_queries, outside = labels, None, None
        if counted is not None and not counted.all():
            rows, outside = np.flatnonzero(counted), backend.upload(~counted * np.uint8(DRAWS))
        if queries is not None:
            own_queries = np.unique(queries[as_index(rows)], return_inverse=True)[1]
            own = backend.upload(_without_query_means(backend.download(labels), rows, own_queries))
        spread = spread_rows(range(len(rows)), SCALE_SAMPLE_ROWS, workers)[0]
        sampled = np.asarray(compose(rows, spread), np.int64)
        sample = sample_of(own, sampled)
        as_given = sample if own is given else sample_of(given, sampled)
        if is_censored:  # a mean of times would take each censored one for an event
            counted_as = (
                None if weights is None else np.concatenate(workers.gather(weights[sampled]))
            )
            own = backend.upload(excess_events(times, as_given, counted_as))
            sample = sample_of(own, sampled)
        outcomes = [_scaled(outcome, sample) for outcome in _outcomes(params, sample)]
        of_sample = [outcome.of(sample) for outcome in outcomes]
        fixed_weights, sample_weights = None, np.full(sample.shape[1], ROW_WEIGHT)
        if weights is not None:
            sample_weights = np.concatenate(workers.gather(weights[sampled]))
            unit = exact_sum(sample_weights) / len(sample_weights)
            if given_weights is not None:  # exposures are known to measure evidence
                of_user = np.concatenate(workers.gather(given_weights[sampled]))
                unit *= _design_effect(of_sample[0], of_user)
            fixed_weights = backend.upload(_fixed_weights(weights / unit))
            sample_weights = _fixed_weights(sample_weights / unit)
        amounts = [
            Amounts(
                backend.categories.amounts(own, outcome, fixed_weights),
                values,
                weighted_variance(values, sample_weights),
            )
            for outcome, values in zip(outcomes, of_sample, strict=True)
        ]
        yield Outcomes(
            *(rows, outside, sampled, as_given, own_queries, fixed_weights, sample_weights),
            amounts=amounts,
            are_classes=params.traits.task in (Task.BINARY, Task.MULTICLASS),
        )


def _counted_rows(
    holder: Backend, targets: Targets, weights: NDArray[np.float64] | None
) -> list[NDArray[np.bool_] | None]:
    """For each fold, the rows that it trains on and that have weight; None is all."""
    has_weight = None if weights is None else weights > 0
    if targets.membership is None:
        return [has_weight]
    members = holder.download(targets.membership) > 0
    return list(members if has_weight is None else members & has_weight)


def _without_query_means(
    labels: NDArray[np.float64], rows: Indices, queries: NDArray[np.intp]
) -> NDArray[np.float64]:
    means = np.bincount(queries, labels[0, as_index(rows)]) / np.bincount(queries)
    labels[:, as_index(rows)] -= means[queries]
    return labels


def _without_margin(
    params: Params,
    labels: NDArray[np.float64],
    weights: NDArray[np.float64] | None,
    margins: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
    """What `base_margin` leaves to explain: with log exposures, rates weighted by exposure."""
    if params.traits.scale == Link.SIGMOID:
        return labels - 1 / (1 + portable_exp(-margins.clip(-50, 50))), weights
    if params.traits.scale != Link.EXP:
        return labels - margins, weights
    exposures = portable_exp(margins.clip(-200, 200))
    return labels / exposures, exposures[0] if weights is None else exposures[0] * weights


def _outcomes(params: Params, sample: NDArray[np.float64]) -> list[Outcome]:
    """Each target, or each of the commonest classes as 0 or 1.

    Any further classes are told apart by the binary digits of their numbers.
    """
    if params.traits.task != Task.MULTICLASS:
        return [Outcome(target) for target in range(min(len(sample), MAX_OUTCOMES))]
    classes, counts = np.unique(sample[0], return_counts=True)
    commonest = classes[np.argsort(-counts, kind="stable")[:MAX_OUTCOMES]]
    digits = range(int(classes[-1]).bit_length() if len(classes) > MAX_OUTCOMES else 0)
    return [Outcome(of_class=int(c)) for c in commonest] + [Outcome(digit=d) for d in digits]


def _scaled(outcome: Outcome, sample: NDArray[np.float64]) -> Outcome:
    ordered = np.sort(outcome.unscaled(sample))
    trimmed = int(len(ordered) * TRIMMED_SHARE)
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    if low == high:  # what there is to learn is rare
        low, high = ordered[0], ordered[-1]
    if low == high:
        low, high = low - 1, high + 1
    scale = OUTCOME_RANGE / max(high - low, np.finfo(np.float64).tiny * OUTCOME_RANGE)
    return replace(outcome, low=low, high=high, scale=scale)


def _design_effect(values: NDArray[np.int64], weights: NDArray[np.float64]) -> float:
    """How many rows are worth one as evidence, by the sandwich estimate of a mean's variance.

    It is 1 if heavy rows are that much less noisy, and more if they only matter more.
    """
    relative = weights / (exact_sum(weights) / len(weights))
    errors = values - exact_sum(relative * values) / len(weights)
    squares = relative * errors * errors
    return max(exact_sum(relative * squares) / max(exact_sum(squares), 1), 1)


def exact_sum(values: NDArray[np.float64]) -> float:
    """The same on every machine."""
    return math.fsum(values.tolist())


def weighted_variance(values: NDArray[np.int64], fixed_weights: NDArray[np.integer]) -> float:
    fixed_weight, total, squares = (
        int((fixed_weights * values**power).sum()) for power in range(3)
    )
    return (fixed_weight * squares - total * total) / fixed_weight**2


def _fixed_weights(relative_weights: NDArray[np.float64]) -> NDArray[np.uint32]:
    fixed_weights: NDArray[np.float64] = np.rint(relative_weights * ROW_WEIGHT).clip(
        1, MAX_ROW_WEIGHT
    )
    return fixed_weights.astype(np.uint32)
