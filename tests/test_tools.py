"""Other packages, given gpuboost's models."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.callback import MLflowLogging

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(400, 2)).round(2), columns=["a", "b"])
FRAME["town"] = RANDOM.choice(["Lima", "Oslo", "Pune"], 400)
LABELS = FRAME.a + (FRAME.b > 0) + 2 * (FRAME.town == "Oslo") + RANDOM.normal(0, 0.3, 400)
NUMBERS = FRAME[["a", "b"]]
SMALL = {"n_estimators": 8, "max_depth": 2, "device": "cpu"}


@pytest.fixture
def mlflow(tmp_path):
    module = pytest.importorskip("mlflow")
    pytest.importorskip("xgboost")
    module.set_tracking_uri((tmp_path / "runs").as_uri())
    module.set_experiment("test")
    yield module
    module.set_tracking_uri(None)


def test_tree_explainer_gives_our_shap_values_for_text_columns_too():
    shap, _ = pytest.importorskip("shap"), pytest.importorskip("xgboost")
    model = gpuboost.XGBRegressor(**SMALL).fit(FRAME, LABELS)
    theirs = shap.TreeExplainer(model.to_xgboost())(FRAME.astype({"town": "category"}))
    ours = gpuboost.shap_explanation(model, FRAME)
    np.testing.assert_allclose(theirs.values, ours.values, atol=1e-5)


def test_tree_explainer_with_background_data_gives_the_shapley_values():
    shap, _ = pytest.importorskip("shap"), pytest.importorskip("xgboost")
    model = gpuboost.XGBRegressor(**SMALL).fit(NUMBERS, LABELS * NUMBERS.b)
    background, row = NUMBERS[:50], NUMBERS[-1:]

    def knowing(*names):
        return model.predict(background.assign(**row[list(names)].iloc[0])).mean()

    of_a = (knowing("a") - knowing() + knowing("a", "b") - knowing("b")) / 2
    expected = [of_a, knowing("a", "b") - knowing() - of_a]
    found = shap.TreeExplainer(model.to_xgboost(), background)(row)
    np.testing.assert_allclose(found.values[0], expected, atol=1e-5)


def test_treelite_takes_the_model_in_memory():
    treelite, _ = pytest.importorskip("treelite"), pytest.importorskip("xgboost")
    model = gpuboost.XGBRegressor(**SMALL).fit(NUMBERS, LABELS)
    theirs = treelite.frontend.from_xgboost(model.get_booster().to_xgboost())
    found = treelite.gtil.predict(theirs, NUMBERS.to_numpy(np.float32), nthread=1)
    np.testing.assert_allclose(found.ravel(), model.predict(NUMBERS), atol=1e-5)


def test_mlflow_loads_the_whole_model_and_never_requires_the_other_gpuboost(mlflow, monkeypatch):
    # MLflow would start a slow process to learn what the model imports.
    capture = "mlflow.utils.requirements_utils._capture_imported_modules"
    monkeypatch.setattr(capture, lambda *_, **__: ["gpuboost"])
    model = gpuboost.XGBClassifier(**SMALL).fit(FRAME, np.where(LABELS > 1, "high", "low"))
    with mlflow.start_run():
        uri = mlflow.xgboost.log_model(model, name="model").model_uri
    loaded = mlflow.xgboost.load_model(uri)
    np.testing.assert_array_equal(loaded.predict_proba(FRAME), model.predict_proba(FRAME))
    assert list(mlflow.pyfunc.load_model(uri).predict(FRAME)) == list(model.predict(FRAME))
    required = Path(mlflow.pyfunc.get_model_dependencies(uri)).read_text().splitlines()
    names = {re.match(r"[\w.-]+", line)[0] for line in required}
    assert "mlflow" in names and "gpuboost" not in names


@pytest.mark.parametrize("folded", [False, True])
def test_mlflow_gets_the_parameters_and_every_rounds_score(mlflow, folded):
    params = {"objective": "binary:logistic", "eval_metric": "error@0.7", "max_depth": 2}
    matrix, callbacks = gpuboost.DMatrix(FRAME, LABELS > 1), [MLflowLogging()]
    with mlflow.start_run() as run:
        if folded:
            expected = gpuboost.cv(params, matrix, 4, callbacks=callbacks)["test-error@0.7-mean"]
        else:
            watched = {"evals": [(matrix, "test")], "evals_result": (history := {})}
            gpuboost.train(params, matrix, 4, callbacks=callbacks, **watched)
            expected = history["test"]["error@0.7"]
    client = mlflow.MlflowClient()
    assert client.get_run(run.info.run_id).data.params["max_depth"] == "2"
    logged = client.get_metric_history(run.info.run_id, "test-error_at_0.7")
    assert [(each.step, each.value) for each in logged] == list(enumerate(expected))
    with pytest.raises(ValueError, match=r"mlflow\.start_run"):
        gpuboost.train(params, matrix, 1, callbacks=callbacks)


def test_mapie_wraps_a_regressor_with_text_columns():
    regression = pytest.importorskip("mapie.regression")
    model = gpuboost.XGBRegressor(**SMALL).fit(FRAME[:200], LABELS[:200])
    wrapped = regression.SplitConformalRegressor(model, confidence_level=0.9, prefit=True)
    _, bounds = wrapped.conformalize(FRAME[200:300], LABELS[200:300]).predict_interval(FRAME[300:])
    covered = (bounds[:, 0, 0] <= LABELS[300:]) & (bounds[:, 1, 0] >= LABELS[300:])
    assert 0.8 < covered.mean() < 1
    with pytest.raises(ValueError, match="not their codes"):
        model.predict(np.array([[0.5, 1, 0]]))


def test_mapie_wraps_a_classifier_with_text_columns():
    classification = pytest.importorskip("mapie.classification")
    labels = np.digitize(LABELS, [0.5, 2])
    model = gpuboost.XGBClassifier(**SMALL).fit(FRAME[:200], labels[:200])
    wrapped = classification.SplitConformalClassifier(model, confidence_level=0.9, prefit=True)
    _, sets = wrapped.conformalize(FRAME[200:300], labels[200:300]).predict_set(FRAME[300:])
    assert 0.8 < sets[np.arange(100), labels[300:], 0].mean() < 1


def test_optunas_own_callback_reports_and_prunes():
    optuna, _ = pytest.importorskip("optuna"), pytest.importorskip("xgboost")
    integration = pytest.importorskip("optuna_integration")
    scores = gpuboost.XGBRegressor(**SMALL).fit(FRAME, LABELS, eval_set=[(FRAME, LABELS)])
    scores = scores.evals_result()["validation_0"]["rmse"]

    def objective(trial):
        pruning = integration.XGBoostPruningCallback(trial, "validation_0-rmse")
        model = gpuboost.XGBRegressor(**SMALL, callbacks=[pruning])
        return model.fit(FRAME, LABELS, eval_set=[(FRAME, LABELS)]).score(FRAME, LABELS)

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=scores[2]))
    study.optimize(objective, n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert study.trials[0].intermediate_values == dict(enumerate(scores[:4]))
