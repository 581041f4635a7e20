"""What scripts written for XGBoost often do."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import gpuboost as xgb

X = np.random.default_rng(0).integers(0, 6, (200, 2)).astype(float)
y = X[:, 0]


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRanker"])
def test_a_pipeline_step_is_named_as_the_script_names_it(name):
    pipeline = make_pipeline(getattr(xgb, name)()).set_params(**{f"{name.lower()}__max_depth": 2})
    assert pipeline[-1].max_depth == 2


@pytest.mark.parametrize("missing", [0, -999])
def test_the_number_for_missing_is_saved_with_the_model(tmp_path, missing):
    marked = np.where(X == 3, missing, X + 1)
    model = xgb.XGBRegressor(n_estimators=3, missing=missing).fit(marked, y)
    model.save_model(tmp_path / "model.json")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    assert (loaded.predict(marked) == model.predict(marked)).all()


@pytest.mark.parametrize(
    ("labels", "given", "used"), [(y > 2, "mlogloss", "logloss"), (y, "error", "merror")]
)
def test_a_metric_follows_the_number_of_classes(labels, given, used):
    model = xgb.XGBClassifier(n_estimators=1, eval_metric=given)
    model.fit(X, labels, eval_set=[(X, labels)], verbose=False)
    assert list(model.evals_result_["validation_0"]) == [used]


@pytest.mark.parametrize("name", ["brier_score", "prediction_error"])
def test_a_custom_loss_is_minimised(name):
    data = xgb.DMatrix(X, y)
    booster = xgb.train(
        {"enable_categorical": True},
        data,
        4,
        evals=[(data, "train")],
        early_stopping_rounds=2,
        custom_metric=lambda predicted, _: (name, np.abs(predicted - y).mean()),
    )
    assert booster.best_iteration == 3


def test_xgboosts_modules_are_there():
    assert xgb.core.Booster is xgb.Booster
    assert xgb.plotting.plot_tree is xgb.plot_tree
    with pytest.raises(xgb.core.XGBoostError):
        xgb.train({"max_depth": -2}, xgb.DMatrix(X, y))
