"""min_child_samples and path_smooth, which count the rows themselves and not their hessians."""

import numpy as np
import pandas as pd
import pytest

import gpuboost
from tests.boosting.fits import assert_backends_agree, fit, fit_gradients, table

BOTH = {"min_child_samples": 30, "path_smooth": 20}


def with_categories(seed, rows):
    x, signal = table(seed, rows, 3, missing=0.1)
    kind = pd.Categorical(np.round(x[:, 0] * 2) * 5 % 9)
    return pd.DataFrame({"kind": kind, "a": x[:, 1], "b": x[:, 2]}), signal


@pytest.mark.parametrize(("least", "smooth", "alpha"), [(90, 0, 0), (0, 50, 0), (40, 8, 2)])
def test_every_split_and_weight_is_that_of_brute_force(device, least, smooth, alpha):
    x, signal = table(least, 700, 3, value_count=12, missing=0.1)
    gradient = signal.astype(np.float32).astype(float)
    hessian = np.random.default_rng(0).integers(1, 33, len(x)) / 8
    params = {"min_data_in_leaf": least, "path_smooth": smooth, "alpha": alpha, "max_depth": 3}
    nodes = fit_gradients(x, gradient, hessian, device=device, **params)

    def leaf(rows, parent=None):
        g, h, count = gradient[rows].sum(), hessian[rows].sum() + 1, rows.sum()
        weight = -np.sign(g) * max(abs(g) - alpha, 0) / h
        if parent is not None:
            weight = (count * weight + smooth * parent) / (count + smooth)
        return weight, -2 * (g * weight + h * weight**2 / 2 + alpha * abs(weight))

    waiting = [(0, np.ones(len(x), bool), None, 0)]
    for index, rows, parent, depth in waiting:
        weight, score = leaf(rows, parent)
        assert nodes[index]["weight"] == pytest.approx(weight, rel=1e-9)
        tried = [(0, None)]
        for values in x.T if depth < 3 else ():
            for value in np.unique(values[~np.isnan(values)]):
                for left in (values < value, ~(values >= value)):
                    sides = rows & left, rows & ~left
                    if all(own.sum() >= least and hessian[own].sum() >= 1 for own in sides):
                        tried.append((sum(leaf(own, weight)[1] for own in sides) - score, sides))
        gain, sides = max(tried, key=lambda split: split[0])
        assert nodes[index]["gain"] == pytest.approx(gain, rel=1e-7)
        for side, own in enumerate(sides or ()):
            waiting.append((nodes[index]["left"] + side, own, weight, depth + 1))
    assert len(waiting) == len(nodes) > 7


@pytest.mark.parametrize("extra", [{}, {"max_leaves": 40, "max_depth": 0, "max_bin": 600}])
def test_no_leaf_has_fewer_rows_of_any_weight(extra):
    x, signal = table(1, 4000, 4, missing=0.1)
    weight = 1e4 ** np.random.default_rng(1).random(len(x)) * (np.arange(len(x)) % 5 > 0)
    params = {"objective": "binary:logistic", "min_child_samples": 25, "device": "cpu", **extra}
    booster = fit(x, signal > 1, 4, weight, **params)
    leaves = booster.predict(gpuboost.DMatrix(x[weight > 0]), pred_leaf=True)
    assert min(np.unique(each, return_counts=True)[1].min() for each in leaves.T) == 25


def test_a_bound_that_no_split_meets_is_named():
    with pytest.warns(UserWarning, match="min_child_samples=26"):
        fit(*table(0, 50, 2), min_child_samples=26, device="cpu")


def test_sets_of_categories_and_sampled_rows_are_counted(cuda_backend):
    frame, signal = with_categories(2, 3000)
    params = {"max_depth": 4, "subsample": 0.9, "path_smooth": 9, "min_child_samples": 150}
    nodes = assert_backends_agree(frame, signal, **params).model.forest.nodes
    assert (nodes["feature"] == 0).any()
    assert 150 <= nodes["hessian"].min() < 160  # under squared error, a count


def test_refitted_leaves_are_smoothed_too(device):
    x, y = np.array([[0.0]] * 3 + [[1.0]] * 5), np.array([-9, -8, -7, 1, 2, 4, 5, 6])
    params = {"objective": "reg:absoluteerror", "base_score": 0, "eta": 1, "lambda": 0}
    booster = fit(x, y, 1, path_smooth=2, min_child_weight=0, device=device, **params)
    root = (3 * -8 + 5 * 4) / 8
    expected = [(3 * -8 + 2 * root) / 5, (5 * 4 + 2 * root) / 7]
    assert booster.inplace_predict(x[[0, -1]]) == pytest.approx(expected)


def test_monotone_constraints_and_the_largest_step_hold():
    x, y = table(3, 500, 3)
    limits = {"monotone_constraints": (0, 0, 1), "max_delta_step": 0.5}
    booster = fit(x, y, 8, device="cpu", **BOTH, **limits)
    grid = x[:20].repeat(30, axis=0)
    grid[:, 2] = np.tile(np.linspace(-3, 3, 30), 20)
    assert np.diff(booster.inplace_predict(grid).reshape(20, 30)).min() == 0
    assert 0.45 < np.abs(booster.model.forest.nodes["weight"]).max() <= 0.5


def test_gains_add_up_to_the_structure_score_and_pruning_gives_the_shallower_tree():
    x, y = table(4, 500, 3)
    y += 4 * (x[:, 0] > 0)  # the root gains most
    deep, stump = (fit(x, y, 1, max_depth=depth, device="cpu", **BOTH) for depth in (4, 1))
    gains = deep.model.forest.nodes["gain"]
    fall = deep.prune(1e9).structure_score(0) - 1e9 / 2 - deep.structure_score(0)
    assert fall == pytest.approx(gains.sum() / 2)
    pruned = deep.prune((gains[0] + gains[1:].max()) / 2)
    np.testing.assert_array_equal(pruned.inplace_predict(x), stump.inplace_predict(x))
    contributions = deep.predict(gpuboost.DMatrix(x), pred_contribs=True)
    np.testing.assert_allclose(contributions.sum(axis=1), deep.inplace_predict(x), atol=1e-5)


@pytest.mark.parametrize("extra_trees", [False, True])
def test_split_candidates_show_the_gain_that_training_found(device, extra_trees):
    frame, signal = with_categories(5, 400)
    params = {"max_depth": 3, "extra_trees": extra_trees, "device": device, **BOTH}
    booster, data = fit(frame, signal, 1, **params), gpuboost.DMatrix(frame, signal)
    nodes = booster.model.forest.nodes
    for node in np.flatnonzero(nodes["left"] > 0)[:: 1 if device == "cpu" else 3]:
        found = gpuboost.split_candidates(booster, data, 0, node)
        assert pytest.approx(nodes["gain"][node]) in found["Gain"][found["Chosen"]].tolist()
        assert extra_trees or found["Chosen"][0]
        assert found[["LeftH", "RightH"]][found["Allowed"]].min(axis=None) >= 30
