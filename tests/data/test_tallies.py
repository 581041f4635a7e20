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
