"""Rows drawn by their gradients, and features by their weights."""

import numpy as np
import pytest

import gpuboost
from gpuboost.backends.cpu.feature_draws import draw_by_weight
from gpuboost.backends.cpu.sampling import CELL_SCORES, find_threshold
from tests.boosting import ensembles as e

xgboost = pytest.importorskip("xgboost")

BY_GRADIENT = {"sampling_method": "gradient_based", "subsample": 0.3}
COLUMNS = {"colsample_bytree": 0.8, "colsample_bylevel": 0.75, "colsample_bynode": 0.7}


@pytest.mark.parametrize("share", [0.01, 0.3, 0.95, 1])
def test_chances_sum_to_the_wanted_number_of_rows(share):
    counts = np.bincount(np.random.default_rng(0).integers(480, 560, 3000), minlength=1024)
    chances = np.minimum(CELL_SCORES / find_threshold(counts, share), 1)
    assert counts @ chances == pytest.approx(share * 3000)


def test_sampled_sums_are_unbiased():
    params = {**BY_GRADIENT, "num_parallel_tree": 100, "max_depth": 1, "base_score": 3}
    forest = e.fit(params, 1, matrix={"weight": e.WEIGHT[e.TRAIN]}).model.forest
    roots, weights = forest.nodes[forest.tree_starts[:-1]], e.WEIGHT[e.TRAIN]
    assert roots["hessian"].std() > 1
    assert roots["hessian"].mean() == pytest.approx(weights.sum(), rel=0.04)
    assert roots["gradient"].mean() == pytest.approx(weights @ (3 - e.REAL[e.TRAIN]), rel=0.02)


def test_sampling_by_gradient_is_as_good_as_xgboosts():
    ours, theirs = e.errors_of_both(BY_GRADIENT, 12)
    assert ours == pytest.approx(theirs, rel=0.04)


def test_quantile_leaves_keep_a_uniform_sample():
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.9, "subsample": 0.3}
    assert e.nodes(e.fit({**params, **BY_GRADIENT}, 2)) == e.nodes(e.fit(params, 2))


def test_features_are_drawn_one_after_another_by_weight():
    weights, keys = np.array([1.0, 2.0, 5.0]) / 8, np.arange(20_000, dtype=np.uint64)
    drawn = draw_by_weight(keys, weights, np.ones((1, 3), bool), 2)
    second = weights * (sum(weights / (1 - weights)) - weights / (1 - weights))
    assert (drawn.sum(axis=1) == 2).all()
    np.testing.assert_allclose(drawn.mean(axis=0), weights + second, atol=0.012)


@pytest.mark.parametrize("scope", COLUMNS)
def test_weights_that_leave_no_choice_give_xgboosts_model(scope):
    given = {"feature_weights": [0, 3, 1, 0, 0]}
    ours, theirs = (e.fit({scope: 0.4}, 3, one, matrix=given) for one in (gpuboost, xgboost))
    assert ours.get_score().keys() == {"f1", "f2"}
    np.testing.assert_allclose(e.margins(ours), e.margins(theirs), atol=1e-4)


def test_a_matrixs_weights_outlast_a_change_of_parameters():
    data = gpuboost.DMatrix(e.X, e.REAL, feature_weights=[0, 1, 0, 0, 0])
    booster = gpuboost.Booster({"colsample_bytree": 0.2, "device": "cpu"}, [data])
    for index, rate in enumerate((0.3, 0.2)):
        booster.set_param("eta", rate)
        booster.update(data, index)
    assert booster.get_score().keys() == {"f1"}


def test_estimators_take_feature_weights_in_either_place():
    weights, kind = np.array([0, 0, 0, 1, 0]), gpuboost.XGBRegressor
    options = {"n_estimators": 2, "colsample_bytree": 0.2, "device": "cpu"}
    for model in (
        kind(**options, feature_weights=weights).fit(e.X, e.REAL),
        kind(**options).fit(e.X, e.REAL, feature_weights=weights),
    ):
        assert model.feature_importances_.tolist() == weights.tolist()


@pytest.mark.parametrize(
    ("weights", "message"), [([1, 2], "2 values, but there are 5"), ([1, -1, 1, 1, 1], "0 or more")]
)
def test_bad_feature_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        e.fit({"feature_weights": weights}, 1)


def test_both_backends_draw_alike(cuda_backend):
    params = {**BY_GRADIENT, **COLUMNS, **e.CLASSES, "feature_weights": [1, 0, 2, 9, 0.5]}
    matrix = {"weight": e.WEIGHT[e.TRAIN], "feature_types": ["q", "q", "c", "c", "q"]}
    on_gpu = e.fit({**params, "device": "cuda"}, 3, matrix=matrix)
    assert e.nodes(on_gpu) == e.nodes(e.fit(params, 3, matrix=matrix))
