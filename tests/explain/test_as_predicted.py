"""Explanations describe the model that predicts."""

import numpy as np
import pytest

import gpuboost as xgb
from gpuboost.explain.importance import IMPORTANCE_TYPES

random = np.random.default_rng(0)
X = random.normal(size=(60, 3))
y = X[:, 0] + random.normal(size=60)


def test_importances_stop_at_the_best_round():
    whole, short = (xgb.XGBRegressor(n_estimators=count).fit(X, y) for count in (5, 2))
    stopped, cut = whole.get_booster(), short.get_booster()
    stopped.best_iteration = 1
    for kind in IMPORTANCE_TYPES:
        assert stopped.get_score(importance_type=kind) == cut.get_score(importance_type=kind)
    assert np.array_equal(whole.feature_importances_, short.feature_importances_)
    assert stopped.get_split_value_histogram("f0").equals(cut.get_split_value_histogram("f0"))


def test_shap_values_follow_quantiles_that_cross(to_device, to_host):
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55], "max_depth": 2}
    data = xgb.DMatrix(X, y)
    booster = xgb.train(params, data, 4)
    predictions, values = booster.predict(X), booster.predict(data, pred_contribs=True)
    assert (predictions != booster.predict(X, output_margin=True)).any()
    assert values.sum(axis=2) == pytest.approx(predictions)
    assert booster.predict(X, pred_interactions=True).sum(axis=3) == pytest.approx(values)
    assert np.array_equal(to_host(booster.predict(to_device(X), pred_contribs=True)), values)
    assert booster.predict(X[:0], pred_contribs=True).shape == (0, 3, 4)
