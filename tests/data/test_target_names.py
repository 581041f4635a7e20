"""The columns of a label frame are matched by name, so their order changes nothing."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpuboost as gb
from tests.data.test_batches import Batches

X = np.random.default_rng(0).normal(size=(200, 3))
Y = pd.DataFrame({"a": X[:, 0], "b": 50 + 9 * X[:, 1], "c": -X[:, 2]})
MARGINS = pd.DataFrame(X[:, ::-1] + [1, 2, -3], columns=Y.columns)
OTHER = ["c", "a", "b"]


def squared(margins, matrix):
    return margins - matrix.get_label(), np.ones_like(margins)


def absolute(predictions, matrix):
    return "absolute", float(np.abs(predictions - matrix.get_label()).mean())


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("kind", [gb.XGBRegressor, gb.XGBClassifier])
def test_an_estimator_continues_watches_and_scores(kind, container):
    labels = Y if kind is gb.XGBRegressor else (Y - Y.mean() > 0).astype(int)
    start = pickle.loads(pickle.dumps(kind(n_estimators=2).fit(X, labels)))

    def results(y):
        watching = {"eval_set": [(X[:], y)], "verbose": False}
        fresh = kind(n_estimators=2).fit(X, labels, **watching)
        more = kind(n_estimators=2).fit(X, y, xgb_model=start, **watching)
        return fresh.evals_result(), more.evals_result(), more.predict(X).tolist(), more.score(X, y)

    assert results(container(labels[OTHER].to_dict("list"))) == results(labels.to_numpy())


@pytest.mark.parametrize("form", ["json", "ubj"])
@pytest.mark.parametrize("objective", [None, squared])
def test_a_booster_does_so_too(device, form, objective):
    params = {"device": device, "max_depth": 2}
    saved = gb.train(params, gb.DMatrix(X, Y), 1, obj=objective).save_raw(form)

    def results(y):
        matrix, history = gb.DMatrix(X, y), {}
        sets = [(matrix, "same"), (gb.QuantileDMatrix(X, y, ref=matrix).slice(range(99)), "other")]
        options = {"evals_result": history, "verbose_eval": False, "custom_metric": absolute}
        model = gb.train(params, matrix, 1, sets, objective, xgb_model=saved, **options)
        before = model.eval(matrix)
        model.update(matrix, 2, objective)
        assert np.array_equal(matrix.get_label(), y)
        return history, before, model.eval_set(sets, feval=absolute), model.predict(X).tolist()

    assert results(Y[OTHER]) == results(Y.to_numpy())


@pytest.mark.parametrize("kind", [gb.XGBRegressor, gb.XGBClassifier])
def test_an_estimator_matches_margins_that_have_the_labels_names(kind):
    labels = Y if kind is gb.XGBRegressor else (Y - Y.mean() > 0).astype(int)

    def results(margins):
        watching = {"eval_set": [(X[:], labels[OTHER])], "base_margin_eval_set": [margins]}
        model = kind(n_estimators=2).fit(X, labels, base_margin=margins, verbose=False, **watching)
        return model.evals_result(), model.predict(X, True, base_margin=margins).tolist()

    expected = results(MARGINS.to_numpy())
    assert results(MARGINS[OTHER]) == expected
    assert results(MARGINS.set_axis(["b", "c", "new"], axis=1)) == expected


def test_a_booster_matches_them_too_and_lists_the_same_splits(device):
    def results(y, margins):
        first = gb.train({"device": device}, gb.DMatrix(X, Y, base_margin=margins), 1)
        matrix = gb.DMatrix(X, y, base_margin=margins)
        model = gb.train({"device": device}, matrix, 1, xgb_model=first)
        gains = gb.split_candidates(model, matrix)["Gain"].tolist()
        model.update(matrix, 2)
        scores = model.eval(matrix), model.copy().eval(matrix)
        return gains, scores, model.predict(matrix).tolist(), model.copy().predict(matrix).tolist()

    assert results(Y[OTHER], MARGINS[OTHER]) == results(Y.to_numpy(), MARGINS.to_numpy())


def test_batches_are_matched_and_a_saved_matrix_keeps_the_names(tmp_path):
    parts = [{"data": X[:90], "label": Y[OTHER][:90]}, {"data": X[90:], "label": Y[90:]}]
    gb.DMatrix(Batches(lambda _: parts)).save_binary(tmp_path / "saved")
    loaded, model = gb.DMatrix(tmp_path / "saved"), gb.train({}, gb.DMatrix(X, Y), 2)
    assert np.array_equal(loaded.get_label(), Y[OTHER])
    assert model.eval(loaded) == model.eval(gb.DMatrix(X, Y.to_numpy()))


def test_other_names_go_by_position_unless_a_known_one_has_moved():
    model = gb.XGBRegressor(n_estimators=2).fit(X, Y)
    for names in (range(3), ["a", "b", "new"]):
        assert model.score(X, Y.set_axis(names, axis=1)) == model.score(X, Y.to_numpy())
    with pytest.raises(ValueError, match=r"\['b', 'c', 'new'\], but training had"):
        model.score(X, Y.set_axis(["b", "c", "new"], axis=1))
