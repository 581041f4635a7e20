"""Predictions for a QuantileDMatrix are those for its table, or are refused."""

import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost as gb
from tests.data.test_batches import Batches

random = np.random.default_rng(0)
X = pd.DataFrame({"town": random.choice(["a", "b"], 1200), "x": random.normal(size=1200)})
X["count"] = random.integers(0, 40, 1200)
Y = 10.0 * (X.x > 0.3) + X["count"] % 3 + (X.town == "a")
OLD, NEW = slice(600), slice(600, None)


def trained(columns=X.columns):
    matrix = gb.QuantileDMatrix(X[OLD][columns], Y[OLD])
    return gb.train({"device": "cpu"}, matrix, 3), matrix


def test_a_small_matrix_with_bins_of_its_own_predicts_as_its_table():
    (model, _), rows = trained(), X[NEW].copy()
    matrix, expected = gb.QuantileDMatrix(rows, Y[NEW]), model.predict(rows)
    rows.loc[:, "x"] = 0.0
    assert np.array_equal(model.predict(matrix), expected)
    assert np.array_equal(model.predict(matrix.slice(range(300))), expected[:300])
    assert model.eval(matrix) == model.eval(gb.DMatrix(X[NEW], Y[NEW]))


def test_a_large_one_is_refused_only_if_the_model_splits_inside_its_bins(monkeypatch):
    monkeypatch.setattr("gpuboost.data.quantile_matrix.MAX_KEPT_CELLS", 0)
    model, training = trained()
    for ask in (model.predict, model.eval):
        with pytest.raises(ValueError, match=r"only bins of 'x'.*ref="):
            ask(gb.QuantileDMatrix(X[NEW][["count", "x", "town"]], Y[NEW]))
    shared = gb.QuantileDMatrix(X[NEW], ref=training)
    assert np.array_equal(model.predict(shared), model.predict(X[NEW]))
    model, few_valued = trained(["count"])[0], X[NEW][["count"]][:30]
    assert np.array_equal(model.predict(gb.QuantileDMatrix(few_valued)), model.predict(few_valued))


@pytest.mark.parametrize("settings", [{}, {"process_type": "update", "updater": "refresh"}])
def test_a_fit_continues_on_a_large_one_only_if_it_has_the_models_bins(monkeypatch, settings):
    monkeypatch.setattr("gpuboost.data.quantile_matrix.MAX_KEPT_CELLS", 0)
    start, training = trained()
    with pytest.raises(ValueError, match="only bins of 'x'"):
        gb.train(settings, gb.QuantileDMatrix(X[NEW], Y[NEW]), 3, xgb_model=start)
    shared = gb.QuantileDMatrix(X[NEW], Y[NEW], ref=training)
    continued = gb.train(settings, shared, 3, xgb_model=start)
    assert np.array_equal(continued.predict(shared), continued.predict(X[NEW]))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_fit_that_continues_on_a_small_one_starts_from_exact_margins(is_streamed):
    start = trained()[0]
    batches = [{"data": X[at : at + 300], "label": Y[at : at + 300]} for at in (600, 900)]
    given = [Batches(lambda _: batches)] if is_streamed else [X[NEW], Y[NEW]]
    matrices = (kind(*given) for kind in (gb.DMatrix, gb.QuantileDMatrix))
    exact, binned = (gb.train({}, each, 1, xgb_model=start).predict(X) for each in matrices)
    assert np.array_equal(binned, exact)


def test_few_cuts_of_another_table_do_not_show_that_bins_are_exact(monkeypatch):
    monkeypatch.setattr("gpuboost.data.quantile_matrix.MAX_KEPT_CELLS", 0)
    matrix = gb.QuantileDMatrix(X[["count"]], ref=gb.QuantileDMatrix(X[["count"]][:3]))
    with pytest.raises(ValueError, match="only bins of 'count'"):
        trained(["count"])[0].predict(matrix)


def test_absent_entries_binned_as_zeros_are_not_given_to_xgboosts_model(monkeypatch):
    xgboost = pytest.importorskip("xgboost")
    flags = scipy.sparse.csr_matrix((X[["count"]].to_numpy() > 9) * 1.0)
    labels = flags.toarray()
    theirs = xgboost.train({}, xgboost.DMatrix(flags, labels), 2)
    model = gb.Booster(model_file=theirs.save_raw("json"))
    matrices = (kind(flags, labels) for kind in (gb.DMatrix, gb.QuantileDMatrix))
    exact, binned = (gb.train({}, each, 1, xgb_model=model).predict(flags) for each in matrices)
    assert np.array_equal(binned, exact)
    expected = pytest.approx(theirs.inplace_predict(flags), abs=1e-6)
    assert model.predict(gb.QuantileDMatrix(flags)) == expected
    monkeypatch.setattr("gpuboost.data.quantile_matrix.MAX_KEPT_CELLS", 0)
    assert model.predict(gb.QuantileDMatrix(flags, missing=0)) == expected
    assert model.predict(gb.QuantileDMatrix(flags)) == expected
    matrix = gb.QuantileDMatrix(flags.copy())
    with pytest.raises(ValueError, match="missing=0"):
        model.predict(matrix)


@pytest.mark.parametrize("kept_cells", [0, 10**6])
@pytest.mark.parametrize("form", ["array", "frame", "sparse", "device"])
def test_a_table_that_the_user_still_holds_gives_exact_results(
    monkeypatch, to_device, form, kept_cells
):
    monkeypatch.setattr("gpuboost.data.quantile_matrix.MAX_KEPT_CELLS", kept_cells)
    numbers = X[["x", "count"]].to_numpy()
    made = {
        "array": lambda rows: numbers[rows],
        "frame": lambda rows: X[rows],
        "sparse": lambda rows: scipy.sparse.csr_matrix(np.pad(numbers[rows], [(0, 0), (0, 30)])),
        "device": lambda rows: to_device(numbers[rows]),
    }[form]
    start, table = gb.train({"max_depth": 3}, gb.DMatrix(made(OLD), Y[OLD]), 2), made(NEW)
    exact, binned = gb.DMatrix(table, Y[NEW]), gb.QuantileDMatrix(table, Y[NEW])
    assert np.array_equal(start.predict(binned), start.predict(exact))
    assert start.eval(binned) == start.eval(exact)
    first, second = (gb.train({}, each, 1, xgb_model=start) for each in (exact, binned))
    assert np.array_equal(first.predict(exact), second.predict(exact))


def test_a_large_table_is_not_kept_alive_nor_trusted_once_changed(monkeypatch):
    monkeypatch.setattr("gpuboost.data.quantile_matrix.MAX_KEPT_CELLS", 0)
    model, table = trained(["x"])[0], X[NEW][["x"]].to_numpy().copy()
    matrix, alive = gb.QuantileDMatrix(table), weakref.ref(table)
    table[17] += 1
    with pytest.raises(ValueError, match="only bins"):
        model.predict(matrix)
    del table
    assert alive() is None


def test_a_model_of_decimal_codes_continues_on_a_small_one_that_read_them_as_numbers():
    codes = pd.DataFrame({"code": [f"{count + 100}.5" for count in X["count"]]})
    start = gb.train({}, gb.DMatrix(codes.astype("category"), Y), 2)
    matrices = (kind(codes, Y) for kind in (gb.DMatrix, gb.QuantileDMatrix))
    exact, binned = (gb.train({}, each, 1, xgb_model=start).predict(codes) for each in matrices)
    assert np.array_equal(binned, exact)
