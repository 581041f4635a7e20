"""Labels and weights as integers, whose sums by category do not depend on order or partition."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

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
TYPICAL_SHARE = 0.9  # of a class's rows: the lightest, whose mean is the class's own weight
MOST_NOISE_SLOPE = 0.97  # below 1, so that rows of almost no weight are almost no evidence

# From all rows to every worker's sample.
Sampler: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class PossibleCounts:
    """Weights that vary within a class, for every row of the table."""

    weights: NDArray[np.float64]
    classes: NDArray[np.float64]
    amounts: Callable[[Array], list[Array]]  # `Outcomes.amounts` under other fixed-point weights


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
    # uint32: that, times the weight that it takes to make a row's worth of evidence in such rows.
    weighted_noise: Array | None  # None if that is always ROW_WEIGHT
    amounts: list[Array]  # uint32: weight times each outcome
    sample_outcomes: list[NDArray[np.int64]]  # each outcome, for the rows of every worker's sample
    are_classes: bool
    possible_counts: PossibleCounts | None
    cases_per_row: float | None = None  # in a table of tallies: those of the mean case's row
    row_worth: float = 1.0  # the cases that ROW_WEIGHT stands for, so that large counts fit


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
    classes = None
    if given_weights is not None and len(given) == 1 and queries is None and not is_censored:
        classes = holder.download(targets.labels)[0]

    def gathered(rows: NDArray[np.int64], values: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(workers.gather(values[rows]))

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
        sample, in_sample = sample_of(own, sampled), partial(gathered, sampled)
        as_given = sample if own is given else sample_of(given, sampled)
        if is_censored:  # a mean of times would take each censored one for an event
            counted_as = None if weights is None else in_sample(weights)
            own = backend.upload(excess_events(times, as_given, counted_as))
            sample = sample_of(own, sampled)
        outcomes = [_scaled(outcome, sample, params) for outcome in _outcomes(params, sample)]
        of_sample = [outcome.of(sample) for outcome in outcomes]
        amounts = partial(_amounts, backend, own, outcomes)
        fixed_weights = weighted_noise = possible_counts = None
        sample_weights = np.full(sample.shape[1], ROW_WEIGHT)
        if weights is not None:
            own_weights, of_user = weights, given_weights
            if classes is not None and params.traits.has_classes and labels is given:
                own_weights = of_user = _without_class_weights(weights, classes, in_sample)
            if classes is not None and weights is given_weights and np.ptp(in_sample(own_weights)):
                possible_counts = PossibleCounts(weights, classes, amounts)
            fixed, noisy = _evidence_weights(own_weights, of_user, of_sample[0], in_sample)
            fixed_weights, sample_weights = backend.upload(fixed), in_sample(fixed)
            weighted_noise = None if noisy is None else backend.upload(noisy)
        yield Outcomes(
            *(rows, outside, sampled, as_given, own_queries, fixed_weights, sample_weights),
            weighted_noise=weighted_noise,
            amounts=amounts(fixed_weights),
            sample_outcomes=of_sample,
            are_classes=params.traits.has_classes,
            possible_counts=possible_counts,
        )


def _amounts(
    backend: Backend, labels: Array, outcomes: list[Outcome], fixed_weights: Array | None
) -> list[Array]:
    return [backend.categories.amounts(labels, each, fixed_weights) for each in outcomes]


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


def _scaled(outcome: Outcome, sample: NDArray[np.float64], params: Params) -> Outcome:
    ordered = np.sort(outcome.unscaled(sample))
    # No class or grade is wild, and a rare one may be all that there is to learn.
    trimmed = int(len(ordered) * TRIMMED_SHARE) if params.traits.task == Task.REGRESSION else 0
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    if low == high:  # what there is to learn is rare
        low, high = ordered[0], ordered[-1]
    if low == high:
        low, high = low - 1, high + 1
    scale = OUTCOME_RANGE / max(high - low, np.finfo(np.float64).tiny * OUTCOME_RANGE)
    return replace(outcome, low=low, high=high, scale=scale)


def exact_sum(values: NDArray[np.float64]) -> float:
    """The same on every machine."""
    return math.fsum(values.tolist())


def _without_class_weights(
    weights: NDArray[np.float64], classes: NDArray[np.float64], in_sample: Sampler
) -> NDArray[np.float64]:
    """Weighting a class would leave the categories in the same order, with less evidence."""
    labels, sample = in_sample(classes), in_sample(weights)
    if (labels != np.rint(labels)).any():  # they are probabilities
        return weights
    order = np.lexsort([sample, labels])
    found, starts = np.unique(labels[order], return_index=True)
    ascending = np.split(sample[order], starts[1:])
    typical = np.array([_mean(own[: math.ceil(len(own) * TYPICAL_SHARE)]) for own in ascending])
    evened: NDArray[np.float64] = weights / typical.take(found.searchsorted(classes), mode="clip")
    return evened


def _evidence_weights(
    weights: NDArray[np.float64],
    of_user: NDArray[np.float64] | None,
    outcomes: NDArray[np.int64],
    in_sample: Sampler,
) -> tuple[NDArray[np.uint32], NDArray[np.uint32] | None]:
    """`Outcomes.fixed_weights` and `Outcomes.weighted_noise`.

    `weights` are those `of_user` times any exposures, which are known to measure evidence.
    """
    sample = np.ones(1) if of_user is None else in_sample(of_user)
    relative = sample / (mean := _mean(sample))
    effect = 1.0 if of_user is None else _design_effect(outcomes, relative)
    fixed = to_fixed_weights(weights / (_mean(in_sample(weights)) * effect))
    if of_user is None or effect == 1:
        return fixed, None
    # The slope is 1 if heavy rows only matter more, and 0 if they are that much less noisy.
    spread = _mean(relative * relative) - 1
    slope = min((effect - 1) / max(spread, effect - 1), MOST_NOISE_SLOPE)
    noise = to_fixed_weights((1 + slope * (of_user / mean - 1)) / (1 + slope * spread))
    return fixed, np.minimum(fixed * noise.astype(np.int64), (1 << 32) - 1).astype(np.uint32)


def _design_effect(values: NDArray[np.int64], relative: NDArray[np.float64]) -> float:
    """How many rows are worth one as evidence, by the sandwich estimate of a mean's variance.

    It is 1 if heavy rows are that much less noisy, and more if they only matter more.
    """
    errors = values - _mean(relative * values)
    squares = relative * errors * errors
    return max(exact_sum(relative * squares) / max(exact_sum(squares), 1), 1)


def _mean(values: NDArray[np.float64]) -> float:
    return exact_sum(values) / len(values)


def to_fixed_weights(relative_weights: NDArray[np.float64]) -> NDArray[np.uint32]:
    fixed_weights: NDArray[np.float64] = np.rint(relative_weights * ROW_WEIGHT).clip(
        1, MAX_ROW_WEIGHT
    )
    return fixed_weights.astype(np.uint32)
