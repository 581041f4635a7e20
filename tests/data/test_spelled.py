"""Dates and decimals that come as text give the model of the dates and numbers themselves."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpuboost as gb

pytestmark = pytest.mark.filterwarnings("error", "ignore:No tree could split")

DAYS = pd.date_range("2025-12-20 15:30", periods=60, freq="3D")
AMOUNTS = np.arange(60) * 37.25 + 0.5
Y = np.arange(60.0)


def column(values):
    return pd.DataFrame({"c": values})


def fit(frame, kind=gb.DMatrix, **fields):
    model = gb.train({"device": "cpu"}, kind(frame, Y, **fields), 2)
    return gb.Booster(model_file=model.save_raw())


class Halves(gb.DataIter):
    def __init__(self, frame):
        super().__init__()
        self.frame = frame

    def reset(self):
        self.parts = [slice(5, None), slice(5)]

    def next(self, input_data):
        if not self.parts:
            return False
        rows = self.parts.pop()
        input_data(data=self.frame[rows], label=Y[rows])
        return True


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%b %d, %Y", "%d %B %Y %I:%M %p"]
)
def test_dates_are_read_in_the_order_of_training_even_one_at_a_time(form):
    days = DAYS if ":" in form else DAYS.normalize()
    texts, expected = column(days.strftime(form)), fit(column(days)).predict(column(days))
    model = fit(texts)
    assert np.array_equal(model.predict(texts), expected)
    assert np.array_equal(model.predict(column(days)), expected)
    assert days[15].strftime("%d %m") == "03 02"
    assert model.predict({"c": texts.c[15]}) == expected[15]


def test_every_kind_of_matrix_remembers_the_order(tmp_path):
    texts = column(DAYS.strftime("%d/%m/%Y"))
    gb.DMatrix(Halves(texts)).save_binary(tmp_path / "saved")
    for matrix in (
        gb.QuantileDMatrix(texts, Y),
        gb.QuantileDMatrix(Halves(texts)),
        gb.DMatrix(texts, Y, feature_types=["date"]),
        gb.DMatrix(tmp_path / "saved"),
    ):
        model = gb.train({"device": "cpu"}, matrix, 2)
        assert model.predict(column(["03/02/2026"])) == model.predict(column(["2026-02-03"]))


def test_a_date_that_cannot_be_read_as_in_training_is_refused():
    with pytest.raises(ValueError, match="'03/31/2026', where dates"):
        fit(column(DAYS.strftime("%d/%m/%Y"))).predict(column(["01/01/2026", "03/31/2026"]))
    with pytest.raises(ValueError, match="day and month could be either way round"):
        fit(column(DAYS)).predict(column(["03/02/2026"]))


@pytest.mark.parametrize("form", ["{}", "${:,.2f}", "comma"])
def test_decimals_are_numbers_and_blanks_among_them_are_missing(form):
    texts = [f"{x}".replace(".", ",") if form == "comma" else form.format(x) for x in AMOUNTS]
    numbers = column([np.nan, np.nan, *AMOUNTS[2:]])
    model, expected = fit(given := column([" ", "n/a", *texts[2:]])), fit(numbers).predict(numbers)
    assert np.array_equal(model.predict(given), expected)
    assert np.array_equal(model.predict(numbers), expected)
    assert model.predict({"c": texts[40]}) == expected[40]
    with pytest.raises(ValueError, match="'soon', where numbers"):
        model.predict({"c": "soon"})


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (pd.date_range("2020", periods=60, freq="MS").strftime("%d/%m/%Y"), "either way round"),
        (DAYS.strftime("%d/%m/%y"), "like dates.*/26"),
        ([f"{x:,}" for x in range(1001, 1061)], "either way round"),
        ([*map(str, AMOUNTS[1:]), "<0.5"], "like numbers.*'<0.5'"),
        ([f"{n // 15}.{n % 15}" for n in range(60)], "holds '0.1' and '0.10'"),
    ],
)
def test_text_that_has_no_one_reading_stays_categories_with_a_warning(texts, reason):
    with pytest.warns(UserWarning, match=reason):
        assert gb.train({}, gb.DMatrix(column(texts), Y), 0).feature_types == ["c"]


@pytest.mark.parametrize(
    "form", ["{}", "{}.0", "{:03}.45", "1.{}.0", "10.0.{}.1", "A{}.5", "2019-{}", "{}11-02"]
)
def test_ids_and_codes_stay_categories(form):
    assert fit(column([form.format(n) for n in range(20, 80)])).feature_types == ["c"]


def test_marked_text_stays_categories():
    assert fit(column(AMOUNTS.astype(str)), feature_types=["c"]).feature_types == ["c"]


def categorical(texts, library):
    if library == "pandas":
        return column(pd.Categorical(texts))
    if library == "arrow":
        return pa.table({"c": pa.array(list(texts)).dictionary_encode()})
    polars = pytest.importorskip("polars")
    return polars.DataFrame({"c": polars.Series(list(texts), dtype=polars.Categorical)})


@pytest.mark.parametrize("library", ["pandas", "arrow", "polars"])
def test_a_categorical_dtype_keeps_decimal_codes_but_not_dates(library, tmp_path):
    codes = categorical(AMOUNTS.astype(str), library)
    gb.DMatrix(codes, Y).save_binary(tmp_path / "saved")
    for matrix in (
        gb.DMatrix(codes, Y),
        gb.QuantileDMatrix(Halves(codes)),
        gb.DMatrix(tmp_path / "saved"),
    ):
        model = gb.train({"device": "cpu"}, matrix, 2)
        assert model.feature_types == ["c"]
        assert model.predict({"c": "V45.1"}) == model.predict({"c": None})
    assert fit(categorical(DAYS.strftime("%Y-%m-%d"), library)).feature_types == ["date"]


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_marked_codes_draw_no_warning(kind):
    codes = column([*map(str, AMOUNTS[1:]), "V45.1"])
    assert fit(codes, kind, feature_types=["c"]).feature_types == ["c"]
    with pytest.warns(UserWarning, match="'V45.1'"):
        fit(codes, kind)


def test_a_small_binned_matrix_keeps_its_text_for_a_model_of_categories():
    texts = column(AMOUNTS.astype(str))
    model = fit(texts, feature_types=["c"])
    assert np.array_equal(model.predict(gb.QuantileDMatrix(texts)), model.predict(texts))


@pytest.mark.parametrize("mark", [".", ","])
def test_three_decimals_before_an_exponent_are_no_thousands(mark):
    texts = [f"{amount:.3E}" for amount in AMOUNTS]
    numbers = column([float(text) for text in texts])
    model = fit(column([text.replace(".", mark) for text in texts]))
    assert np.array_equal(model.predict(numbers), fit(numbers).predict(numbers))
