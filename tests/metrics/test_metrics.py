from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from tests.boosting.labelled import Case, assert_same_bits, random_case


def weighted(function, **keywords):
    return lambda y, p, w: function(y, p, sample_weight=w, **keywords)


def mean_of(function):
    return lambda y, p, w: np.average(function(y, p), weights=w)


def pinball(y, p, w):
    alphas = enumerate([0.1, 0.5, 0.8])
    return np.mean([weighted(metrics.mean_pinball_loss, alpha=a)(y, p[:, i], w) for i, a in alphas])


def tweedie(y, p, w):
    of_labels = np.average(y**0.7 / (0.3 * 0.7), weights=w)
    return metrics.mean_tweedie_deviance(y, p, sample_weight=w, power=1.3) / 2 + of_labels


def error_rate(classify):
    return lambda y, p, w: metrics.zero_one_loss(y, classify(p), sample_weight=w)


def by_class(function):
    return lambda y, p, w: function(
        np.eye(3)[y.astype(int)], p, average="weighted", sample_weight=w
    )


ROW_METRICS = [
    ("rmse", "reg:squarederror", weighted(metrics.root_mean_squared_error)),
    ("rmse", "binary:logistic", weighted(metrics.root_mean_squared_error)),
    ("rmsle", "reg:gamma", weighted(metrics.root_mean_squared_log_error)),
    ("mae", "reg:absoluteerror", weighted(metrics.mean_absolute_error)),
    ("mape", "count:poisson", weighted(metrics.mean_absolute_percentage_error)),
    ("mphe", "reg:pseudohubererror", mean_of(lambda y, p: np.hypot(1, y - p) - 1)),
    ("quantile", "reg:quantileerror", pinball),
    ("logloss", "binary:logistic", weighted(metrics.log_loss)),
    ("logloss", "reg:logistic", mean_of(lambda y, p: -y * np.log(p) - (1 - y) * np.log1p(-p))),
    ("error", "binary:logistic", error_rate(lambda p: p > 0.5)),
    ("error", "binary:logitraw", error_rate(lambda p: p > 0)),
    ("error@0.7", "binary:logistic", error_rate(lambda p: p > 0.7)),
    ("poisson-nloglik", "count:poisson", mean_of(lambda y, p: -stats.poisson.logpmf(y, p))),
    ("gamma-nloglik", "reg:gamma", mean_of(lambda y, p: -stats.gamma.logpdf(y, 1, scale=p))),
    ("gamma-deviance", "reg:gamma", weighted(metrics.mean_gamma_deviance)),
    ("tweedie-nloglik@1.3", "reg:tweedie", tweedie),
    ("mlogloss", "multi:softprob", weighted(metrics.log_loss)),
    ("merror", "multi:softprob", error_rate(lambda p: p.argmax(axis=1))),
    ("auc", "binary:logistic", weighted(metrics.roc_auc_score)),
    ("aucpr", "binary:logistic", weighted(metrics.average_precision_score)),
    ("auc", "multi:softprob", by_class(metrics.roc_auc_score)),
    ("aucpr", "multi:softprob", by_class(metrics.average_precision_score)),
]
NAMES = [(name, objective) for name, objective, _ in ROW_METRICS]
QUERY_METRICS = ["ndcg", "ndcg@5", "ndcg@5-", "map", "map@3", "map-", "auc", "aucpr"]


def clicks(**keywords):
    """Ranked rows with labels of 0 or 1, tied margins, and a query with nothing relevant."""
    case = random_case("rank:ndcg", **keywords)
    case.labels = ((case.labels > 0) & (case.queries != 2)) * 1.0
    return case.but(margins=case.margins.round(1))


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize(("name", "objective", "truth"), ROW_METRICS, ids=map(str, NAMES))
def test_metrics_match_scikit_learn(cpu_backend, name, objective, truth, has_weights):
    case = random_case(objective, weighted=has_weights)
    expected = truth(case.labels[0], case.predictions(cpu_backend).squeeze(), case.weights)
    np.testing.assert_allclose(case.score(name, cpu_backend), [expected], rtol=1e-11)


@pytest.mark.parametrize(("name", "objective"), NAMES)
def test_backends_give_the_same_bits(cpu_backend, cuda_backend, name, objective):
    case = random_case(objective, weighted=True, folds=2)
    assert_same_bits(case.score(name, cuda_backend), case.score(name, cpu_backend))


@pytest.mark.parametrize(("name", "objective"), NAMES)
def test_order_partition_and_folds_change_no_bit(cpu_backend, name, objective):
    case = random_case(objective, weighted=True, folds=2)
    case = case.but(weights=case.weights * np.logspace(0, 12, 300), margins=case.margins.round(1))
    expected = case.score(name, cpu_backend)
    assert_same_bits(case.take(np.arange(300)[::-1]).score(name, cpu_backend), expected)
    for found in case.on_workers(cpu_backend, [0, 99], lambda c, w: c.score(name, cpu_backend, w)):
        assert_same_bits(found, expected)
    alone = case.but(margins=np.split(case.margins, 2)[1]).take(case.membership[1])
    assert_same_bits(alone.but(membership=None).score(name, cpu_backend), expected[1:])


@pytest.mark.parametrize(
    ("name", "truth"),
    [("auc", metrics.roc_auc_score), ("aucpr", metrics.average_precision_score)],
)
@pytest.mark.parametrize(("row_count", "decimals"), [(2, 3), (4100, 0), (9001, 3)])
def test_areas_with_ties_and_many_blocks(backend, name, truth, row_count, decimals):
    case = random_case("binary:logistic", row_count)
    case.labels[0, :2], case.margins = [0, 1], case.margins.round(decimals)
    expected = truth(case.labels[0], case.margins[0])
    np.testing.assert_allclose(case.score(name, backend), [expected], rtol=1e-12)


def test_areas_on_several_gpu_workers(cpu_backend, cuda_backend):
    case = random_case("binary:logistic", targets=2)
    for found in case.on_workers(
        cuda_backend, [0, 9], lambda c, w: c.score("auc", cuda_backend, w)
    ):
        assert_same_bits(found, case.score("auc", cpu_backend))


def test_several_labels_are_averaged(backend):
    case = random_case("binary:logistic", targets=3, weighted=True)
    labels, chances = case.labels.T, case.predictions(backend)
    area = metrics.roc_auc_score(labels, chances, sample_weight=case.weights)
    squares = metrics.mean_squared_error(labels, chances, sample_weight=case.weights)
    np.testing.assert_allclose(case.score("auc", backend), area, rtol=1e-12)
    np.testing.assert_allclose(case.score("rmse", backend), np.sqrt(squares), rtol=1e-12)


@pytest.mark.parametrize("name", ["logloss", "auc", "aucpr", "ndcg"])
def test_a_fold_with_no_rows_scores_nan(backend, name):
    case = random_case("binary:logistic", folds=2)
    case.membership[0] = False
    np.testing.assert_array_equal(np.isnan(case.score(name, backend)), [True, False])


def test_an_area_with_one_class_is_nan(backend):
    assert np.isnan(Case({"objective": "binary:logistic"}, [1, 1], [0, 1]).score("auc", backend))


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e20, 0), (1, 1e9)])
def test_rmse_follows_the_scale_of_the_labels(backend, scale, offset):
    case = random_case("reg:squarederror")
    moved = case.but(labels=case.labels * scale + offset, margins=case.margins * scale + offset)
    expected = case.score("rmse", backend) * scale
    np.testing.assert_allclose(moved.score("rmse", backend), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("ndcg@5", lambda y, m: metrics.ndcg_score([2**y - 1], [m], k=5)),
        ("map", metrics.average_precision_score),
        ("auc", metrics.roc_auc_score),
        ("aucpr", metrics.average_precision_score),
    ],
)
def test_query_metrics_match_scikit_learn(backend, name, truth):
    case = random_case("rank:ndcg", weighted=True)
    if name != "ndcg@5":
        case.labels = (case.labels > 0) * 1.0
    if name.startswith("auc"):
        case.margins = case.margins.round(1)
    queries = [case.take(case.queries == query) for query in np.unique(case.queries)]
    scores = [truth(query.labels[0], query.margins[0]) for query in queries]
    expected = np.average(scores, weights=[query.weights[0] for query in queries])
    np.testing.assert_allclose(case.score(name, backend), [expected], rtol=1e-12)


@pytest.mark.parametrize("name", QUERY_METRICS[:-2])
def test_query_metrics_match_xgboost(cpu_backend, name):
    xgboost, case, log = pytest.importorskip("xgboost"), clicks(), {}
    case.margins = case.margins + np.arange(300) * 1e-5  # XGBoost breaks ties by row order
    matrix = xgboost.DMatrix(
        np.zeros((300, 1)), case.labels[0], base_margin=case.margins[0], qid=case.queries
    )
    settings = {**case.settings, "eta": 0, "eval_metric": name, "nthread": 1}
    xgboost.train(settings, matrix, 1, evals=[(matrix, "all")], evals_result=log)
    np.testing.assert_allclose(case.score(name, cpu_backend), log["all"][name], rtol=1e-6)


@pytest.mark.parametrize("name", ["ndcg", "ndcg@3", "map", "map@3", "auc"])
def test_tied_scores_count_as_the_mean_over_their_orders(cpu_backend, backend, name):
    labels, margins = np.array([1, 1, 1, 0, 1, 0]), np.array([2.0, 1, 1, 1, 0, 0])
    nudges = [[0, *tie, *last] for tie in permutations([1, 2, 3]) for last in permutations([1, 2])]

    def score(rows, margins, backend):
        case = Case({"objective": "rank:ndcg"}, labels[rows], margins[rows])
        return case.score(name, backend)

    untied = [score(slice(None), margins + np.divide(nudge, 10), cpu_backend) for nudge in nudges]
    for rows in (slice(None), slice(None, None, -1)):
        np.testing.assert_allclose(score(rows, margins, backend), np.mean(untied), rtol=1e-12)


@pytest.mark.parametrize("name", QUERY_METRICS)
def test_query_metrics_are_the_same_on_backends_and_workers(cpu_backend, backend, name):
    case = clicks(weighted=True, folds=2)
    cuts = [0, np.searchsorted(case.queries, 5)]
    for found in case.on_workers(backend, cuts, lambda c, w: c.score(name, backend, w)):
        assert_same_bits(found, case.score(name, cpu_backend))


@pytest.mark.parametrize(
    ("name", "objective", "message"),
    [
        ("rsme", "reg:squarederror", "Did you mean 'rmse'"),
        ("rmse@2", "reg:squarederror", "nothing after"),
        ("error@high", "binary:logistic", "follows the @ .* must be a number"),
        ("ndcg@0", "rank:ndcg", "whole number"),
        ("ndcg", "multi:softprob", "one output"),
        ("tweedie-nloglik@2", "reg:tweedie", "below 2"),
        ("quantile", "reg:squarederror", "quantile_alpha"),
        ("logloss", "multi:softprob", "mlogloss"),
        ("mlogloss", "binary:logistic", "does not fit"),
        ("auc", "reg:squarederror", "auc needs labels from 0 to 1"),
        ("map", "rank:ndcg", "0 or 1"),
    ],
)
def test_unfit_metrics_are_errors_that_say_why(cpu_backend, name, objective, message):
    with pytest.raises(ValueError, match=message):
        random_case(objective).score(name, cpu_backend)


def test_an_unknown_class_in_an_evaluation_set_is_refused_before_it_is_an_index(backend):
    case = random_case("multi:softprob")
    case.labels[0, 7] = 3
    with pytest.raises(ValueError, match="3 in row 7"):
        case.score("mlogloss", backend)
