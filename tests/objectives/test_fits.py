"""Objectives in whole fits."""

import numpy as np
import pytest

import gpuboost
from gpuboost.params import OBJECTIVES
from tests.boosting.labelled import assert_same_bits, random_case

ROWS = 400
SMOOTH = [
    name for name, row in OBJECTIVES.items() if not row.refits_leaves and row.censoring is None
]


def features_of(case):
    """Few-valued, so that XGBoost's cuts are ours, with some missing."""
    random = np.random.default_rng(1)
    signal = case.labels[0] / case.labels[0].std()
    features = (random.normal(size=(len(signal), 4)) + signal[:, None] * [1, -0.5, 0.2, 0]).round(1)
    features[random.random(len(signal)) < 0.1, 1] = np.nan
    return features


def fit(case, features, rounds=4, library=gpuboost, **settings):
    matrix = library.DMatrix(features, case.labels.T, weight=case.weights, qid=case.queries)
    settings = {"max_depth": 3, "nthread": 1, "device": "cpu", **case.settings, **settings}
    return library.train(settings, matrix, rounds), matrix


def predictions(case, features, **settings):
    booster, matrix = fit(case, features, **settings)
    return booster.predict(matrix)


@pytest.mark.parametrize("objective", SMOOTH)
def test_predictions_match_xgboost(objective):
    xgboost = pytest.importorskip("xgboost")
    ranking = objective.startswith("rank:")
    targets = 1 if ranking or objective.startswith(("multi:", "reg:expectile")) else 2
    case = random_case(objective, ROWS, weighted=not ranking, targets=targets)
    features = features_of(case)
    settings = {"alpha": 0.1, "min_child_weight": 5}
    if objective in ("reg:pseudohubererror", "reg:squaredlogerror", "binary:logitraw"):
        settings["base_score"] = 1.0  # XGBoost's own intercept is not the best constant
    if objective == "reg:pseudohubererror":
        settings["huber_slope"] = 6  # beyond 2.3 slopes, XGBoost's steps can swing for ever
    expected = predictions(case, features, library=xgboost, **settings)
    counted = slice(None) if ranking else case.weights > 0
    found = predictions(case, features, **settings)
    np.testing.assert_allclose(found[counted], expected[counted], rtol=1e-4, atol=1e-4)


def test_pseudo_huber_keeps_xgboosts_longer_steps_at_a_rate_that_cannot_swing():
    xgboost = pytest.importorskip("xgboost")
    case = random_case("reg:pseudohubererror", ROWS, weighted=True, targets=2)
    settings = {"alpha": 0.1, "min_child_weight": 5, "base_score": 1, "huber_slope": 4, "eta": 0.1}
    expected = predictions(case, features_of(case), library=xgboost, **settings)
    found, counted = predictions(case, features_of(case), **settings), case.weights > 0
    np.testing.assert_allclose(found[counted], expected[counted], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("objective", "metric"),
    [
        *(("rank:map", name) for name in ("pre", "pre@3", "pre@100")),
        ("reg:expectileerror", "expectile"),
        ("binary:hinge", "error"),
    ],
)
def test_scores_match_xgboost(backend, objective, metric):
    xgboost = pytest.importorskip("xgboost")
    case = random_case(objective, weighted=objective != "rank:map", eval_metric=metric)
    given = {"weight": case.weights, "qid": case.queries, "base_margin": case.margins.T}
    matrix = xgboost.DMatrix(np.zeros((300, 1)), case.labels.T, **given)
    booster = xgboost.train({**case.settings, "eta": 0, "nthread": 1}, matrix, 1)
    expected = float(booster.eval(matrix).rpartition(":")[2])
    np.testing.assert_allclose(case.score(metric, backend), expected, rtol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"max_leaves": 5, "grow_policy": "lossguide"}])
@pytest.mark.parametrize("reg_lambda", [0, 3])
def test_leaves_are_weighted_quantiles_of_their_residuals(device, settings, reg_lambda):
    case = random_case("reg:quantileerror", ROWS, weighted=True, quantile_alpha=0.8)
    case.labels *= 1000
    booster, matrix = fit(
        case, features_of(case), 2, eta=1, reg_lambda=reg_lambda, device=device, **settings
    )
    before = booster.predict(matrix, iteration_range=(0, 1))
    steps, residuals = booster.predict(matrix) - before, case.labels[0] - before
    leaves = booster.predict(matrix, pred_leaf=True)[:, 1]
    assert len(set(leaves)) > 3
    for rows in (leaves == leaf for leaf in set(leaves)):
        values, weights = np.r_[residuals[rows], 0], np.r_[case.weights[rows], reg_lambda]
        expected = np.quantile(values, 0.8, weights=weights, method="inverted_cdf")
        np.testing.assert_allclose(steps[rows], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("objective", "settings"),
    [
        ("reg:absoluteerror", {"subsample": 0.6, "max_depth": 8}),
        ("reg:quantileerror", {"monotone_constraints": [1, 1, -1, 0], "max_delta_step": 2}),
        ("rank:ndcg", {"lambdarank_pair_method": "mean"}),
        ("rank:map", {"lambdarank_pair_method": "mean"}),
    ],
)
def test_backends_give_the_same_model(cuda_backend, objective, settings):
    case = random_case(objective, 150, weighted=objective == "reg:quantileerror")
    on_gpu, _ = fit(case, features_of(case), 3, device="cuda", **settings)
    on_cpu, _ = fit(case, features_of(case), 3, **settings)
    assert on_gpu.save_raw() == on_cpu.save_raw()


def test_shorter_digits_find_the_same_quantiles(device, monkeypatch):
    case = random_case("reg:absoluteerror", 100, weighted=True)
    expected = predictions(case, features_of(case), rounds=1)
    monkeypatch.setattr("gpuboost.backends.contracts.quantiles.MOST_HISTOGRAM_CELLS", 16)
    assert_same_bits(predictions(case, features_of(case), rounds=1, device=device), expected)


def test_the_gap_between_expectiles_of_small_labels_is_learnt(device):
    features = np.arange(400.0)[:, None] // 200
    labels = np.random.default_rng(0).normal(size=400) * (1 + 4 * features.T) * 1e-3
    case = random_case("reg:expectileerror", expectile_alpha=[0.1, 0.9]).but(labels=labels)
    narrow, wide = np.diff(predictions(case, features, rounds=20, device=device))[[0, -1], 0]
    assert 3.5 < wide / narrow < 6.5


def test_quantiles_cover_their_share_and_never_cross():
    alphas = [0.1, 0.5, 0.52, 0.9]
    case = random_case("reg:quantileerror", 4000, quantile_alpha=alphas)
    found = predictions(case, features_of(case), rounds=20)
    assert (np.diff(found, axis=1) >= 0).all()
    np.testing.assert_allclose((found > case.labels.T).mean(axis=0), alphas, atol=0.02)


@pytest.mark.parametrize("sign", [-1, 1])
def test_refitted_leaves_stay_monotone_and_still_learn(sign):
    random = np.random.default_rng(0)
    features = random.uniform(-3, 3, (1000, 2))
    case = random_case("reg:absoluteerror", 1000)
    case.labels = 1000 * (sign * features[:, 0] + np.sin(4 * features[:, 0]) + features[:, 1])[None]
    booster, matrix = fit(case, features, 25, max_depth=5, monotone_constraints=[sign, 0])
    grid = np.stack(np.meshgrid(np.linspace(-4, 4, 200), np.linspace(-4, 4, 20)), axis=-1)
    surface = booster.inplace_predict(grid.reshape(-1, 2)).reshape(20, 200)
    assert (sign * np.diff(surface, axis=1) >= 0).all()
    assert np.abs(booster.predict(matrix) - case.labels[0]).mean() < 500


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e20, 0), (1, 1e9)])
def test_scaled_and_offset_targets_give_the_same_fit(objective, scale, offset):
    case = random_case(objective, ROWS)
    features = features_of(case)
    moved = predictions(case.but(labels=case.labels * scale + offset), features)
    np.testing.assert_allclose((moved - offset) / scale, predictions(case, features), atol=1e-4)


@pytest.mark.parametrize(
    ("objective", "trouble", "most_error"),
    [
        ("reg:squarederror", "outlier", 0.02),
        ("reg:squarederror", "heavy weights", 0.02),
        ("reg:absoluteerror", "outlier", 0.02),
        ("reg:absoluteerror", "heavy weights", 0.02),
    ],
)
def test_ordinary_rows_are_learnt_beside_extreme_ones(objective, trouble, most_error):
    features = np.arange(200.0)[:, None]
    case = random_case(objective).but(labels=np.sin(features.T / 20), weights=np.ones(200))
    if trouble == "outlier":
        case.labels[0, 0] = 1e9
    else:
        case.weights[:10] = np.logspace(12, 3, 10)
    found = predictions(case, features, rounds=60, eta=0.5, max_depth=6)
    assert np.abs(found - case.labels[0])[20:].mean() < most_error


def test_separable_classes_with_no_penalty_stay_finite():
    features = np.arange(100.0)[:, None]
    for objective in ("binary:logistic", "multi:softprob"):
        case = random_case(objective).but(labels=(features.T > 49) * 1.0)
        booster, matrix = fit(case, features, 100, eta=1, reg_lambda=0, min_child_weight=0)
        assert np.isfinite(booster.predict(matrix, output_margin=True)).all()
        assert (booster.predict(matrix).reshape(100, -1).round()[:, :2][:, -1] == case.labels).all()
