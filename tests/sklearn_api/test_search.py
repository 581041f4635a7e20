"""`SearchCV` against scikit-learn's own searches, around the same estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform, randint
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RandomizedSearchCV,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, SearchCV
from gpuboost.boosting.trainer import Trainer
from gpuboost.sklearn import search

ROWS = 120
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(size=ROWS).round(1), "b": RANDOM.integers(0, 5, ROWS)})
NUMBERS = X.copy()
X["town"] = RANDOM.choice(["Ely", "Hull", "Leeds", "Ripon", "York", None], ROWS)
X["street"] = [f"s{code}" for code in RANDOM.integers(0, 50, ROWS)]  # some are only in test rows
Y = (X.a + X.b / 2 - 1 + (X.town == "Hull") + RANDOM.normal(size=ROWS)).to_numpy()
LABELS = {2: (Y > 0) * 1, 3: np.array(["low", "middle", "high"])[np.digitize(Y, [-0.5, 1])]}
WEIGHTS = RANDOM.integers(0, 4, ROWS) / 2
SPACE = {"max_depth": randint(1, 4), "eta": loguniform(0.1, 1), "n_estimators": [1, 2, 4]}
SMALL = {"n_estimators": 2, "max_depth": 2, "device": "cpu"}


@pytest.fixture
def lone_fits(monkeypatch):
    """The candidates that were fitted outside a batch."""
    seen, fit = [], search._fit_and_score

    def recorded(*arguments, **options):
        seen.append(options["parameters"])
        return fit(*arguments, **options)

    monkeypatch.setattr(search, "_fit_and_score", recorded)
    return seen


def compared(estimator, space, table, y, fit_params=(), **options):
    """Our fitted search, once it is known to equal scikit-learn's."""
    options = {"n_iter": 3, "cv": 2, "random_state": 1, **options}
    ours = SearchCV(estimator, space, **options).fit(table, y, **dict(fit_params))
    kind = RandomizedSearchCV
    if options["n_iter"] is None:
        kind, _, _ = GridSearchCV, options.pop("n_iter"), options.pop("random_state")
    theirs = kind(estimator, space, **options).fit(table, y, **dict(fit_params))
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, values in theirs.cv_results_.items():
        if "test" in key or "train" in key:
            np.testing.assert_allclose(ours.cv_results_[key], values, 1e-12, 1e-14, err_msg=key)
    fitted = [{name for name in vars(each) if name.endswith("_")} for each in (ours, theirs)]
    assert fitted[0] == fitted[1]
    if theirs.refit:
        assert ours.best_params_ == theirs.best_params_
        np.testing.assert_array_equal(ours.predict(table), theirs.predict(table))
    return ours


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("classes", "scoring"),
    [
        (0, ["r2", "neg_mean_squared_error", "neg_root_mean_squared_error"]),
        (0, ["neg_mean_absolute_error", "neg_mean_absolute_percentage_error"]),
        (2, ["accuracy", "neg_log_loss", "roc_auc", "average_precision"]),
        (3, ["neg_log_loss", "accuracy"]),
    ],
)
def test_scores_with_a_kernel_need_no_model(classes, scoring, weights, lone_fits, monkeypatch):
    estimator = (GPUBoostClassifier if classes else GPUBoostRegressor)(device="cpu")
    options = {"scoring": scoring, "refit": False, "return_train_score": weights is None}
    y, fit_params = LABELS.get(classes, Y), {"sample_weight": weights}
    ours = compared(estimator, SPACE, X, y, fit_params, **options)
    monkeypatch.delattr(Trainer, "model")
    ours.fit(X, y, **fit_params)
    assert not lone_fits


def test_the_gpu_gives_the_scores_of_the_cpu(cuda_backend, lone_fits):
    def scores(device):
        found = SearchCV(GPUBoostClassifier(device=device), SPACE, n_iter=3, cv=2, random_state=0)
        found.set_params(scoring="neg_log_loss", refit=False).fit(X, LABELS[2])
        return found.cv_results_["mean_test_score"].tolist()

    assert scores("cuda") == scores("cpu")
    assert not lone_fits


def own_scorer(estimator, table, y):
    return {"leaves": estimator.apply(table).max(), "fit": estimator.score(table, y)}


CASES = {
    "default score": ({}, SPACE, {}, {}),
    "grid": ({}, [{"max_depth": [1, 2], "max_bin": [4, 64]}, {"gamma": [1]}], {}, {"n_iter": None}),
    "class weights": ({}, {"class_weight": [None, "balanced", {0: 3, 1: 1}]}, {}, {}),
    "scorer": (
        {},
        SPACE,
        {"sample_weight": WEIGHTS},
        {"scoring": make_scorer(fbeta_score, beta=2)},
    ),
    "function": ({}, SPACE, {}, {"scoring": own_scorer, "refit": "fit"}),
    "named scores": ({}, SPACE, {}, {"scoring": {"f": "f1", "a": "roc_auc"}, "refit": "a"}),
    "refit rule": ({}, SPACE, {}, {"refit": lambda results: 2}),
    "groups": ({}, SPACE, {"groups": np.arange(ROWS) // 7}, {"cv": GroupKFold(2)}),
    "forward": ({}, SPACE, {}, {"cv": TimeSeriesSplit(2)}),
    "repeated rows": ({}, SPACE, {}, {"cv": [(np.arange(90) // 2, np.arange(60, ROWS))]}),
    "early stop": ({"early_stopping_rounds": 1, "subsample": 0.8}, SPACE, {}, {}),
    "watched set": (
        {"early_stopping_rounds": 1},
        SPACE,
        {"eval_set": [(X[:30], 1 - LABELS[2][:30])], "verbose": False},
        {"scoring": "neg_log_loss"},
    ),
    "random state": ({"random_state": np.random.RandomState(3), "subsample": 0.5}, SPACE, {}, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_batched_search_equals_scikit_learns(case, lone_fits):
    settings, space, fit_params, options = CASES[case]
    compared(GPUBoostClassifier(**SMALL, **settings), space, X, LABELS[2], fit_params, **options)
    assert not lone_fits


def test_several_targets_and_quantiles(lone_fits):
    compared(GPUBoostRegressor(**SMALL), SPACE, NUMBERS, np.stack([Y, Y * Y], axis=1))
    quantiles = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}
    compared(GPUBoostRegressor(**SMALL, **quantiles), SPACE, NUMBERS, Y, n_iter=2)
    assert not lone_fits


def test_a_class_that_a_split_lacks(lone_fits):
    y = LABELS[3].copy()
    y[0] = "odd"
    halves = np.arange(ROWS).reshape(2, -1)
    compared(GPUBoostClassifier(**SMALL), SPACE, NUMBERS, y, cv=[halves, halves[::-1]], n_iter=2)
    assert not lone_fits


def test_what_cannot_be_batched_is_fitted_alone(lone_fits):
    pipeline = make_pipeline(StandardScaler(), GPUBoostRegressor(**SMALL))
    compared(pipeline, {"gpuboostregressor__max_depth": [1, 2]}, NUMBERS, Y, n_iter=None)
    objectives = ["reg:squarederror", lambda y, margins: (margins - y, np.ones(len(y)))]
    compared(GPUBoostRegressor(**SMALL), {"objective": objectives}, NUMBERS, Y, n_iter=None)
    assert lone_fits == [{"objective": objectives[1]}] * 2


@pytest.mark.parametrize("bad", [{"subsample": [7]}, {"eval_metric": ["rsme"]}, {"eta": [1e30]}])
def test_a_failed_candidate_gets_the_error_score(bad):
    estimator, space = GPUBoostRegressor(**SMALL | {"n_estimators": 3}), [bad, {"gamma": [0]}]
    with pytest.warns(FitFailedWarning, match="2 fits failed out of a total of 4"):
        ours = compared(estimator, space, NUMBERS, Y, n_iter=None, error_score=-9)
    assert ours.cv_results_["mean_test_score"][0] == -9


def test_with_raise_a_bad_candidate_is_named_before_anything_trains(monkeypatch):
    monkeypatch.delattr(Trainer, "advance")
    found = SearchCV(GPUBoostRegressor(), {"subsample": [1, 7]}, n_iter=None, error_score="raise")
    with pytest.raises(ValueError, match=r"Candidate 1, {'subsample': 7}: subsample"):
        found.fit(X, Y)


def test_test_rows_leave_no_trace_in_a_model():
    def models(table, y):
        saved = []

        def scorer(estimator, *_):
            saved.append(estimator.get_booster().save_raw())
            return 0.0

        options = {"cv": [(np.arange(80), np.arange(80, ROWS))], "scoring": scorer, "refit": False}
        estimator = GPUBoostRegressor(**SMALL, max_bin=8)
        SearchCV(estimator, {"max_depth": [2, 3]}, n_iter=None, **options).fit(table, y)
        return saved

    other, is_test = X.copy(), np.arange(ROWS) >= 80
    other.loc[is_test, ["a", "street"]] = 9.5, "new"
    lone = GPUBoostRegressor(**SMALL, max_bin=8).fit(X[:80], Y[:80]).get_booster().save_raw()
    assert models(X, Y) == models(other, np.where(is_test, -Y, Y))
    assert models(X, Y)[0] == lone


def test_it_clones_pickles_and_nests():
    found = SearchCV(GPUBoostClassifier(**SMALL), {"max_depth": [1, 2]}, n_iter=None, cv=2)
    assert clone(found).get_params()["n_iter"] is None
    assert cross_val_score(found, X, LABELS[2], cv=2).min() > 0.5
    found.fit(X, LABELS[3])
    copy = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(copy.predict_proba(X), found.predict_proba(X))
    assert copy.classes_.tolist() == ["high", "low", "middle"]
    assert found.estimator.get_params()["max_depth"] == 2


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_copies_of_a_row_do_not_make_noise_look_predictable(in_pipeline):
    random = np.random.default_rng(0)
    rows = random.integers(0, 300, 1200)
    noise, labels = random.normal(size=(300, 4))[rows], random.choice(["no", "yes"], 300)[rows]
    model = GPUBoostClassifier(n_estimators=10, device="cpu")
    model = make_pipeline(StandardScaler(), model) if in_pipeline else model
    found = SearchCV(model, {}, n_iter=None, cv=3, scoring="roc_auc").fit(noise, labels)
    assert found.best_score_ < 0.6
    assert found.cv == found.n_splits_ == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", ["qid", "group", "column"])
def test_a_rankers_folds_hold_whole_queries(source):
    random, sizes = np.random.default_rng(0), np.arange(10, 22)
    queries, weights = np.arange(12).repeat(sizes), np.arange(1.0, 13)
    queries = queries if source == "group" else random.permutation(queries)
    queries = pd.factorize(queries)[0]
    table = pd.DataFrame(random.normal(size=(len(queries), 2)), columns=["a", "b"])
    y = (table.a + random.normal(size=len(table)) > 0.5).to_numpy(int)
    given = {"qid": {"qid": queries.astype(str)}, "group": {"group": sizes}, "column": {}}[source]
    found = SearchCV(GPUBoostRanker(n_estimators=2), {"max_depth": [2]}, n_iter=None, cv=3)
    X = table.assign(qid=queries) if source == "column" else table
    found.fit(X, y, sample_weight=weights, **given)
    for fold in range(3):
        train, test = queries // 4 != fold, queries // 4 == fold
        model = GPUBoostRanker(n_estimators=2, max_depth=2)
        model.fit(table[train], y[train], qid=queries[train], sample_weight=weights[queries[train]])
        expected = model.score(table[test], y[test], weights[queries[test]], qid=queries[test])
        assert found.cv_results_[f"split{fold}_test_score"] == [expected]
