"""A row and its copies stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost as gb


def repeated_noise():
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.arange(300).repeat(4))
    return rng.normal(size=(300, 10))[rows], rng.integers(0, 2, 300)[rows], rows


def test_copies_are_found_by_every_column_in_any_container():
    X, y, rows = repeated_noise()
    X[:, :8] = np.where(rows[:, None] % 2, np.nan, np.resize([0.0, -0.0], (1200, 1)))
    frame = pd.DataFrame(X[:, :8]).assign(id=rows.astype(str))
    for matrix in (gb.DMatrix(X, y), gb.DMatrix(frame, y), gb.QuantileDMatrix(frame, y)):
        assert matrix.row_groups().tolist() == pd.factorize(rows)[0].tolist()


def test_too_few_originals_of_a_class_give_fewer_folds():
    rows = np.append(np.arange(60), np.arange(54) % 3)
    X, y = np.random.default_rng(0).normal(size=(60, 3))[rows], rows < 3
    search = gb.SearchCV(gb.XGBClassifier(n_estimators=3), {}, n_iter=None, scoring="roc_auc")
    for labels in (y, pd.DataFrame({"y": y})):
        with pytest.warns(UserWarning, match="only 3 folds, not 5"):
            assert search.fit(X, labels).best_score_ < 0.9
    with pytest.warns(UserWarning, match="only 3 folds, not 5"):
        scores = gb.cv({}, gb.DMatrix(X, y), 3, nfold=5, stratified=True, metrics="auc")
    assert scores["test-auc-mean"].max() < 0.9


def test_fewer_originals_than_folds_are_left_out_one_at_a_time():
    doses = np.repeat([0.1, 0.25, 0.5, 1, 2.5, 5, 7.5, 10], 5)
    matrix = gb.DMatrix(doses[:, None], doses)
    with pytest.warns(UserWarning, match="only 8 folds, not 10"):
        scores = gb.cv({}, matrix, 2, nfold=10)
    folds = [(doses != dose, doses == dose) for dose in np.unique(doses)]
    assert np.allclose(scores, gb.cv({}, matrix, 2, folds=folds))


def test_separate_cases_that_coincide_are_not_copies():
    rng = np.random.default_rng(0)
    coarse, few = rng.integers(0, 15, (2000, 2)), rng.integers(0, 4, (2000, 1))
    assert gb.DMatrix(coarse, rng.random(2000) < 0.05).row_groups() is None
    assert gb.DMatrix(few, few[:, 0]).row_groups() is None


def test_a_row_that_fills_much_of_the_table_is_a_common_case():
    X, y, _ = repeated_noise()
    X[:600], y[:600] = 0, 0
    assert len(set(gb.DMatrix(X, y).row_groups()[:600])) == 600


def test_the_estimators_do_not_validate_on_copies_of_training_rows():
    X, y, _ = repeated_noise()
    model = gb.XGBClassifier(n_estimators=8, validation_fraction=0.4, eval_metric="auc").fit(X, y)
    assert model.evals_result()["validation_0"]["auc"][-1] < 0.65


@pytest.mark.parametrize("stratified", [False, True])
def test_cv_does_not_test_on_copies_of_training_rows(stratified):
    X, y, _ = repeated_noise()
    params = {"objective": "binary:logistic", "eval_metric": "auc"}
    history = gb.cv(params, gb.DMatrix(X, y), 5, stratified=stratified)
    assert history["test-auc-mean"].iloc[-1] < 0.65


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("originals", [20, 60, 99])
def test_the_copies_of_a_few_rows_stay_together(originals, container):
    rng = np.random.default_rng(0)
    X = np.pad(rng.integers(0, 200, (originals, 4)), [(0, 0), (0, 100)])
    y = np.arange(originals) % 5 == 0
    rows = rng.permutation(np.r_[:originals, rng.choice(np.flatnonzero(y), originals)])
    groups = gb.DMatrix(container(X[rows]), y[rows]).row_groups()
    assert groups.tolist() == pd.factorize(rows)[0].tolist()


@pytest.mark.parametrize("prefix", [None, "row"])
def test_a_row_number_does_not_hide_copies(prefix):
    X, y, rows = repeated_noise()
    numbers = pd.Series(np.arange(1200))
    frame = pd.DataFrame(X).assign(n=prefix + numbers.astype(str) if prefix else numbers)
    assert gb.DMatrix(frame, y).row_groups().tolist() == pd.factorize(rows)[0].tolist()


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_numbered_copies_do_not_pass_their_label_through_a_category(kind):
    X, y, rows = repeated_noise()
    frame = pd.DataFrame(X[:, :2]).assign(n=np.arange(1200), zip=(rows % 150).astype(str))
    matrix, history = kind(frame, y), {}
    gb.train({"max_depth": 1}, matrix, 5, [(matrix, "a")], evals_result=history, verbose_eval=False)
    assert history["a"]["rmse"][-1] > 0.46


def test_a_category_that_settles_the_row_and_its_label_is_learnt():
    _, y, rows = repeated_noise()
    frame = pd.DataFrame({"code": rows, "name": rows + 1000, "aisle": rows % 7}).astype(str)
    assert gb.XGBClassifier(n_estimators=3).fit(frame, y).score(frame, y) > 0.99
