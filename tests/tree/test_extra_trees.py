"""Under extra_trees a node tries one drawn split of each feature, and takes the best of those."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import gpuboost
from gpuboost.numerics.random import Purpose, random_bits, stream_key
from tests.boosting.fits import assert_backends_agree, fit, fit_gradients, table


def drawn_value(path_key, feature, values):
    """The lowest value that goes right. Every distinct value has a bin."""
    above_cuts = np.unique(values[~np.isnan(values)])[1:]
    bits = int(random_bits(random_bits(path_key, 66), feature)[0])
    return above_cuts[(bits >> 32) * len(above_cuts) >> 32]


@pytest.mark.parametrize(("values", "missing"), [(12, 0), (12, 0.1), (700, 0.1)])
def test_every_split_is_the_best_of_the_drawn_thresholds(device, values, missing):
    x, signal = table(1, 1000, 4, value_count=values, missing=missing)
    gradient = signal.astype(np.float32).astype(float)
    params = {"max_depth": 3, "max_bin": 1024, "extra_trees": True, "seed": 7, "device": device}
    nodes = fit_gradients(x, gradient, np.ones(len(x)), **params)

    def score(rows):
        return gradient[rows].sum() ** 2 / (rows.sum() + 1)

    waiting = [(0, np.ones(len(x), bool), stream_key(7, Purpose.NODE_COLUMNS), 0)]
    for index, rows, key, depth in waiting:
        node, tried = nodes[index], [(0, None)]
        for feature, column in enumerate(x.T):
            value = drawn_value(key, feature, column)
            for left in (column < value, ~(column >= value)):
                tried.append((score(rows & left) + score(rows & ~left) - score(rows), left))
        gain, left = max(tried, key=lambda split: split[0])
        assert node["gain"] == pytest.approx(gain, rel=1e-6)
        if gain:
            column = x[:, node["feature"]]
            np.testing.assert_array_equal(column < node["threshold"], left & ~np.isnan(column))
        if gain and depth < 2:
            for side, own in enumerate((left, ~left)):
                child_key = random_bits(key, 64 + side)
                waiting.append((node["left"] + side, rows & own, child_key, depth + 1))
    assert len(waiting) >= 5


def stumps(x, y, rounds):
    """The roots of trees that all see the same gradients."""
    params = {"max_depth": 1, "eta": 0, "lambda": 0, "max_bin": 1024, "extra_trees": True}
    forest = fit(x, y, rounds, device="cpu", **params).model.forest
    return forest, forest.nodes[forest.tree_starts[:-1]]


def test_thresholds_are_uniform_over_the_cuts_of_all_columns():
    x = np.arange(601.0)
    roots = stumps(x[:, None], x, 180)[1]
    assert (roots["left"] > 0).all()
    assert chisquare(np.histogram(roots["threshold"], 6, (0, 600.5))[0]).pvalue > 0.01


def test_a_feature_with_no_cut_parts_off_its_missing_values(device):
    x = np.array([[1], [1], [np.nan], [np.nan]])
    root = fit_gradients(x, [1, 1, -1, -1], [1] * 4, extra_trees=True, device=device)[0]
    assert (root["threshold"], root["missing_left"]) == (-np.inf, True)


def test_each_category_is_split_off_in_some_tree():
    codes = np.arange(300) % 3
    frame = pd.DataFrame({"kind": pd.Categorical(codes)})
    forest, roots = stumps(frame, np.array([0, 1, 5])[codes], 20)
    tables = [forest.category_tables[index] for index in roots["category_table"]]
    assert len({tuple(each == each[0]) for each in tables}) == 3


def test_backends_draw_the_same_sets_of_categories(cuda_backend):
    x, signal = table(2, 600, 2, missing=0.1)
    frame = pd.DataFrame({"a": x[:, 1], "kind": pd.Categorical(np.round(x[:, 0] * 2) * 5 % 9)})
    booster = assert_backends_agree(frame, signal, 3, max_depth=3, extra_trees=True)
    assert (booster.model.forest.nodes["feature"] == 1).sum() > 3


def test_monotone_constraints_hold():
    x, y = table(3, 500, 3, missing=0.1)
    booster = fit(x, y, 10, extra_trees=True, monotone_constraints=(0, 0, 1), device="cpu")
    grid = np.nan_to_num(x[:20]).repeat(30, axis=0)
    grid[:, 2] = np.tile(np.linspace(-3, 3, 30), 20)
    steps = np.diff(booster.inplace_predict(grid).reshape(20, 30))
    assert steps.min() == 0 < steps.max()


def test_an_estimator_takes_it_and_its_model_keeps_it():
    x, y = table(4, 200, 3)
    model = gpuboost.GPUBoostRegressor(n_estimators=2, extra_trees=True, device="cpu").fit(x, y)
    loaded = gpuboost.Booster(model_file=model.get_booster().save_raw())
    assert loaded.params.extra_trees
    np.testing.assert_array_equal(
        loaded.inplace_predict(x), fit(x, y, extra_tree=1, device="cpu").inplace_predict(x)
    )
