"""A table of counts by features and class trains like the cases that it counts."""

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.data.categorical import tallies


def tally(shops, days=1, spread=1.0):
    """Rows of failures and then of successes, with each one's true chance of success."""
    rng = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(shops * days), days)
    chance = 1 / (1 + np.exp(1 - spread * rng.normal(size=shops)[shop] - 0.3 * day))
    successes = rng.binomial(200, chance)
    frame = pd.DataFrame({"shop": pd.Categorical(shop), "day": day})
    labels, counts = np.repeat([0, 1], len(frame)), np.r_[200 - successes, successes]
    return pd.concat([frame, frame]), labels, counts, np.tile(chance, 2)


def fit(frame, labels, counts, rounds=30, device="cpu"):
    params = {"objective": "binary:logistic", "max_depth": 4, "device": device}
    return gb.train(params, gb.DMatrix(frame, labels, weight=counts), rounds)


@pytest.mark.parametrize(("shops", "days"), [(50, 1), (300, 4)])
@pytest.mark.parametrize("scale", [1, 1000])
def test_chances_are_learnt_about_as_well_as_the_counts_show_them(shops, days, scale):
    frame, labels, counts, chance = tally(shops, days)
    shown = np.abs(counts / 200 - chance)[labels == 1].mean()
    assert np.abs(fit(frame, labels, counts * scale).predict(frame) - chance).mean() < 1.5 * shown


def test_a_few_categories_are_learnt_as_from_a_row_for_each_case():
    frame, labels, counts, _ = tally(8)
    rows = np.arange(len(frame)).repeat(counts)
    expected = fit(frame.iloc[rows], labels[rows], None).predict(frame)
    np.testing.assert_allclose(fit(frame, labels, counts).predict(frame), expected, atol=0.02)


def test_a_category_of_noise_is_not_learnt():
    frame, labels, counts, chance = tally(100, 4, spread=0)
    shown = np.abs(counts / 200 - chance)[labels == 1].mean()
    assert np.abs(fit(frame, labels, counts).predict(frame) - chance).mean() < 0.3 * shown


def test_a_sample_finds_equal_rows_that_lie_apart(device, monkeypatch):
    *table, _ = tally(300, 4)
    table[2] = table[2] ** 2 * 0.37  # scaled, and too large for a fixed-point weight
    expected = fit(*table, rounds=2).save_raw()
    monkeypatch.setattr(tallies, "SCALE_SAMPLE_ROWS", 64)
    assert fit(*table, rounds=2, device=device).save_raw() == expected


@pytest.mark.parametrize("distinct", [30, 1000, 10**6])
@pytest.mark.parametrize("positives", [0.05, 0.5])
def test_separate_cases_and_their_copies_are_no_tally(distinct, positives):
    rng = np.random.default_rng(0)
    hashes = rng.integers(0, distinct, 2000).astype(np.uint64)
    classes = (rng.random(2000) < positives).astype(np.float64)
    assert not tallies.are_tallies(hashes, classes)
    assert not tallies.are_tallies(hashes.repeat(2), classes.repeat(2))


def error_over_that_of_counts(predictions, labels, counts, chance):
    shown = counts / np.tile(counts.reshape(2, -1).sum(axis=0), 2)
    return np.abs(predictions - chance).mean() / np.abs(shown - chance)[labels == 1].mean()


@pytest.mark.parametrize("factors", [(0.37, 0.37), (0.71, 2.3), (1, 10)])
def test_counts_may_be_scaled_by_class(factors):
    frame, labels, counts, chance = tally(300, 4)
    found = fit(frame, labels, counts * np.take(factors, labels)).predict(frame)
    found = 1 / (1 + (1 / found - 1) * factors[1] / factors[0])
    assert error_over_that_of_counts(found, labels, counts, chance) < 1.5


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (gb.XGBRegressor(n_estimators=30), {}),
        (gb.XGBRegressor(objective="binary:logistic"), {"base_margin": np.ones(2400)}),
        (gb.XGBRegressor(objective="binary:logistic", early_stopping_rounds=5), {}),
    ],
)
def test_so_with_squared_error_margins_and_held_out_rows(model, fields):
    frame, labels, counts, chance = tally(300, 4)
    found = model.fit(frame, labels, sample_weight=counts, **fields).predict(frame, **fields)
    assert error_over_that_of_counts(found, labels, counts, chance) < 1.5


def test_folds_do_not_test_a_class_against_the_other_ones_count():
    frame, labels, counts, _ = tally(100, 4)
    model, rates = gb.XGBClassifier(n_estimators=20), {"learning_rate": [0.001, 0.3]}
    search = gb.SearchCV(model, rates, n_iter=None, scoring="neg_log_loss", refit=False)
    rows = np.random.default_rng(0).permutation(len(frame))
    search.fit(frame.iloc[rows], labels[rows], sample_weight=counts[rows])
    assert search.best_params_["learning_rate"] == 0.3


def test_thousands_of_categories_are_learnt_from_one_pair_of_rows_each():
    frame, labels, counts, chance = tally(3000)
    model = gb.XGBClassifier(device="cpu").fit(frame, labels, sample_weight=counts)
    found = model.predict_proba(frame)[:, 1]
    assert error_over_that_of_counts(found, labels, counts, chance) < 1.5


def test_one_huge_category_does_not_drown_the_others():
    frame, labels, counts, chance = tally(300)
    counts = counts * np.where(frame["shop"] == 0, 5000, 1)
    found = fit(frame, labels, counts).predict(frame)
    assert error_over_that_of_counts(found, labels, counts, chance) < 1.5


def test_a_fold_ignores_the_counts_and_classes_of_its_test_rows():
    frame, labels, counts, _ = tally(600, 2)
    is_test = np.tile(np.arange(1200) % 5 == 0, 2)
    folds = [(np.flatnonzero(~is_test), np.flatnonzero(is_test))] * 2

    def training_scores(labels, weights):
        matrix = gb.DMatrix(frame, labels, weight=weights)
        return gb.cv({"objective": "binary:logistic"}, matrix, 3, folds=folds).iloc[:, 0].tolist()

    other = np.where(is_test, 1, labels), np.where(is_test, 3.21, counts)
    assert training_scores(*other) == training_scores(labels, counts)


def test_small_tables_of_separate_cases_are_seldom_taken_for_tallies():
    rng = np.random.default_rng(0)
    tables = zip(rng.integers(0, 99, (500, 200), "u8"), rng.random((500, 200)) < 0.5, strict=True)
    assert sum(tallies.are_tallies(*table) for table in tables) < 3
