"""Dropout: its weights, the scores along the way, and models from the middle of a fit."""

import json

import numpy as np
import pytest

import gpuboost
from gpuboost.boosting import leaf_store
from gpuboost.boosting.dropout import choose_drop
from gpuboost.params import Params
from tests.boosting import ensembles as e

xgboost = pytest.importorskip("xgboost")

DART = {"booster": "dart", "rate_drop": 0.4, "skip_drop": 0.2, "sample_type": "weighted"}


@pytest.mark.parametrize(
    "params",
    [{}, {"normalize_type": "forest"}, {"skip_drop": 1}, {"num_parallel_tree": 2}, e.CLASSES],
)
def test_dropping_every_tree_is_as_in_xgboost(params):
    params = {"booster": "dart", "rate_drop": 1, **params}
    ours, theirs = e.fit(params, 4), e.fit(params, 4, xgboost)
    np.testing.assert_allclose(e.margins(ours), e.margins(theirs), atol=1e-4)


@pytest.mark.parametrize("params", [DART, {"one_drop": True}])
def test_random_drops_are_as_good_as_xgboosts(params):
    ours, theirs = e.errors_of_both({**params, "eta": 0.5}, 16)
    assert ours == pytest.approx(theirs, rel=0.06)


def test_trees_are_dropped_as_often_as_asked():
    weights = np.array([1.0, 3.0, 2.0, 2.0])

    def shares(**settings):
        params = Params.parse(settings)
        drops = [choose_drop(params, index, weights).trees for index in range(1000)]
        return np.bincount(np.concatenate(drops), minlength=4) / 1000

    np.testing.assert_allclose(shares(rate_drop=0.4, skip_drop=0.5), 0.2, atol=0.04)
    np.testing.assert_allclose(
        shares(rate_drop=0.4, sample_type="weighted"), weights / 5, atol=0.05
    )
    np.testing.assert_allclose(shares(one_drop=1, sample_type="weighted"), weights / 8, atol=0.05)


def test_each_score_and_checkpoint_is_that_of_the_model_of_its_round(tmp_path):
    saving = gpuboost.callback.TrainingCheckPoint(tmp_path, interval=3)
    booster, scores = e.scored_fit(DART, 20, callbacks=[saving])
    assert scores[-1] == pytest.approx(e.error(booster), rel=1e-9)
    saved = [gpuboost.Booster(model_file=path) for path in tmp_path.iterdir()]
    assert len(saved) > 4
    for each in saved:
        assert scores[each.num_boosted_rounds() - 1] == pytest.approx(e.error(each), rel=1e-9)
    e.check_travels(booster)


def test_early_stopping_returns_the_model_as_it_was_at_its_best():
    params = {**DART, "eta": 1, "max_depth": 5}
    booster, scores = e.scored_fit(params, 50, early_stopping_rounds=4)
    assert booster.num_boosted_rounds() == booster.best_iteration + 1 == len(scores) - 4
    assert e.nodes(booster) == e.nodes(e.fit(params, booster.best_iteration + 1))
    assert booster.best_score == pytest.approx(e.error(booster), rel=1e-9)


def test_a_continued_fit_drops_the_trees_that_it_was_given(device):
    params = {**DART, "device": device}
    whole, scores = e.scored_fit(params, 6)
    continued, later = e.scored_fit(params, 3, xgb_model=e.fit(params, 3).save_raw())
    np.testing.assert_allclose(e.margins(continued), e.margins(whole), atol=1e-6)
    np.testing.assert_allclose(later, scores[3:], rtol=1e-6)


def test_a_loop_of_updates_is_a_fit():
    data = gpuboost.DMatrix(e.X[e.TRAIN], e.REAL[e.TRAIN])
    booster = gpuboost.Booster({**DART, "max_depth": 3}, [data])
    for index in range(5):
        booster.update(data, index)
    assert e.nodes(booster) == e.nodes(e.fit(DART, 5))


def test_leaves_that_wait_on_the_host_change_no_bit(emulator, monkeypatch):
    monkeypatch.setattr(leaf_store, "FIRST_BLOCK_TREES", 1)
    monkeypatch.setattr(leaf_store, "SPARE_BLOCKS", 10**12)
    booster, scores = e.scored_fit({**DART, "device": "cuda"}, 5)
    on_cpu, cpu_scores = e.scored_fit(DART, 5)
    assert (e.nodes(booster), scores) == (e.nodes(on_cpu), cpu_scores)


def test_xgboosts_models_are_imported_in_both_of_their_layouts():
    theirs = e.fit({**DART, **e.CLASSES}, 4, xgboost)
    document = json.loads(theirs.save_raw("json"))
    layouts = [json.dumps(document)]
    gbtree = document["learner"]["gradient_booster"]
    weights = gbtree["model"].pop("weight_drop")
    wrapped = {"name": "dart", "gbtree": gbtree, "weight_drop": weights}
    document["learner"]["gradient_booster"] = wrapped
    for text in (*layouts, json.dumps(document)):
        ours = gpuboost.Booster(model_file=text.encode())
        np.testing.assert_allclose(e.margins(ours), e.margins(theirs), atol=1e-5)
