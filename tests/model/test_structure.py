import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuboost
from gpuboost.model.schema import Schema
from gpuboost.model.structure import node_scores
from gpuboost.model.validation import check_model
from tests.explain.forests import leaf, model_of, split
from tests.model.tasks import shop_frame, table


def five_rows(gamma, device="cpu"):
    x = np.array([[5.0], [10], [15], [20], [25]])
    gradients = np.array([-2.18, -1.48, -0.08, 1.62, 2.12])
    params = {"max_depth": 1, "eta": 1, "gamma": gamma, "base_score": 0, "device": device}
    return gpuboost.train(params, gpuboost.DMatrix(x, -gradients), 1)


def test_the_five_row_example(device):
    booster = five_rows(1, device)
    assert booster.structure_score(0) == pytest.approx(-3.079717, abs=1e-6)
    scores = node_scores(booster.model.forest)
    assert scores[1:] == pytest.approx([-1.748450, -2.331267], abs=1e-6)
    parts = booster.structure_score_parts(0)
    assert (parts.leaf_count, parts.leaf_penalty) == (2, 1.0)
    assert parts.weight_penalty == pytest.approx((0.935**2 + 1.246667**2) / 2, abs=1e-6)
    assert parts.loss + parts.complexity == booster.structure_score(0)


@pytest.mark.parametrize(("gamma", "leaf_count"), [(8.15, 2), (8.17, 1)])
def test_the_five_row_split_is_worth_its_gain(gamma, leaf_count):
    assert five_rows(0).prune(gamma).structure_score_parts(0).leaf_count == leaf_count


penalties = st.fixed_dictionaries(
    {
        "gamma": st.sampled_from([0, 0.05, 0.5]),
        "lambda": st.sampled_from([0, 1, 7.5]),
        "alpha": st.sampled_from([0, 0.8]),
        "max_delta_step": st.sampled_from([0, 0.4]),
        "max_depth": st.integers(1, 5),
    }
)

VARIANTS = [
    {},
    {"objective": "count:poisson"},
    {"objective": "reg:absoluteerror"},
    {"grow_policy": "lossguide", "max_leaves": 7, "subsample": 0.7},
    {"monotone_constraints": (1, -1, 0, 1)},
]


def fitted(params, seed=0, rounds=2):
    rows, labels = table(120, seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(rows))
    matrix = gpuboost.DMatrix(rows, labels, weight=weights)
    return gpuboost.train({"device": "cpu", **params}, matrix, rounds), rows, labels, weights


@settings(max_examples=60)
@given(penalties, st.sampled_from(VARIANTS), st.integers(0, 99))
def test_each_split_lowers_the_score_by_half_its_gain_over_gamma(params, variant, seed):
    booster = fitted(params | variant, seed)[0]
    forest, gamma = booster.model.forest, params["gamma"]
    scores = node_scores(forest) + gamma / 2
    splits = np.flatnonzero(~forest.is_leaf)
    left = forest.left_children[splits]
    drops = np.zeros(len(scores))
    drops[splits] = (forest.nodes["gain"][splits] - gamma) / 2
    np.testing.assert_allclose(
        scores[splits] - scores[left] - scores[left + 1], drops[splits], atol=1e-9
    )
    assert (drops >= 0).all()
    for tree, root in enumerate(forest.tree_starts[:-1]):
        expected = scores[root] - drops[forest.tree_of_node == tree].sum()
        assert booster.structure_score(tree) == pytest.approx(expected, abs=1e-9)


@settings(max_examples=30)
@given(penalties, st.integers(0, 99))
def test_the_score_is_the_penalised_loss_and_no_other_weight_beats_it(params, seed):
    booster, rows, labels, weights = fitted(params, seed, rounds=1)
    leaves = booster.predict(rows, pred_leaf=True).astype(int)
    used = np.unique(leaves)
    residuals = labels - booster.model.intercepts[0]

    def objective(leaf_weights):
        change = weights * ((residuals - leaf_weights[leaves]) ** 2 - residuals**2) / 2
        own = leaf_weights[used]
        price = params["lambda"] * own**2 / 2 + params["alpha"] * np.abs(own) + params["gamma"] / 2
        return change.sum() + price.sum()

    best = booster.model.forest.nodes["weight"]
    assert booster.structure_score(0) == pytest.approx(objective(best), rel=1e-5, abs=1e-5)
    bound = params["max_delta_step"] or np.inf
    for node in used:
        for step in (-1, -1e-3, 1e-3, 1):
            other = best.copy()
            other[node] = np.clip(best[node] + step, -bound, bound)
            assert objective(other) >= objective(best)


def test_a_weak_split_stays_while_a_strong_one_hangs_below_it():
    strong = split(1, 0.0, leaf(1.0), leaf(2.0), gain=9.0)
    weak = split(1, 1.0, leaf(3.0), leaf(4.0), gain=2.0)
    model = model_of([split(0, 0.0, weak, strong, gain=1.0)], Schema.of_numbers(2))
    booster = gpuboost.Booster.from_model(model)
    gains = {
        gamma: booster.prune(gamma).model.forest.nodes["gain"].tolist() for gamma in (2, 9, 10)
    }
    assert gains == {2: [1, 2, 9, 0, 0, 0, 0], 9: [1, 0, 9, 0, 0], 10: [0]}
    assert booster.prune(9).predict(np.array([[-1.0, 0]]))[0] == 0.5 + weak["value"]
    assert booster.model is model


@pytest.mark.parametrize("gamma", [0.3, 2, 20])
def test_pruning_agrees_with_xgboosts_pruner(gamma):
    xgboost = pytest.importorskip("xgboost")
    rows, labels = table()
    rows, matrix = np.round(np.nan_to_num(rows), 1), {}
    for library in (gpuboost, xgboost):
        matrix[library] = library.DMatrix(rows, labels)
    params = {"max_depth": 4, "base_score": 1, "nthread": 1, "device": "cpu"}
    theirs = xgboost.train({**params, "tree_method": "exact", "gamma": gamma}, matrix[xgboost], 1)
    ours = gpuboost.train(params, matrix[gpuboost], 1).prune(gamma)
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(matrix[xgboost]), atol=1e-5)


def test_pruned_models_are_whole_and_score_no_worse():
    frame, labels = shop_frame()
    booster = gpuboost.train({"device": "cpu"}, gpuboost.DMatrix(frame, labels), 4)
    assert booster.prune(0).save_raw() == booster.prune(0).prune(0).save_raw()
    np.testing.assert_array_equal(booster.prune(0).predict(frame), booster.predict(frame))
    for gamma in (0.5, 5, 50, 1e9):
        pruned = booster.prune(gamma)
        check_model(pruned.model)
        for tree in range(4):
            parts = booster.structure_score_parts(tree)
            assert pruned.structure_score(tree) <= parts.total + gamma / 2 * parts.leaf_count + 1e-6
    assert np.ptp(pruned.predict(frame)) == 0


def test_a_collapsed_quantile_leaf_lies_between_its_children():
    booster, rows, _, _ = fitted({"objective": "reg:absoluteerror", "max_depth": 1}, rounds=1)
    before, after = booster.predict(rows), booster.prune(1e9).predict(rows)
    assert before.min() < after[0] < before.max()


def test_the_pruning_path_matches_pruning_at_each_gamma():
    booster = fitted({"eval_metric": ["rmse", "mae"]}, rounds=5)[0]
    rows, labels = table(seed=1)
    path = booster.pruning_path(gpuboost.DMatrix(rows, labels))
    assert list(path.columns) == ["gamma", "leaves", "rmse", "mae"]
    assert path["gamma"].iloc[0] == 0
    assert (np.diff(path["leaves"]) <= 0).all()
    assert path["leaves"].iloc[-1] < path["leaves"].iloc[0] / 5
    for step in path.itertuples():
        pruned = booster.prune(step.gamma)
        assert pruned.model.forest.is_leaf.sum() == step.leaves
        assert step.mae == pytest.approx(np.abs(pruned.predict(rows) - labels).mean())


def test_bad_requests_name_the_cause():
    booster = five_rows(0)
    with pytest.raises(IndexError, match="no tree 1"):
        booster.structure_score(1)
    for gamma in (-1, np.nan):
        with pytest.raises(ValueError, match="gamma"):
            booster.prune(gamma)
