"""Labels and weights as integers, whose sums by level do not depend on order or partition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.cpu.elementary import portable_exp
from gpuboost.backends.cpu.random import Purpose, random_below, random_bits, stream_key
from gpuboost.backends.protocol import Backend
from gpuboost.data.sample import spread_rows
from gpuboost.data.tables import Indices, as_index
from gpuboost.params import Params

PARTS = 10  # a training row's statistics come from the other parts
PART_PERIOD = 1_000_003
SCALE_SAMPLE_ROWS = 1 << 16
MAX_OUTCOMES = 8  # each costs a column for every category
TRIMMED_SHARE = 0.001  # at each end, so that one wild label does not flatten the others
# A mass times an outcome, summed over 2^31 rows, stays below 2^63.
ROW_MASS = 1 << 10  # of a row of the mean weight
MAX_ROW_MASS = 1 << 18
OUTCOME_RANGE = 1 << 13

LOG_LINKS = ("count:poisson", "reg:gamma", "reg:tweedie")
LOGIT_LINKS = ("binary:logistic", "binary:logitraw", "reg:logistic")


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one fold's training rows say."""

    part_of_row: NDArray[np.uint8]  # PARTS for a row that does not count
    masses: NDArray[np.int64] | None  # [rows]; without weights each row has ROW_MASS
    amounts: NDArray[np.int64]  # [outcomes, rows]: mass times outcome
    variances: list[float]  # of each outcome


def gather_evidence(
    backend: Backend, params: Params, targets: Targets, workers: Workers
) -> Iterator[Evidence]:
    """For each fold."""
    labels = backend.download(targets.labels)
    weights = None if targets.weights is None else backend.download(targets.weights)
    counts = np.ones(targets.row_count, np.bool_) if weights is None else weights > 0
    if targets.base_margin is not None and targets.base_margin.shape == labels.shape:
        labels, weights = _without_margin(
            params, labels, weights, backend.download(targets.base_margin)
        )
    queries = targets.query_of_row if params.objective.startswith("rank:") else None
    if queries is not None:
        labels = labels - (np.bincount(queries, labels[0]) / np.bincount(queries))[queries]
    membership = [True] if targets.membership is None else backend.download(targets.membership) > 0
    for members in membership:
        counted = counts & members
        rows = range(len(counted)) if counted.all() else np.flatnonzero(counted)
        sampled = as_index(spread_rows(rows, SCALE_SAMPLE_ROWS, workers)[0])
        sample = np.concatenate(workers.gather(labels[:, sampled]), axis=1)
        masses = None
        sample_masses = np.full(sample.shape[1], ROW_MASS)
        if weights is not None:
            sample_weights = np.concatenate(workers.gather(weights[sampled]))
            mean = math.fsum(sample_weights.tolist()) / len(sample_weights)
            masses, sample_masses = _masses(weights / mean), _masses(sample_weights / mean)
        outcomes, of_sample = zip(*_outcomes(params, labels, sample), strict=True)
        amounts = np.stack(outcomes)
        amounts *= ROW_MASS if masses is None else masses
        variances = [_variance(values, sample_masses) for values in of_sample]
        yield Evidence(_parts(len(counted), rows, queries, workers), masses, amounts, variances)


def _without_margin(
    params: Params,
    labels: NDArray[np.float64],
    weights: NDArray[np.float64] | None,
    margins: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
    """What `base_margin` leaves to explain: with log exposures, rates weighted by exposure."""
    if params.objective in LOGIT_LINKS:
        return labels - 1 / (1 + portable_exp(-margins.clip(-50, 50))), weights
    if params.objective not in LOG_LINKS:
        return labels - margins, weights
    exposures = portable_exp(margins.clip(-200, 200))
    return labels / exposures, exposures[0] if weights is None else exposures[0] * weights


def _outcomes(
    params: Params, labels: NDArray[np.float64], sample: NDArray[np.float64]
) -> Iterator[list[NDArray[np.int64]]]:
    """Each target, or each of the commonest classes as 0 or 1: in all rows, and in the sample."""
    if params.objective.startswith("multi:"):
        classes, counts = np.unique(sample[0], return_counts=True)
        commonest = classes[np.argsort(-counts, kind="stable")[:MAX_OUTCOMES], None]
        labels, sample = (labels == commonest) * 1.0, (sample == commonest) * 1.0
    for values, sampled in zip(labels[:MAX_OUTCOMES], sample, strict=False):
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


def _variance(values: NDArray[np.int64], masses: NDArray[np.int64]) -> float:
    mass, total, squares = (int((masses * values**power).sum()) for power in range(3))
    return (mass * squares - total * total) / mass**2


def _masses(relative_weights: NDArray[np.float64]) -> NDArray[np.int64]:
    masses: NDArray[np.float64] = np.rint(relative_weights * ROW_MASS).clip(1, MAX_ROW_MASS)
    return masses.astype(np.int64)


def _parts(
    row_count: int, rows: Indices, queries: NDArray[np.int32] | None, workers: Workers
) -> NDArray[np.uint8]:
    """By each row's place among all workers' counted rows; a query stays in one part."""
    unit_of_row: slice | NDArray[np.intp] = slice(None)
    count = len(rows)
    if queries is not None:
        distinct, unit_of_row = np.unique(queries[as_index(rows)], return_inverse=True)
        count = len(distinct)
    first = sum(workers.gather(count)[: workers.rank])
    pattern = _part_pattern(min(PART_PERIOD, 1 << (first + count).bit_length()))
    parts = np.full(row_count, PARTS, np.uint8)
    parts[as_index(rows)] = np.resize(np.roll(pattern, -first), count)[unit_of_row]
    return parts


@cache
def _part_pattern(length: int) -> NDArray[np.uint8]:
    bits = random_bits(stream_key(0, Purpose.LEVEL_FOLDS), np.arange(length))
    return random_below(bits, PARTS).astype(np.uint8)
