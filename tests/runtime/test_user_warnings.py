"""A warning names the line that the user wrote."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import gpuboost

X = np.random.default_rng(0).normal(size=(40, 2))
Y = X[:, 0]
CPU = {"device": "cpu", "max_depth": 1}
FOLDS = [(np.arange(20), np.arange(20, 40))]

CALLS = {
    "train": lambda: gpuboost.train({**CPU, "huber_slope": 2}, gpuboost.DMatrix(X, Y), 1),
    "constant": lambda: gpuboost.train({**CPU, "gamma": 1e9}, gpuboost.DMatrix(X, Y), 1),
    "cv": lambda: gpuboost.cv(CPU, gpuboost.DMatrix(X, Y), 1, folds=FOLDS, stratified=True),
    "update": lambda: gpuboost.Booster({**CPU, "huber_slope": 2}).update(gpuboost.DMatrix(X, Y)),
    "pipeline": lambda: make_pipeline(
        gpuboost.XGBRegressor(n_estimators=1, class_weight="balanced", **CPU)
    ).fit(X, Y),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_warning_points_at_the_users_call(call):
    with pytest.warns(UserWarning, match="no effect|constant") as caught:
        call()
    assert {warning.filename for warning in caught} == {__file__}
