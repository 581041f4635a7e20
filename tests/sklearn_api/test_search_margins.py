"""A search scores each test row from its own `base_margin`."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import KFold

import gpuboost as gb

RNG = np.random.default_rng(0)
X, MARGINS = RNG.normal(size=(120, 2)), RNG.normal(size=120)
COUNTS = RNG.poisson(np.exp(MARGINS + X[:, 0] / 2))
WEIGHTS, QUERIES = RNG.integers(1, 4, 120), np.arange(120) // 10
FOLDS = list(KFold(2).split(X))


def searched(estimator, y, fields, **options):
    search = gb.SearchCV(estimator, {}, n_iter=None, cv=FOLDS, error_score="raise", **options)
    return pickle.loads(pickle.dumps(search.fit(X, y, base_margin=MARGINS, **fields))).cv_results_


def first_fold(estimator, y, fields):
    train, test = FOLDS[0]
    own = {name: values[train] for name, values in fields.items()}
    return clone(estimator).fit(X[train], y[train], base_margin=MARGINS[train], **own), test


def own_r2(estimator, X, y, sample_weight):
    return metrics.r2_score(y, estimator.predict(X), sample_weight=sample_weight)


@pytest.mark.parametrize("scoring", [None, "r2", own_r2])
def test_counts_are_scored_with_their_exposures(scoring):
    estimator = gb.XGBRegressor(n_estimators=3, objective="count:poisson")
    model, test = first_fold(estimator, COUNTS, fields := {"sample_weight": WEIGHTS})
    predictions = model.predict(X[test], base_margin=MARGINS[test])
    expected = metrics.r2_score(COUNTS[test], predictions, sample_weight=WEIGHTS[test])
    assert searched(estimator, COUNTS, fields, scoring=scoring)["split0_test_score"] == expected


def test_so_are_several_scores_of_a_classifier():
    estimator, y = gb.XGBClassifier(n_estimators=3), COUNTS > 0
    model, test = first_fold(estimator, y, {})
    chances = model.predict_proba(X[test], base_margin=MARGINS[test])[:, 1]
    results = searched(estimator, y, {}, scoring=["roc_auc", "accuracy"], refit=False)
    assert results["split0_test_roc_auc"] == metrics.roc_auc_score(y[test], chances)
    assert results["split0_test_accuracy"] == np.mean(y[test] == (chances > 0.5))


def test_so_is_a_ranker():
    estimator, y = gb.XGBRanker(n_estimators=3), (COUNTS > 0) * 1
    model, test = first_fold(estimator, y, fields := {"qid": QUERIES})
    ranks = model.predict(X[test], base_margin=MARGINS[test])
    expected = metrics.ndcg_score(y[test].reshape(-1, 10), ranks.reshape(-1, 10))
    assert searched(estimator, y, fields)["split0_test_score"] == pytest.approx([expected])
