"""The kernels and their twins give one model, however the work is divided."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import gpuboost
from gpuboost.tree import capacity
from tests.boosting.fits import assert_backends_agree, assert_same_model, fit, labels_for, table

pytestmark = [
    pytest.mark.usefixtures("cuda_backend"),
    pytest.mark.filterwarnings("ignore:No tree could split"),
]


@pytest.mark.parametrize(
    ("rows", "features", "depth"),
    [
        (1, 1, 1),
        (2, 31, 14),
        (33, 600, 2),
        (1025, 33, 3),
        (4097, 1, 6),
        (9001, 31, 4),
        (150, 3, 14),
    ],
)
def test_odd_shapes(rows, features, depth):
    x, y = table(rows, rows, features, missing=0.1)
    booster = assert_backends_agree(x, y, 3 if depth < 5 else 1, max_depth=depth, reg_lambda=0.1)
    assert (len(booster.model.forest.nodes) > booster.model.forest.tree_count) == (
        rows > 2 or depth == 14
    )


def test_cells_that_overflow_32_bits():
    """Two values per feature put thousands of rows of one sign in each cell."""
    x, y = table(0, 40_000, 2, value_count=2)
    assert_backends_agree(x, y, max_depth=2)


@pytest.mark.parametrize("spread", [1e3, 1e12])
def test_rows_too_heavy_for_a_shared_cell(spread):
    x, y = table(1, 3000, 3, value_count=5)
    y[5] = 1e9
    weight = spread ** np.random.default_rng(1).random(len(x))
    weight[::7] = 0
    assert_backends_agree(x, y, weight=weight, max_depth=3)


def test_gradients_that_are_subnormal_in_float32():
    x, y = table(2, 1500, 3)
    assert_backends_agree(x, y * 1e-38, max_depth=2, reg_lambda=0)


OPTIONS = {
    "softmax": {"objective": "multi:softprob"},
    "logistic": {"objective": "binary:logistic"},
    "rows": {"subsample": 0.7, "seed": 2**63 + 5},
    "columns": {"colsample_bytree": 0.9, "colsample_bylevel": 0.8, "colsample_bynode": 0.7},
    "monotone": {"monotone_constraints": (1, 0, 0, -1, 0, 0)},
    "groups": {"interaction_constraints": [[0, 2], [2, 3, 5]]},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 5, "max_depth": 0},
    "extra": {"extra_trees": True},
    "counts": {"min_child_samples": 40, "path_smooth": 25},
    "fine": {"max_bin": 600},
    "penalties": {"alpha": 0.3, "gamma": 0.1, "max_delta_step": 0.8, "min_child_weight": 3},
    "weights": {"weight": np.random.default_rng(3).integers(0, 4, 1600) / 3},
}


def sweep(size):
    """Sets of `size` options, among which every pair of options that can meet does."""
    missing = {pair for pair in combinations(OPTIONS, 2) if pair != ("softmax", "logistic")}
    choices = [
        names for names in combinations(OPTIONS, size) if names[:2] != ("softmax", "logistic")
    ]
    while missing:
        best = max(choices, key=lambda names: len(missing.intersection(combinations(names, 2))))
        missing -= set(combinations(best, 2))
        yield best


@pytest.mark.parametrize("names", list(sweep(4)), ids="-".join)
def test_every_pair_of_options(names):
    params = {"max_depth": 3} | {
        key: value for name in names for key, value in OPTIONS[name].items()
    }
    x, signal = table(3, 1600, 6, missing=0.05)
    y, extra = labels_for(params.get("objective"), signal)
    forest = assert_backends_agree(x, y, **params, **extra).model.forest
    assert len(forest.nodes) > forest.tree_count


@pytest.mark.parametrize(
    "settings", [{"max_depth": 5}, {"max_depth": 0, "max_leaves": 9, "grow_policy": "lossguide"}]
)
def test_a_tight_histogram_budget_changes_nothing(device, settings, monkeypatch):
    x, signal = table(4, 1200, 3, value_count=20)
    y, extra = labels_for("multi:softprob", signal)
    params = {"objective": "multi:softprob", "device": device, **extra, **settings}
    roomy = fit(x, y, 1, **params)
    monkeypatch.setattr(capacity, "MAX_PAIRS", 3)
    monkeypatch.setattr(capacity, "FIRST_HOST_DRIVEN_NODES", 3)
    assert_same_model(fit(x, y, 1, **params), roomy)


@pytest.mark.parametrize(
    "changes",
    [
        {"histogram_threads": 256, "histogram_blocks": 3, "least_histogram_rows": 1},
        {"flush_rows": 1, "column_copy": False, "row_blocks": 1},
    ],
)
def test_tuning_changes_nothing(cuda_backend, changes, monkeypatch):
    growth = cuda_backend.growth
    monkeypatch.setattr(growth, "tuning", replace(growth.tuning, **changes))
    assert_backends_agree(*table(5, 5000, 35), max_depth=3)


def test_evaluation_margins_are_the_predictions(device):
    x, y = table(6, 2500, 4, missing=0.1)
    train, held_out = gpuboost.DMatrix(x[:1500], y[:1500]), gpuboost.DMatrix(x[1500:], y[1500:])
    params = {"device": device, "grow_policy": "lossguide", "max_leaves": 6}
    log = {}
    evals = [(train, "train"), (held_out, "held out")]
    booster = gpuboost.train(params, train, 3, evals=evals, evals_result=log, verbose_eval=False)
    errors = booster.inplace_predict(x) - y
    assert log["train"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean(errors[:1500] ** 2)), rel=1e-9)
    assert log["held out"]["rmse"][-1] == pytest.approx(
        np.sqrt(np.mean(errors[1500:] ** 2)), rel=1e-9
    )
