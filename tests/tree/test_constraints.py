"""Constraints, sampling and limits on the shape of a tree."""

import numpy as np
import pytest

from gpuboost.numerics.random import random_bits, shuffles
from tests.boosting.fits import assert_same_model, fit, fit_gradients, table


def paths(forest):
    """The features on the way to each leaf."""
    for leaf in np.flatnonzero(forest.is_leaf):
        features, node = set(), forest.parents[leaf]
        while node >= 0:
            features.add(int(forest.nodes["feature"][node]))
            node = forest.parents[node]
        yield features


@pytest.mark.parametrize(
    "settings", [{}, {"grow_policy": "lossguide", "max_leaves": 20, "alpha": 1}]
)
def test_monotone_constraints_hold_everywhere(settings):
    x, y = table(0, 3000, 4, missing=0.15)
    y += 3 * np.isnan(x[:, 0]) + np.nan_to_num(np.sin(5 * x[:, 0]))
    signs = (1, 0, 0, -1)
    booster = fit(x, y, 20, monotone_constraints=signs, device="cpu", **settings)
    grid = np.concatenate([[-np.inf, -1e30], np.linspace(-6, 6, 400), [1e30, np.inf]])
    for feature in (0, 3):
        rows = np.repeat(x[:60], len(grid), axis=0)
        rows[:, feature] = np.tile(grid, 60)
        steps = signs[feature] * np.diff(booster.inplace_predict(rows).reshape(60, -1))
        assert steps.min() >= 0
        assert steps.max() > 0


def test_no_path_breaks_an_interaction_constraint():
    x, y = table(1, 3000, 6)
    groups = [[0, 2], [2, 3], *[[1]] * 40, [3, 5]]
    forest = fit(x, y, 15, interaction_constraints=groups, device="cpu").model.forest
    found = {frozenset(features) for features in paths(forest)}
    assert all(len(path) == 1 or any(path <= set(group) for group in groups) for path in found)
    assert {frozenset([0, 2]), frozenset([3, 5])} <= found


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_a_shuffle_is_a_permutation(size):
    positions = shuffles(random_bits(0, np.arange(50)), size)
    assert (np.sort(positions, axis=1) == np.arange(size)).all()


def test_every_pair_of_features_is_drawn_equally_often():
    keys = random_bits(1, np.arange(20_000))[:, None]
    drawn = (shuffles(keys.ravel(), 6) < 3).astype(float)
    together = drawn.T @ drawn / len(drawn)
    np.testing.assert_allclose(together, np.where(np.eye(6), 1 / 2, 1 / 5), atol=0.015)


def test_columns_are_sampled_by_tree_and_by_level():
    random = np.random.default_rng(2)
    x = random.normal(size=(3000, 10))
    forest = fit(x, x.sum(axis=1), 12, colsample_bytree=0.4, colsample_bylevel=0.5).model.forest
    splits = ~forest.is_leaf
    tree, depth = forest.tree_of_node[splits], forest.node_depths[splits]
    feature = forest.nodes["feature"][splits]
    assert {len(set(feature[tree == index])) for index in range(12)} <= {3, 4}
    assert max(len(set(feature[(tree == 0) & (depth == level)])) for level in range(6)) == 2
    assert len(set(feature)) == 10


def test_each_tree_has_its_own_sample_of_rows():
    forest = fit(*table(3, 20_000, 2), 5, subsample=0.3, max_depth=1, device="cpu").model.forest
    covers = forest.nodes["hessian"][forest.tree_starts[:-1]]
    assert len(set(covers)) == 5
    np.testing.assert_allclose(covers, 6000, atol=250)


def test_children_add_up_to_their_parent_under_sampling(device):
    forest = fit(*table(4, 3000, 3), 2, subsample=0.5, max_depth=3, device=device).model.forest
    splits = np.flatnonzero(~forest.is_leaf)
    left = forest.left_children[splits]
    for kind in ("gradient", "hessian"):
        sums = forest.nodes[kind]
        np.testing.assert_array_equal(sums[left] + sums[left + 1], sums[splits])


def test_best_first_growth_finds_a_good_split_below_a_poor_one():
    x, y = table(5, 4000, 5)
    y += 2 * np.sign(x[:, 3] * x[:, 4])
    full = fit(x, y, 1, max_depth=0, min_child_weight=40, device="cpu").model.forest.nodes
    open_nodes, gains = [0], []
    while len(gains) < 29:
        best = max(open_nodes, key=lambda node: full["gain"][node])
        open_nodes.remove(best)
        open_nodes += [full["left"][best], full["left"][best] + 1]
        gains.append(full["gain"][best])
    assert gains != sorted(gains, reverse=True)
    params = {"max_depth": 0, "min_child_weight": 40, "grow_policy": "lossguide", "max_leaves": 30}
    nodes = fit(x, y, 1, device="cpu", **params).model.forest.nodes
    assert sorted(nodes["gain"][nodes["gain"] > 0]) == sorted(gains)


def test_unlimited_depth_gives_every_row_a_leaf():
    x, y = np.arange(60.0)[:, None], 3.0 ** -np.arange(60)
    booster = fit(x, y, 1, max_depth=0, eta=1, reg_lambda=0, base_score=0, device="cpu")
    assert booster.model.forest.tree_depths[0] > 14
    np.testing.assert_allclose(booster.inplace_predict(x)[:20], y[:20], rtol=1e-5)


def test_whole_weights_act_as_repeated_rows():
    x, y = table(6, 60, 20)
    counts = np.random.default_rng(6).integers(0, 5, len(x))
    weighted = fit(x, y, 5, counts, base_score=0)
    assert_same_model(weighted, fit(x.repeat(counts, axis=0), y.repeat(counts), 5, base_score=0))


def test_negative_hessians_are_floored(device):
    nodes = fit_gradients(np.arange(4.0)[:, None], [-1, -1, 1, 1], [-5, 1, 1, -5], device=device)
    assert nodes["weight"] == pytest.approx([0, 1, -1])


def test_an_infinite_gradient_names_its_round(device):
    x, y = table(7, 50, 1)
    with pytest.raises(ValueError, match=r"Round 1: a gradient"):
        fit(x, y, 4, eta=1e40, device=device)
