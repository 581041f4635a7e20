import numpy as np
import pytest
from scipy.special import expit

from tests.boosting.labelled import assert_same_bits, random_case

VARIANTS = [
    ("rank:ndcg", {}),
    ("rank:pairwise", {}),
    ("rank:ndcg", {"lambdarank_num_pair_per_sample": 3, "ndcg_exp_gain": False}),
    ("rank:ndcg", {"lambdarank_num_pair_per_sample": 200, "lambdarank_normalization": False}),
    ("rank:pairwise", {"lambdarank_score_normalization": False}),
]
SAMPLED = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 3}
PLAIN = {"lambdarank_normalization": False, "lambdarank_score_normalization": False}
LENGTHS = [1, 2, 40, 7, 128, 129, 3, 600]


def uneven_case(objective, **settings):
    case = random_case(objective, sum(LENGTHS), **settings)
    case.queries = np.arange(len(LENGTHS)).repeat(LENGTHS)
    case.margins = case.margins.round(1)
    case.margins[:, case.queries == 3] = 0.5
    case.labels[:, case.queries == 6] = 0
    return case


def xgboosts_gradients(case, query_weights):
    """Read off a tree with a leaf for every row."""
    xgboost = pytest.importorskip("xgboost")
    rows = np.arange(len(case.queries), dtype=np.float64)[:, None]
    matrix = xgboost.DMatrix(
        rows, case.labels[0], base_margin=case.margins[0], qid=case.queries, weight=query_weights
    )
    free = {"eta": 1, "lambda": 0, "min_child_weight": 0, "max_depth": 0, "max_bin": 1024}
    booster = xgboost.train({**case.settings, **free, "nthread": 1}, matrix, 1)
    leaves = booster.predict(matrix, pred_leaf=True).astype(int).ravel()
    table = booster.trees_to_dataframe().set_index("Node").loc[leaves]
    return leaves, -(table["Gain"] * table["Cover"]).to_numpy(), table["Cover"].to_numpy()


@pytest.mark.parametrize(("objective", "settings"), VARIANTS)
def test_gradients_match_xgboost(cpu_backend, objective, settings):
    case, query_weights = uneven_case(objective, **settings), np.arange(1.0, 9.0)
    case.weights = query_weights[case.queries]
    leaves, *expected = xgboosts_gradients(case, query_weights)
    assert len(set(leaves)) > 100
    for found, wanted in zip(case.gradients(cpu_backend)[0].T, expected, strict=True):
        by_leaf = np.bincount(leaves, found * case.weights)[leaves]
        np.testing.assert_allclose(by_leaf, wanted, rtol=1e-3, atol=1e-5)


def test_pairwise_gradients_are_those_of_the_logistic_loss_of_all_pairs(backend):
    case = random_case("rank:pairwise", 30, **PLAIN)
    labels, margins = case.labels[0], case.margins[0]

    def loss(at):
        return -np.log(expit(at[:, None] - at))[labels[:, None] > labels].sum()

    above = np.array([loss(margins + step) for step in np.eye(30) * 1e-3])
    below = np.array([loss(margins - step) for step in np.eye(30) * 1e-3])
    gradient, hessian = case.gradients(backend)[0].T
    np.testing.assert_allclose(gradient, (above - below) / 2e-3, atol=1e-5)
    np.testing.assert_allclose(hessian, 2 * (above + below - 2 * loss(margins)) / 1e-6, rtol=1e-4)


def test_sampled_pairs_average_to_all_pairs(cpu_backend):
    case = random_case("rank:pairwise", 20, lambdarank_score_normalization=False)
    labels, margins = case.labels[0], case.margins[0]
    lead = np.sign(labels[:, None] - labels)
    chance = 1 / np.abs(lead).sum(axis=1)
    pushes = -lead * expit(-lead * (margins[:, None] - margins)) * (chance[:, None] + chance)
    case.settings |= {**SAMPLED, "lambdarank_num_pair_per_sample": 1500}
    np.testing.assert_allclose(case.gradients(cpu_backend)[0, :, 0], pushes.sum(axis=1), atol=0.06)


def test_sampled_pairs_change_with_the_round_and_the_seed(cpu_backend):
    case = random_case("rank:ndcg", **SAMPLED)
    first = case.gradients(cpu_backend)
    assert (first != case.gradients(cpu_backend, round_index=1)).any()
    assert (first != case.but(settings={**case.settings, "seed": 1}).gradients(cpu_backend)).any()


@pytest.mark.parametrize(("objective", "settings"), [*VARIANTS, ("rank:ndcg", SAMPLED)])
def test_backends_and_workers_give_the_same_bits(cpu_backend, cuda_backend, objective, settings):
    case = uneven_case(objective, **settings)
    case.weights = case.queries / 3
    expected = case.gradients(cpu_backend, round_index=5)
    for backend in (cpu_backend, cuda_backend):
        parts = case.on_workers(backend, [50, 50], lambda c, w, b=backend: c.gradients(b, w, 5))
        assert_same_bits(np.concatenate(parts, axis=1), expected)


def test_queries_need_not_be_sorted(backend):
    case = uneven_case("rank:ndcg")
    interleaved = np.argsort(np.concatenate([np.arange(n) for n in LENGTHS]), kind="stable")
    found = case.take(interleaved).gradients(backend)
    assert_same_bits(found, case.gradients(backend)[:, interleaved])


def test_a_fold_pairs_only_its_own_rows(backend):
    case = random_case("rank:ndcg", folds=2)
    members = case.membership[1]
    alone = case.take(members).but(membership=None, margins=case.margins[1, members])
    assert_same_bits(case.gradients(backend)[1, members], alone.gradients(backend)[0])


def test_many_queries_beside_a_long_one_are_sorted_in_parts(cpu_backend):
    case = random_case("rank:pairwise", 140_000, lambdarank_num_pair_per_sample=1)
    case.queries = np.append(np.zeros(66_000, int), 1 + np.arange(74_000) // 2)
    tail = slice(-1000, None)
    assert_same_bits(case.gradients(cpu_backend)[:, tail], case.take(tail).gradients(cpu_backend))
