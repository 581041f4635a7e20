import math

import numpy as np
import pytest

from gpuboost.backends.contracts.sums import SUM_WORDS, sum_values
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE
from gpuboost.objectives.labels import LabelledRows

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=20_000)


def total(backend, terms, weights=None):
    weights = None if weights is None else backend.upload(np.array(weights, np.float64))
    targets = Targets(len(terms), backend.upload(np.array([terms], np.float64)), weights)
    rows = LabelledRows(backend, targets, ALONE)
    sums = rows.total((1, 1, 2), lambda out: backend.objectives.sum_labels(targets, False, out))
    return sums[0, 0, 0]


@pytest.mark.parametrize(
    "terms",
    [
        NOISE,
        NOISE + 1e9,
        NOISE * 1e20,
        NOISE * 1e-315,
        np.concatenate([NOISE, [1e200, 1e-200], -NOISE, [-1e200]]),
        NOISE[:3000] * 10 ** RANDOM.uniform(-320, 280, 3000),
        np.full(5000, -(2.0**959)),
        [0.1],
        [],
    ],
)
def test_sums_are_exact_in_any_order(backend, terms):
    assert total(backend, terms) == total(backend, RANDOM.permutation(terms)) == math.fsum(terms)


def test_terms_beyond_the_range_are_infinite(backend):
    assert total(backend, [1.0, 1e300]) == math.inf
    assert total(backend, [1.0, -math.inf]) == -math.inf
    assert math.isnan(total(backend, [1.0, math.nan]))


def test_rows_of_weight_zero_add_nothing_whatever_they_hold(backend):
    assert total(backend, [math.nan, 3.0, math.inf], [0, 2, 0]) == 6


@pytest.mark.parametrize("lowest", [0, 1, 31, 58])
def test_many_sums_are_each_rounded_once_even_at_ties(lowest):
    random = np.random.default_rng(lowest)
    sums = np.zeros((600, SUM_WORDS), np.int64)
    limbs = random.choice([0, 0, 1, -1, 1 << 10, 1 << 11, 1 << 31, (1 << 32) - 1], (600, 5))
    limbs[::3] = random.integers(-(1 << 62), 1 << 62, (200, 5)) >> random.integers(0, 63, (200, 5))
    sums[:, lowest : lowest + 5] = limbs
    exact = [sum(limb << 32 * place for place, limb in enumerate(row)) for row in sums.tolist()]
    assert sum_values(sums).tolist() == [units / (1 << 1074) for units in exact]
