"""A table is often cast to float32 for training and arrives as float64 later, or the reverse."""

import numpy as np
import pytest

import gpuboost
from gpuboost.model.thresholds import absorb_float32_cast, tolerant_thresholds


@pytest.mark.parametrize("trained, asked", [("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("value_count", [40, 600])
def test_a_value_predicts_the_same_at_either_precision(device, trained, asked, value_count):
    rng = np.random.default_rng(0)
    steps = rng.integers(0, value_count, 2000)
    X, y = (steps[:, None] - 20) / 7, rng.normal(size=value_count)[steps]
    sets = [(gpuboost.DMatrix(X.astype(kind), y), kind) for kind in (trained, asked)]
    history = {}
    booster = gpuboost.train(
        {"device": device}, sets[0][0], 3, evals=sets, evals_result=history, verbose_eval=False
    )
    assert (booster.predict(X.astype(asked)) == booster.predict(X.astype(trained))).all()
    assert history[asked] == history[trained]


def test_thresholds_are_shown_as_the_values():
    X = np.array([[0.1], [0.7], [20200101], [20200103]])
    booster = gpuboost.train({"lambda": 0}, gpuboost.DMatrix(X, [0, 1, 3, 7]), 1)
    assert sorted(booster.trees_to_dataframe()["Split"].dropna()) == [0.7, 20200101, 20200103]


def test_room_is_exactly_that_of_the_cast():
    fractions = np.random.default_rng(0).normal(size=200)
    edges = np.sort(np.r_[fractions, fractions * 1e-20, -0.5, 0.25])[None]
    assert (tolerant_thresholds(edges) == absorb_float32_cast(edges.astype(np.float32))).all()


def test_whole_numbers_and_close_values_stay_thresholds():
    edges = np.array([[-np.inf, -3, 0, 1e-300, 1, 1 + 1e-12, 1 + 2e-12, 1e9 + 0.5, np.inf]])
    edges = np.pad(edges, [(0, 0), (0, 246)], constant_values=np.nan)  # the bins left over
    np.testing.assert_array_equal(tolerant_thresholds(edges), edges)
