"""Labels and weights as integers, whose sums by category do not depend on order or partition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.data.binning.cuts import spread_rows
from gpuboost.data.input.tables import Indices, as_index, compose
from gpuboost.numerics.elementary import portable_exp
from gpuboost.params import Link, Params, Task

SCALE_SAMPLE_ROWS = 1 << 16
MAX_OUTCOMES = 8  # each costs a column for every category
TRIMMED_SHARE = 0.001  # at each end, so that one wild label does not flatten the others
# A fixed-point weight times an outcome, summed over 2^31 rows, stays below 2^63.
ROW_WEIGHT = 1 << 10  # of a row's worth of evidence
MAX_ROW_WEIGHT = 1 << 18
OUTCOME_RANGE = 1 << 13


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The labels of one fold's training rows. Arrays have a value for each of `rows`."""

    rows: Indices  # those that the fold trains on, and that have weight
    sample: Indices  # evenly spread positions in `rows`
    labels: NDArray[np.float64]  # [targets, rows of every worker's sample], as they were given
    queries: NDArray[np.intp] | None  # in ranking
    fixed_weights: NDArray[np.int64] | None  # without weights each row has ROW_WEIGHT
    amounts: NDArray[np.int64]  # [outcomes, rows]: fixed-point weight times outcome
    variances: list[float]  # of each outcome


def fold_outcomes(
    backend: Backend, params: Params, targets: Targets, workers: Workers
) -> Iterator[Outcomes]:
    labels = given = backend.download(targets.labels)
    weights = given_weights = None if targets.weights is None else backend.download(targets.weights)
    counts = np.ones(targets.row_count, np.bool_) if weights is None else weights > 0
    if targets.base_margin is not None and targets.base_margin.shape == labels.shape:
        labels, weights = _without_margin(
            params, labels, weights, backend.download(targets.base_margin)
        )
    queries = targets.query_of_row if params.traits.task == Task.RANKING else None
    membership = [True] if targets.membership is None else backend.download(targets.membership) > 0
    for members in membership:
        counted = counts & members
        rows = range(len(counted)) if counted.all() else np.flatnonzero(counted)
        own, own_queries = labels[:, as_index(rows)], None
        if queries is not None:
            own_queries = np.unique(queries[as_index(rows)], return_inverse=True)[1]
            own = own - (np.bincount(own_queries, own[0]) / np.bincount(own_queries))[own_queries]
        sampled = spread_rows(range(len(rows)), SCALE_SAMPLE_ROWS, workers)[0]
        in_table = as_index(compose(rows, sampled))
        sample, as_given = (
            np.concatenate(workers.gather(part), axis=1)
            for part in (own[:, as_index(sampled)], given[:, in_table])
        )
        outcomes, of_sample = zip(*_outcomes(params, own, sample), strict=True)
        fixed_weights, sample_weights = None, np.full(sample.shape[1], ROW_WEIGHT)
        if weights is not None:
            sample_weights = np.concatenate(workers.gather(weights[in_table]))
            unit = exact_sum(sample_weights) / len(sample_weights)
            if given_weights is not None:  # exposures are known to measure evidence
                of_user = np.concatenate(workers.gather(given_weights[in_table]))
                unit *= _design_effect(of_sample[0], of_user)
            fixed_weights = _fixed_weights(weights[as_index(rows)] / unit)
            sample_weights = _fixed_weights(sample_weights / unit)
        amounts = np.stack(outcomes)
        amounts *= ROW_WEIGHT if fixed_weights is None else fixed_weights
        variances = [_variance(values, sample_weights) for values in of_sample]
        yield Outcomes(rows, sampled, as_given, own_queries, fixed_weights, amounts, variances)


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


def _outcomes(
    params: Params, labels: NDArray[np.float64], sample: NDArray[np.float64]
) -> Iterator[list[NDArray[np.int64]]]:
    """Each target, or each of the commonest classes as 0 or 1: in all rows, and in the sample.

    Any further classes are told apart by the binary digits of their numbers.
    """
    if params.traits.task == Task.MULTICLASS:
        classes, counts = np.unique(sample[0], return_counts=True)
        commonest = classes[np.argsort(-counts, kind="stable")[:MAX_OUTCOMES], None]
        digits = np.arange(int(classes[-1]).bit_length() if len(classes) > MAX_OUTCOMES else 0)
        labels, sample = (
            np.concatenate([part == commonest, part.astype(np.int64) >> digits[:, None] & 1]) * 1.0
            for part in (labels, sample)
        )
    else:
        labels = labels[:MAX_OUTCOMES]
    for values, sampled in zip(labels, sample, strict=False):
        ordered, trimmed = np.sort(sampled), int(len(sampled) * TRIMMED_SHARE)
        low, high = ordered[trimmed], ordered[-1 - trimmed]
        if low == high:  # what there is to learn is rare
            low, high = ordered[0], ordered[-1]
        if low == high:
            low, high = low - 1, high + 1
        scale = OUTCOME_RANGE / max(high - low, np.finfo(np.float64).tiny * OUTCOME_RANGE)
        yield [
            np.rint((part.clip(low, high) - low) * scale).astype(np.int64)
            for part in (values, sampled)
        ]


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


def _variance(values: NDArray[np.int64], fixed_weights: NDArray[np.int64]) -> float:
    fixed_weight, total, squares = (
        int((fixed_weights * values**power).sum()) for power in range(3)
    )
    return (fixed_weight * squares - total * total) / fixed_weight**2


def _fixed_weights(relative_weights: NDArray[np.float64]) -> NDArray[np.int64]:
    fixed_weights: NDArray[np.float64] = np.rint(relative_weights * ROW_WEIGHT).clip(
        1, MAX_ROW_WEIGHT
    )
    return fixed_weights.astype(np.int64)
