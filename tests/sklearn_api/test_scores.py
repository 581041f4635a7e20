"""`score`, and metrics given to a ranker as functions."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_pinball_loss, ndcg_score

import gpuboost as xgb

random = np.random.default_rng(0)
X = random.normal(size=(61, 2))
y = np.digitize(X[:, 0] + random.normal(size=61), [-1, 1])
qid = np.r_[np.arange(60) % 6, 6]  # interleaved, and the last query has one row
weights = np.array([1, 0, 2, 3, 4, 5, 6.0])


def top3(labels, scores):
    return ndcg_score([labels], [scores], k=3)


@pytest.mark.parametrize("given", [None, weights, weights[qid]], ids=["none", "queries", "rows"])
def test_a_rankers_function_is_averaged_over_queries(given):
    model = xgb.XGBRanker(n_estimators=2, max_depth=2, eval_metric=top3)
    model.fit(
        X, y, sample_weight=given, qid=qid, X_val=X, y_val=y, qid_val=qid, sample_weight_val=given
    )
    each = [top3(y[qid == query], model.predict(X[qid == query])) for query in range(6)]
    expected = pytest.approx(np.average(each, weights=None if given is None else weights[:6]))
    assert model.evals_result()["validation_0"]["top3"][-1] == expected
    assert model.score(X, y, given, qid=qid) == expected


def test_a_rankers_score_is_its_last_metric():
    model = xgb.XGBRanker(n_estimators=2, eval_metric=[top3, "ndcg@2"]).fit(X, y, qid=qid)
    each = [model.score(X[qid == q], y[qid == q], group=[sum(qid == q)]) for q in range(7)]
    assert model.score(X, y, weights, qid=qid) == pytest.approx(np.average(each, weights=weights))
    line = model.get_booster().eval(xgb.DMatrix(X, y, qid=qid))
    assert line.endswith(f"ndcg@2:{model.score(X, y, qid=qid)}")


def test_lazy_frames_give_what_collected_ones_do():
    frame, labels = pl.DataFrame({"a": X[:, 0], "qid": qid}), pl.DataFrame(X)
    ranker = xgb.XGBRanker(n_estimators=1).fit(frame.lazy(), y)
    assert ranker.get_booster().feature_names == ["a"]
    assert xgb.DMatrix(X, labels.lazy()).get_label().tolist() == X.tolist()
    dd = pytest.importorskip("dask.dataframe")
    assert xgb.DMatrix(X, dd.from_pandas(labels.to_pandas(), 2)).get_label().tolist() == X.tolist()


def test_several_quantiles_score_the_share_of_pinball_loss_removed():
    alphas, labels = [0.2, 0.8], X.sum(axis=1)
    model = xgb.XGBRegressor(n_estimators=3, objective="reg:quantileerror", quantile_alpha=alphas)
    shares = [
        mean_pinball_loss(labels, column, alpha=alpha)
        / mean_pinball_loss(labels, np.full(61, np.quantile(labels, alpha)), alpha=alpha)
        for alpha, column in zip(alphas, model.fit(X, labels).predict(X).T, strict=True)
    ]
    assert model.score(X, labels) == pytest.approx(1 - np.mean(shares), abs=0.01)


def misplaced(y, scores):
    return np.mean((y[:, None] > y) & (scores[:, None] <= scores))


@pytest.mark.parametrize("loss", [misplaced, "rmse"])
def test_a_rankers_loss_is_negated_so_that_searches_pick_the_best(loss):
    X, qid = np.random.default_rng(0).normal(size=(120, 2)), np.arange(120) // 10
    y = (X[:, 0] > 0) * 1
    good, bad = (
        xgb.XGBRanker(n_estimators=2, eval_metric=loss).fit(X, labels, qid=qid)
        for labels in (y, 1 - y)
    )
    assert bad.score(X, y, qid=qid) < good.score(X, y, qid=qid) <= 0


@pytest.mark.filterwarnings("ignore:No tree could split")
def test_rows_sorted_by_label_do_not_flatter_a_function_that_sorts():
    def first_is_best(labels, scores):
        return labels[scores.argmax()]

    features, labels, queries = np.zeros((800, 1)), np.tile([1, 0, 0, 0], 200), np.arange(800) // 4
    model = xgb.XGBRanker(n_estimators=1, eval_metric=first_is_best).fit(
        features, labels, qid=queries
    )
    assert model.score(features, labels, qid=queries) == pytest.approx(0.25, abs=0.08)
