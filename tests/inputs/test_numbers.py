"""Ordinary but awkward numbers get the right answer."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

random = np.random.default_rng(0)
X = random.uniform(-1, 1, (600, 3))
y = 2 * X[:, 0] + X[:, 1] ** 2
LOGISTIC = {"objective": "binary:logistic"}
EXACT = {"rounds": 1, "learning_rate": 1, "reg_lambda": 0}


@pytest.mark.parametrize("offset", [1_700_000_000, 20240101, 2**53 - 64])
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_large_neighbouring_values_stay_distinct(fit, offset, dtype):
    steps = np.arange(600) % 8
    ids = (offset + steps).astype(dtype)[:, None]
    assert fit(ids, steps, **EXACT).predict(ids) == pytest.approx(steps, abs=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e20, 0), (1, 1e9)])
def test_scaled_and_offset_targets_give_the_same_fit(fit, scale, offset):
    restored = (fit(X, y * scale + offset).predict(X) - offset) / scale
    assert r2_score(y, restored) == pytest.approx(r2_score(y, fit(X, y).predict(X)), abs=1e-4)
    assert r2_score(y, restored) > 0.998


def test_an_outlier_leaves_the_other_rows_learnt(fit):
    marked = np.column_stack([X, np.arange(600) == 0])
    predictions = fit(marked, np.r_[1e9, y[1:]], 60, learning_rate=0.7, reg_lambda=0).predict(
        marked
    )
    assert r2_score(y[1:], predictions[1:]) > 0.99


def test_light_rows_are_learnt_beside_heavy_ones(fit):
    heavy = np.arange(600) % 2 == 0
    marked = np.column_stack([X, heavy])
    labels = np.where(heavy, 5, y)
    predictions = fit(marked, labels, 40, weight=np.where(heavy, 1e12, 1)).predict(marked)
    assert r2_score(y[~heavy], predictions[~heavy]) > 0.99


def test_rows_of_weight_zero_have_no_effect(fit):
    extra = random.normal(5, 10, (300, 3))
    weight = np.r_[np.ones(600), np.zeros(300)]
    padded = fit(np.vstack([X, extra]), np.r_[y, np.full(300, 1e6)], 5, weight=weight)
    assert padded.booster.save_raw() == fit(X, y, 5, weight=np.ones(600)).booster.save_raw()


@pytest.mark.filterwarnings("ignore:No tree could split")
def test_one_positive_in_100_000_keeps_the_base_rate(fit):
    features = np.resize(X[:, :1], (100_000, 1))
    predictions = fit(features, np.arange(100_000) == 5, 3, **LOGISTIC).predict(features)
    assert predictions.mean() == pytest.approx(1e-5, rel=0.01)


def test_separable_classes_without_a_penalty_stay_finite(fit):
    labels = X[:, 0].round() > 0
    model = fit(
        X.round(), labels, 150, **LOGISTIC, learning_rate=1, reg_lambda=0, min_child_weight=0
    )
    assert np.isfinite(model.booster.predict(X.round(), output_margin=True)).all()
    assert model.predict(X.round()) == pytest.approx(labels * 1.0, abs=1e-9)


def test_three_values_in_a_million_rows_get_a_bin(fit):
    rare = np.zeros((1_000_000, 1), np.float32)
    rare[[17, 400_001, 999_998]] = 1
    predictions = fit(rare, 100 * rare[:, 0], **EXACT, max_depth=1).predict(np.array([[0], [1]]))
    assert predictions == pytest.approx([0, 100], abs=1e-3)


def test_infinities_are_ordered_values(fit):
    values = np.array([[-np.inf], [0], [1], [np.inf], [np.nan]])
    model = fit(np.tile(values, (10, 1)), np.tile([1, 2, 3, 4, 5], 10), **EXACT)
    assert model.predict(values) == pytest.approx([1, 2, 3, 4, 5], abs=1e-5)


@pytest.mark.parametrize("heavier", [0, 1])
def test_a_nan_first_seen_at_prediction_takes_the_heavier_child(fit, heavier):
    side = np.where(np.arange(100) < 80, heavier, 1 - heavier)
    model = fit(side[:, None] + 5.0, side, **EXACT)
    assert model.predict(np.array([[np.nan]])) == pytest.approx([heavier], abs=1e-5)


def test_every_number_is_present_in_a_missing_or_not_split(fit):
    missing = np.arange(600) % 3 == 0
    model = fit(np.where(missing, np.nan, X[:, 0])[:, None], missing * 1.0, **EXACT, max_depth=1)
    asked = np.array([[np.nan], [-1e300], [1e300], [-np.inf], [np.inf]])
    assert model.predict(asked) == pytest.approx([1, 0, 0, 0, 0], abs=1e-5)


def test_constant_and_empty_columns_change_nothing(fit):
    padded = np.column_stack([X, np.full(600, 7), np.full(600, np.nan)])
    assert np.array_equal(fit(padded, y, 5).predict(padded), fit(X, y, 5).predict(X))


def test_one_row_gives_its_label(fit):
    with pytest.warns(UserWarning, match="No tree could split"):
        assert fit(X[:1], y[:1], 2).predict(X[:2]) == pytest.approx([y[0]] * 2)


def test_ten_thousand_columns(fit):
    wide = np.random.default_rng(1).integers(0, 2, (60, 10_000)).astype(np.float32)
    assert fit(wide, wide[:, 9_876], **EXACT).booster.get_score() == {"f9876": 1}


def test_depth_forty(fit):
    steps = np.arange(45.0)[:, None]
    labels = 3.0 ** steps[:, 0] * (-1) ** steps[:, 0]
    model = fit(X, y, **EXACT, max_depth=40, max_bin=1024)
    assert model.predict(X) == pytest.approx(y, abs=1e-3)
    assert fit(steps, labels, **EXACT, max_depth=40).booster.trees_to_dataframe().Depth.max() > 14


def test_a_warning_says_why_no_tree_could_split(fit):
    with pytest.warns(UserWarning, match="min_child_weight"):
        fit(X, y, 2, weight=np.full(600, 1 / 600))


def test_an_intercept_is_fitted_on_a_base_margin_unless_base_score_is_given(fit):
    exposure = np.random.default_rng(1).uniform(1e3, 1e5, 600)
    counts = np.random.default_rng(2).poisson(exposure * 1.5e-4)
    options = {"rounds": 1, "objective": "count:poisson", "base_margin": np.log(exposure)}
    model = fit(X, counts, **options)
    assert model.predict(X, base_margin=np.log(exposure)).mean() == pytest.approx(
        counts.mean(), rel=0.02
    )
    with pytest.raises(ValueError, match="base_margin"):
        model.predict(X)
    given = fit(X, counts, **options | {"rounds": 0}, base_score=0.5)
    assert given.predict(X, base_margin=np.log(exposure)) == pytest.approx(exposure)
