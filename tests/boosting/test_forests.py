"""Rounds of several trees for each output."""

import numpy as np
import pytest
from sklearn.base import clone

import gpuboost
from gpuboost.boosting.memory_plan import MemoryPlan
from tests.boosting import ensembles as e

xgboost = pytest.importorskip("xgboost")

FOREST = {"num_parallel_tree": 5, "subsample": 0.7, "colsample_bynode": 0.6}
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.3, 0.8]}


@pytest.mark.parametrize("task", [{}, e.CLASSES, {"objective": "binary:logistic"}])
def test_unsampled_forests_are_xgboosts(task):
    ours, theirs = (e.fit({**task, "num_parallel_tree": 3}, 3, one) for one in (gpuboost, xgboost))
    np.testing.assert_allclose(e.margins(ours), e.margins(theirs), atol=1e-4)
    assert ours.num_boosted_rounds() == 3
    assert len(ours.get_dump()) == len(theirs.get_dump())


def test_equal_trees_refit_their_quantiles_as_one_would():
    forest, single = e.fit({**QUANTILES, "num_parallel_tree": 4}, 1), e.fit(QUANTILES, 1)
    np.testing.assert_allclose(e.margins(forest), e.margins(single), rtol=1e-12)


def test_a_forest_is_as_good_as_xgboosts():
    ours, theirs = e.errors_of_both({**FOREST, "num_parallel_tree": 12, "eta": 1}, 1)
    assert ours == pytest.approx(theirs, rel=0.04)


def test_a_forest_of_medians_splits_rows_on_one_side_of_the_intercept():
    x = np.linspace(0, 100, 1000)[:, None]
    forest = gpuboost.XGBRFRegressor(objective="reg:absoluteerror", n_estimators=4, device="cpu")
    assert np.abs(forest.fit(x, x[:, 0]).predict(x) - x[:, 0]).mean() < 1


def test_a_gamma_forest_does_not_overshoot_its_smallest_labels():
    x = np.linspace(0, 3, 1000)[:, None]
    forest = gpuboost.XGBRFRegressor(objective="reg:gamma", n_estimators=4, device="cpu")
    assert forest.fit(x, np.exp(x[:, 0])).predict(x).min() > 0.9


def test_a_gamma_forest_reaches_labels_far_below_the_mean():
    x = np.arange(1000.0)[:, None] % 2
    forest = gpuboost.XGBRFRegressor(objective="reg:gamma", n_estimators=4, device="cpu")
    assert forest.fit(x, 1 + 8 * x[:, 0]).predict(x[:1]) == pytest.approx(1, rel=0.1)


def test_each_tree_has_its_own_sample_and_the_model_travels():
    booster = e.fit({**FOREST, **e.CLASSES}, 2)
    assert len(set(booster.get_dump())) == 30
    e.check_travels(booster)


@pytest.mark.parametrize(
    "params",
    [
        QUANTILES,
        {**e.CLASSES, "rate_drop": 0.5, "sampling_method": "gradient_based"},
        {"grow_policy": "lossguide", "max_leaves": 5},
    ],
)
def test_waves_and_backends_change_no_bit(params, device, monkeypatch):
    params = {**FOREST, "num_parallel_tree": 3, **params}
    whole, scores = e.scored_fit(params, 2)
    planned = MemoryPlan.forest_wave
    monkeypatch.setattr(MemoryPlan, "forest_wave", lambda *given: (2, planned(*given)[1]))
    in_waves, wave_scores = e.scored_fit({**params, "device": device}, 2)
    assert (e.nodes(in_waves), wave_scores) == (e.nodes(whole), scores)


def test_a_forest_that_does_not_fit_at_once_grows_in_waves(emulator):
    params = {**FOREST, "num_parallel_tree": 40, "max_depth": 2}
    limit = gpuboost.estimate_memory({**params, "num_parallel_tree": 2}, 500, 5).fast
    with gpuboost.memory_limit(limit, "cuda"):
        limited = e.fit({**params, "device": "cuda"}, 1)
    assert e.nodes(limited) == e.nodes(e.fit(params, 1))


def test_scores_are_those_of_the_model():
    booster, scores = e.scored_fit(FOREST, 2)
    assert scores[-1] == pytest.approx(e.error(booster), rel=1e-9)


@pytest.mark.parametrize(
    "params", [FOREST, {"rate_drop": 0.5}, {"sampling_method": "gradient_based", "subsample": 0.5}]
)
def test_candidates_and_folds_grow_as_they_would_alone(params):
    data, params = gpuboost.DMatrix(e.X, e.REAL), {**params, "max_depth": 2, "device": "cpu"}
    candidates = [params, {**params, "subsample": 1, "eta": 1}]
    for together, candidate in zip(gpuboost.cv_many(candidates, data, 3), candidates, strict=True):
        assert together.equals(gpuboost.cv(candidate, data, 3))
    folds = [(np.arange(500), np.arange(500, 900)), (np.arange(400, 900), np.arange(400))]
    first = gpuboost.cv(candidates[0], data, 3, folds=folds, return_details=True).models[0]
    np.testing.assert_allclose(e.margins(first), e.margins(e.fit(candidates[0], 3)), rtol=1e-5)


@pytest.mark.parametrize("name", ["XGBRFRegressor", "XGBRFClassifier", "GPUBoostRFClassifier"])
def test_estimators_grow_one_round_of_n_estimators_trees(name, tmp_path):
    kind, labels = getattr(gpuboost, name), e.GRADE > 0
    model = clone(kind(n_estimators=4, max_depth=2)).fit(e.X, labels)
    assert (model.get_booster().num_boosted_rounds(), model.apply(e.X).shape[1]) == (1, 4)
    assert (model.learning_rate, model.subsample, model.reg_lambda) == (1, 0.8, 1e-5)
    model.save_model(tmp_path / "forest.json")
    loaded = kind(n_estimators=7)
    loaded.load_model(tmp_path / "forest.json")
    assert loaded.n_estimators == 4
    assert e.nodes(loaded.fit(e.X, labels).get_booster()) == e.nodes(model.get_booster())
    with pytest.raises(NotImplementedError, match="one round"):
        kind(early_stopping_rounds=2).fit(e.X, labels)


def test_an_imported_forest_goes_on_as_one():
    theirs = e.fit({"num_parallel_tree": 2}, 1, xgboost)
    assert len(e.fit({}, 1, xgb_model=theirs).get_dump()) == 4
