import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit

import gpuboost as xgb

SHALLOW = {"max_depth": 2}


@pytest.mark.parametrize("stratified", [False, True])
def test_the_table_is_xgboosts(table, stratified):
    X, y = table
    params = SHALLOW | {"objective": "binary:logistic"}
    ours, theirs = (
        library.cv(
            params,
            library.DMatrix(X, y > 5),
            4,
            nfold=4,
            seed=3,
            stratified=stratified,
            metrics=["logloss", "auc"],
        )
        for library in (xgb, pytest.importorskip("xgboost"))
    )
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)


def test_each_fold_model_is_that_of_its_own_rows(table, device):
    X, y = table
    splits = list(TimeSeriesSplit(3).split(X))
    result = xgb.cv(
        SHALLOW | {"device": device}, xgb.DMatrix(X, y), 3, folds=splits, return_details=True
    )
    scores = []
    for (train, test), model in zip(splits, result.models, strict=True):
        alone = xgb.train(SHALLOW, xgb.DMatrix(X[train], y[train]), 3)
        assert model.predict(X[train]) == pytest.approx(alone.predict(X[train]), abs=1e-4)
        assert np.array_equal(result.predictions[test], model.predict(X[test]))
        scores.append(root_mean_squared_error(y[test], result.predictions[test]))
    assert np.isnan(result.predictions[:100]).all()
    last = result.history.iloc[-1]
    assert [last["test-rmse-mean"], last["test-rmse-std"]] == pytest.approx(
        [np.mean(scores), np.std(scores)]
    )


def test_early_stopping_ends_the_table_and_the_models_at_the_best_round(table):
    result = xgb.cv(
        {}, xgb.DMatrix(*table), 99, early_stopping_rounds=3, as_pandas=False, return_details=True
    )
    means = result.history["test-rmse-mean"]
    assert np.argmin(means) == len(means) - 1 == result.models[0].best_iteration < 30
    errors = [
        root_mean_squared_error(table[1][rows], result.predictions[rows])
        for rows in result.test_rows
    ]
    assert np.mean(errors) == pytest.approx(means[-1])


@pytest.mark.parametrize("options", [{}, {"stratified": True}, {"folds": GroupKFold(3)}])
def test_groups_stay_whole(table, options):
    groups = np.array([f"g{row % 17}" for row in range(400)])
    matrix = xgb.DMatrix(table[0], table[1] > 5)
    result = xgb.cv(SHALLOW, matrix, 1, groups=groups, return_details=True, **options)
    assert sorted(np.concatenate(result.test_rows)) == list(range(400))
    assert sum(len(set(groups[rows])) for rows in result.test_rows) == 17


def test_queries_stay_whole(table):
    qid = np.arange(400) % 20
    matrix = xgb.DMatrix(table[0], table[1] > 5, qid=qid)
    result = xgb.cv(SHALLOW | {"objective": "rank:ndcg"}, matrix, 3, return_details=True)
    assert sum(len(set(qid[rows])) for rows in result.test_rows) == 20
    assert result.history.iloc[-1, 2] > 0.8


def test_a_many_level_column_does_not_leak_held_out_labels():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"level": random.integers(0, 600, 3000).astype(str)})
    noise = random.random(3000) < 0.5
    params = SHALLOW | {"objective": "binary:logistic", "eval_metric": "auc"}
    result = xgb.cv(params, xgb.DMatrix(frame, noise), 5, return_details=True)
    assert abs(result.history["test-auc-mean"].iloc[-1] - 0.5) < 0.04
    assert abs(roc_auc_score(noise, result.predictions) - 0.5) < 0.04


def test_custom_functions_and_fold_boosters_in_callbacks(table):
    class Keep(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            self.errors = [
                root_mean_squared_error(fold.dtest.get_label(), fold.bst.predict(fold.dtest))
                for fold in model.cvfolds
            ]

    def squared(margins, matrix):
        return margins - matrix.get_label(), np.ones_like(margins)

    def own(predictions, matrix):
        return "own", root_mean_squared_error(matrix.get_label(), predictions)

    keep = Keep()
    history = xgb.cv(
        SHALLOW, xgb.DMatrix(*table), 3, obj=squared, custom_metric=own, callbacks=[keep]
    )
    for column in ("train-{}-mean", "test-{}-mean", "test-{}-std"):
        assert np.allclose(history[column.format("own")], history[column.format("rmse")])
    assert np.mean(keep.errors) == pytest.approx(history["test-rmse-mean"].iloc[-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nfold": 1}, "nfold must be at least 2"),
        ({"nfold": 500}, "more than the 300 rows"),
        ({"folds": 3}, "goes in nfold"),
        ({"folds": [([0, 300], [1])]}, "from 0 to 299"),
        ({"folds": [([0, 0, 2], [1])]}, "twice"),
        ({"folds": [([0, 1], [])]}, "no test rows"),
        ({"groups": [1, 2]}, "groups has shape"),
        ({"fpreproc": print}, "not implement fpreproc"),
    ],
)
def test_bad_folds_are_named(dtrain, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xgb.cv({}, dtrain, 1, **options)


def test_overlapping_test_rows_have_no_single_prediction(dtrain):
    result = xgb.cv(SHALLOW, dtrain, 1, folds=ShuffleSplit(3, test_size=0.5), return_details=True)
    with pytest.raises(ValueError, match="several folds"):
        _ = result.predictions
