import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost import AutoClassifier, AutoRegressor, DMatrix
from gpuboost.auto.rows import make_folds, read_sample
from tests.auto.conftest import QUICK, shop_table

GLANCE = {**QUICK, "effort": 0.02}


@pytest.mark.parametrize("has_row_numbers", [False, True])
@pytest.mark.parametrize(("originals", "digits"), [(30, 6), (80, 6), (80, 0)])
def test_copies_of_a_few_rows_stay_in_one_fold(originals, digits, has_row_numbers):
    rng = np.random.default_rng(0)
    original = np.tile(np.arange(originals), 3)
    features = rng.uniform(0, 20, (originals, 5)).round(digits)[original]
    if has_row_numbers:
        features = np.column_stack([rng.permutation(len(original)), features])
    sample = read_sample(DMatrix(features, rng.random(originals)[original]), None, None, None)
    original = original[sample.positions]
    for fold in make_folds(sample, 5, 0):
        assert not set(original[fold.train]) & set(original[fold.test])


@pytest.mark.parametrize("has_row_numbers", [False, True])
def test_a_small_tables_categories_are_learnt_and_not_taken_for_copies(has_row_numbers):
    city = np.arange(90) % 10
    frame, labels = pd.DataFrame({"city": [f"c{each}" for each in city]}), city % 3 == 0
    frame = frame.assign(id=np.arange(90)) if has_row_numbers else frame
    assert AutoClassifier(**GLANCE).fit(frame, labels).score(frame, labels) == 1


def test_a_fold_that_tests_one_class_leaves_the_auc_to_the_others():
    features = np.random.default_rng(0).normal(size=(200, 1))
    labels = (features[:, 0] > 0.5) & (np.arange(200) // 20 != 6)
    model = AutoClassifier(**GLANCE, eval_metric="auc").fit(features, labels, time=range(200))
    assert model.summary_["metric"] == "auc"
    assert model.cv_score_ > 0.95
    assert "eval_metric" not in model.summary_["members"][0]["params"]


def test_a_rising_share_of_a_class_is_no_skill_by_auc():
    step = np.arange(200)
    labels = np.random.default_rng(0).random(200) < (step / 200) ** 2
    model = AutoClassifier(**GLANCE, eval_metric="auc").fit(np.ones((200, 1)), labels, time=step)
    assert model.cv_score_ == model.summary_["constant_score"] == 0.5


def test_intervals_hold_a_constant_label():
    features = np.random.default_rng(0).random((200, 2))
    model = AutoRegressor(**GLANCE).fit(features, np.full(200, 7.3))
    low, high = model.predict_interval(features[:1])[0]
    assert 7.3 - 1e-9 < low <= 7.3 <= high < 7.3 + 1e-9


def test_a_continued_or_cut_model_does_not_pass_for_the_one_that_was_scored(shop_model):
    booster = shop_model.get_booster()
    for changed in (
        gpuboost.train({}, DMatrix(*shop_table(50)), 1, xgb_model=booster),
        booster[:1],
    ):
        with pytest.raises(ValueError, match="gained or lost trees"):
            AutoRegressor().load_model(changed.save_raw())


@pytest.mark.parametrize(
    "time",
    [
        pd.Series(pd.period_range("2026-01", periods=3, freq="M")),
        pd.Series(pd.Categorical(["Jan", "Feb", "Mar"], ["Jan", "Feb", "Mar"], ordered=True)),
    ],
)
def test_a_series_of_periods_or_ordered_categories_is_a_time(time):
    times = read_sample(DMatrix(np.eye(3), [1, 2, 3]), None, None, time).times
    assert times[0] < times[1] < times[2]


def test_a_name_given_as_groups_is_told_apart_from_values():
    with pytest.raises(ValueError, match=r"such as X\['shop'\]"):
        AutoRegressor().fit(*shop_table(10), groups="shop")


def test_later_rows_that_only_repeat_earlier_ones_are_named_as_the_cause():
    features = np.tile(np.random.default_rng(0).random((110, 1)), (4, 1))
    with pytest.raises(ValueError, match="copies of earlier rows"):
        AutoClassifier().fit(features, features[:, 0] > 0.5, time=np.arange(440) // 110)


def test_equal_rows_whose_labels_differ_are_separate_cases():
    rng = np.random.default_rng(0)
    product = np.arange(320) % 40
    matrix = DMatrix(rng.random((40, 4))[product], rng.random(320) < 0.2 + 0.6 * (product % 2))
    for fold in make_folds(read_sample(matrix, None, None, None), 5, 0):
        assert set(product[fold.train]) == set(product)


def test_a_heavily_oversampled_row_stays_in_one_fold_but_a_default_row_is_shared_out():
    features = np.random.default_rng(0).normal(size=(204, 3))
    features[203] = 0
    original = np.append(np.arange(200), 200 + np.arange(200) % 4)
    sample = read_sample(DMatrix(features[original], original >= 200), None, None, None)
    for fold in make_folds(sample, 5, 0):
        assert set(original[fold.train]) & set(original[fold.test]) == {203}
