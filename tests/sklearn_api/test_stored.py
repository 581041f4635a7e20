"""What an estimator keeps through its file."""

import numpy as np
import pytest
from sklearn.base import clone

import gpuboost as xgb

random = np.random.default_rng(0)
X = random.integers(0, 6, (100, 2)).astype(float)
y = X[:, 0] % 2 + random.poisson(2, 100)


@pytest.mark.parametrize(
    "model",
    [
        xgb.XGBRegressor(feature_types=["c", "q"], missing=5, importance_type="cover"),
        xgb.XGBRegressor(early_stopping_rounds=np.int64(2), validation_fraction=0.3),
        xgb.XGBRegressor(objective="count:poisson", max_delta_step=0),
        xgb.XGBClassifier(class_weight={1: 4}),
        xgb.XGBClassifier(class_weight="balanced"),
    ],
)
def test_a_loaded_estimator_refits_to_the_same_model(model, tmp_path):
    labels = y > 2 if isinstance(model, xgb.XGBClassifier) else y
    model = clone(model).set_params(n_estimators=3, max_depth=2).fit(X, labels)
    model.save_model(tmp_path / "model.json")
    loaded = type(model)()
    loaded.load_model(tmp_path / "model.json")
    for copy in (loaded, clone(loaded).fit(X, labels)):
        assert copy.get_booster().save_raw() == model.get_booster().save_raw()
        assert np.array_equal(copy.feature_importances_, model.feature_importances_)


def test_loading_keeps_the_estimators_functions(tmp_path):
    def squared(labels, margins):
        return margins - labels, np.ones_like(labels)

    model = xgb.XGBRegressor(n_estimators=1, objective=squared, eval_metric=np.dot).fit(X, y)
    model.save_model(tmp_path / "model.json")
    model.load_model(tmp_path / "model.json")
    assert (model.objective, model.eval_metric) == (squared, [np.dot])


def test_a_model_is_not_read_with_the_missing_marker_of_the_one_loaded_before():
    rows = np.tile([-999.0, 1, 2, 2], 10)[:, None]
    marked, plain = (
        xgb.XGBRegressor(n_estimators=3, missing=missing).fit(rows, rows[:, 0])
        for missing in (-999, np.nan)
    )
    loaded = xgb.XGBRegressor()
    for model in (marked, plain):
        loaded.load_model(model.get_booster().save_raw())
        assert np.array_equal(loaded.predict(rows), model.predict(rows))
