"""Refreshing and pruning a model's trees on new rows."""

import numpy as np
import pytest

import gpuboost
from tests.boosting import ensembles as e

xgboost = pytest.importorskip("xgboost")

REFRESH = {"process_type": "update", "updater": "refresh"}
NEW = slice(600, None)


def refreshed(task, changes, library=gpuboost, rows=NEW):
    start = e.fit(task, 4, library)
    matrix = {"weight": e.WEIGHT[rows]}
    return e.fit({**task, **REFRESH, **changes}, 4, library, rows, matrix, xgb_model=start)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ({}, {"eta": 0.7, "alpha": 1, "max_delta_step": 2}),
        ({}, {"refresh_leaf": False}),
        ({**e.CLASSES, "num_parallel_tree": 2}, {}),
        ({}, {"updater": "refresh,prune", "gamma": 40}),
        ({}, {"updater": "prune", "gamma": 40}),
        ({}, {"updater": "refresh,prune", "max_depth": 2}),
    ],
)
def test_it_gives_xgboosts_model(task, changes):
    ours, theirs = refreshed(task, changes), refreshed(task, changes, xgboost)
    np.testing.assert_allclose(e.margins(ours), e.margins(theirs), atol=1e-4)
    if "prune" not in changes.get("updater", ""):
        for kind in ("total_cover", "total_gain"):
            wanted = theirs.get_score(importance_type=kind)
            assert ours.get_score(importance_type=kind) == pytest.approx(wanted, rel=1e-3)


def test_the_same_rows_give_the_same_model():
    start = e.fit({}, 4)
    again = e.fit(REFRESH, 4, xgb_model=start)
    for name in ("value", "gain", "hessian"):
        ours, wanted = (each.model.forest.nodes[name] for each in (again, start))
        np.testing.assert_allclose(ours, wanted, rtol=1e-6, atol=1e-9)


def test_leaves_that_no_row_reaches_add_nothing_and_the_model_travels():
    booster = refreshed({}, {}, rows=slice(600, 612))
    table = booster.model.forest.nodes
    assert set(table["value"][table["hessian"] == 0]) == {0}
    e.check_travels(booster)


def test_both_backends_give_the_same_bits(cuda_backend):
    changes = {"updater": "refresh,prune", "gamma": 1}
    on_gpu = refreshed(e.CLASSES, {**changes, "device": "cuda"})
    assert e.nodes(on_gpu) == e.nodes(refreshed(e.CLASSES, changes))


def test_it_is_scored_and_can_be_continued():
    params = {**REFRESH, "updater": "refresh,prune", "gamma": 30}
    booster, scores = e.scored_fit(params, 4, xgb_model=e.fit({}, 4, xgboost, NEW))
    assert scores[-1] == pytest.approx(e.error(booster), rel=1e-9)
    assert e.fit({}, 1, xgb_model=booster).num_boosted_rounds() == 5


def test_fewer_rounds_shorten_the_model_with_a_warning():
    with pytest.warns(UserWarning, match="first 2 of xgb_model's 3"):
        assert e.fit(REFRESH, 2, xgb_model=e.fit({}, 3)).num_boosted_rounds() == 2


@pytest.mark.parametrize(
    ("task", "params", "rounds", "message"),
    [
        (None, REFRESH, 1, "needs a model"),
        ({}, {"process_type": "update"}, 1, 'updater="refresh"'),
        ({}, {"updater": "refresh"}, 1, "go together"),
        ({}, REFRESH, 2, "only 1"),
        ({"objective": "reg:absoluteerror"}, REFRESH, 1, "quantiles"),
        ({"monotone_constraints": [1, 0, 0, 0, 0]}, REFRESH, 1, "monotone"),
    ],
)
def test_what_cannot_be_refreshed_is_refused(task, params, rounds, message):
    start = None if task is None else e.fit(task, 1)
    with pytest.raises(ValueError, match=message):
        e.fit(params, rounds, xgb_model=start)
