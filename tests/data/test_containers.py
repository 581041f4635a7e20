import datetime
import decimal
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.data.features import open_table
from gpuboost.data.input import limits
from gpuboost.model.file import model_bytes
from gpuboost.model.provenance import Provenance

ROWS = 300


def fit(data, labels, kind=gb.DMatrix, **fields):
    return gb.train({"max_depth": 4, "device": "cpu"}, kind(data, labels, **fields), 5)


def content(booster):
    """The file, less its note for exports on how the table came."""
    return model_bytes(replace(booster.model, provenance=Provenance()))


def read(data):
    matrix = gb.DMatrix(data)
    return open_table(matrix, matrix.schema).to_numpy()


@pytest.fixture(scope="module")
def numbers():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 90, (ROWS, 4)) * (rng.random((ROWS, 4)) < 0.6)
    return values.astype(np.float64), values @ [1.0, -2, 3, 1]


@pytest.fixture(scope="module")
def raw():
    """A frame with every type of column, each with missing values, and labels that use them all."""
    rng = np.random.default_rng(0)
    draws = rng.integers(0, 6, (8, ROWS))
    frame = pd.DataFrame(
        {
            "x": draws[0] / 3,
            "count": pd.array(draws[1], "Int64"),
            "flag": pd.array(draws[2] > 2, "boolean"),
            'a, "b" [c]\n<東京>': np.array(["é", "b", "", "NA", "Z", "a"])[draws[3]],
            "shop": [f"s{code}" for code in draws[4] * 12 + rng.integers(0, 12, ROWS)],
            "day": pd.Timestamp("2024-02-27") + pd.to_timedelta(draws[5], "D"),
            "at": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(draws[6], "ms"),
            "wait": pd.to_timedelta(draws[7] * 1500, "ms"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.05), draws.sum(axis=0) * 1.0


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def with_duplicates(values):
    halves = sparse.csr_array(values / 2)
    parts = halves.data.repeat(2), halves.indices.repeat(2), halves.indptr * 2
    return sparse.csr_array(parts, values.shape)


class ArrayLike:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda v, t=t: v.astype(t) for t in ("f2", ">f4", ">f8", "g", "i1", ">i4", "u8", "O")),
        np.asfortranarray,
        lambda v: v[::-1, ::-1].copy()[::-1, ::-1],
        lambda v: v.repeat(2, axis=1)[:, ::2],
        lambda v: v.tolist(),
        *(read_only, unaligned, ArrayLike, np.ma.array, with_duplicates),
        *(getattr(sparse, f"{form}_array") for form in ("csr", "csc", "coo", "lil", "dok", "bsr")),
        lambda v: sparse.csr_matrix(v.astype(np.int16)),
    ],
)
def test_every_array_gives_the_same_model(numbers, convert):
    values, labels = numbers
    expected = fit(values, labels)
    for kind in (gb.DMatrix, gb.QuantileDMatrix):
        assert content(fit(convert(values), labels, kind)) == content(expected)
    assert np.array_equal(expected.inplace_predict(convert(values)), expected.predict(values))


def to_polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


def categorical(frame):
    """With the categories in another order, and one that is not in use."""
    categories = ["unused", *frame["shop"].dropna().unique()]
    return frame.assign(shop=pd.Categorical(frame["shop"], categories))


def in_pieces(frame):
    parts = [categorical(frame.iloc[:100]), categorical(frame.iloc[100:])]
    return pa.concat_tables([pa.Table.from_pandas(part, preserve_index=False) for part in parts])


@pytest.mark.parametrize(
    "convert",
    [
        categorical,
        lambda f: f.astype(object),
        lambda f: f.convert_dtypes(),
        lambda f: pa.Table.from_pandas(f).to_pandas(types_mapper=pd.ArrowDtype),
        lambda f: in_pieces(f).to_pandas(types_mapper=pd.ArrowDtype),
        lambda f: f.astype({"day": "M8[s]", "wait": "m8[ns]", "count": "f4", "shop": "string"}),
        lambda f: f.assign(day=f["day"].dt.date, at=f["at"].dt.tz_convert("America/Lima")),
        lambda f: f.assign(day=f["day"].dt.to_period("D"), x=pd.arrays.SparseArray(f["x"])),
        lambda f: f.astype(dict.fromkeys(["day", "at", "wait"], "category")),
        lambda f: pa.Table.from_pandas(f.astype({"day": "category"})),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda f: pa.Table.from_pandas(f.assign(day=f["day"].dt.date)),
        in_pieces,
        to_polars,
        lambda f: to_polars(categorical(f)).lazy(),
        lambda f: to_polars(f).to_arrow(
            compat_level=pytest.importorskip("polars").CompatLevel.newest()
        ),
    ],
)
def test_every_frame_gives_the_same_model(raw, convert):
    frame, labels = raw
    expected = fit(frame, labels)
    assert len(expected.get_score()) == frame.shape[1]
    for kind in (gb.DMatrix, gb.QuantileDMatrix):
        assert content(fit(convert(frame), labels, kind)) == content(expected)
    assert np.array_equal(expected.inplace_predict(convert(frame)), expected.predict(frame))


@pytest.mark.parametrize("convert", [lambda f: f, pa.Table.from_pandas, to_polars])
def test_single_rows_and_no_rows_are_predicted_as_in_a_batch(raw, convert):
    frame, labels = raw
    model, table = fit(frame, labels), convert(frame)
    singly = [model.inplace_predict(table[row : row + 1])[0] for row in range(40)]
    assert singly == model.predict(frame)[:40].tolist()
    assert model.inplace_predict(table[:0]).shape == (0,)


def test_dates_durations_and_decimals_are_read_as_numbers():
    table = pa.table(
        {
            "date": [datetime.date(1970, 1, 3), None],
            "time": [datetime.time(1, 0, 0, 500_000), None],
            "span": [datetime.timedelta(minutes=-2), None],
            "price": [decimal.Decimal("1.25"), None],
            "id": [2**53 - 1, None],
            "huge": [2**60 + 1, None],
            "nothing": [None, None],
        }
    )
    expected = [[172_800, 3600.5, -120, 1.25, 2**53 - 1, 2**60, np.nan], [np.nan] * 7]
    assert np.array_equal(read(table), expected, equal_nan=True)


def test_missing_stands_for_nan_in_every_container(numbers):
    values, labels = numbers
    expected = fit(np.where(values == 0, np.nan, values), labels).get_dump()
    marked = np.where(values == 0, -999.9, values).astype(np.float32)
    assert fit(marked, labels, missing=-999.9).get_dump() == expected
    assert fit(values.astype(int), labels, missing=0).get_dump() == expected
    assert fit(sparse.csr_array(values), labels, missing=0).get_dump() == expected
    assert fit(np.ma.masked_equal(values, 0), labels).get_dump() == expected


def test_a_sparse_matrix_is_never_whole_as_floats():
    matrix = sparse.random_array((40_000, 1000), density=0.001, rng=0, format="csr")
    tracemalloc.start()
    gb.QuantileDMatrix(matrix, np.zeros(40_000), device="cpu", nthread=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 1000 * 8 / 2


def test_columns_are_matched_by_name(raw):
    frame, labels = raw
    model = fit(frame, labels)
    reversed_frame = frame[frame.columns[::-1]]
    for data in (reversed_frame, gb.QuantileDMatrix(reversed_frame), frame.to_numpy(object)):
        assert np.array_equal(model.predict(data), model.predict(frame))


def test_new_and_absent_categories_are_missing(raw):
    frame, labels = raw
    model = fit(frame, labels)
    expected = model.predict(frame.assign(shop=None))
    assert np.array_equal(model.predict(frame.assign(shop="new")), expected)
    assert np.array_equal(model.predict(frame.assign(shop=np.nan)), expected)
    assert not np.array_equal(model.predict(frame), expected)


@pytest.mark.parametrize(("trained", "asked"), [("f4", "f8"), ("f8", "f4")])
def test_fractional_categories_match_in_either_precision(trained, asked):
    sizes = np.array([0.1, 0.7, 2.5, 1.3] * 20)
    model = fit(sizes.astype(trained)[:, None], [0, 1, 2, 3] * 20, feature_types=["c"])
    assert model.get_categories() == {"f0": (0.1, 0.7, 1.3, 2.5)}
    assert model.predict(sizes.astype(asked)[:4, None]).round().tolist() == [0, 1, 2, 3]


def test_numeric_categories_are_matched_by_value_in_any_container(cuda_backend, to_device, to_host):
    ids = np.array([40, 7, 1000, 3] * 20)
    model = fit(pd.DataFrame({"id": pd.Categorical(ids, [1000, 3, 40, 7])}), ids % 2)
    expected = model.predict(pd.DataFrame({"id": pd.Categorical(ids.astype(float))}))
    assert np.array_equal(expected > 0.5, ids % 2)
    assert np.array_equal(model.predict(pd.DataFrame({"id": ids})), expected)
    assert np.array_equal(model.predict(ids[:, None]), expected)
    assert np.array_equal(to_host(model.inplace_predict(to_device(ids[:, None]))), expected)
    flagged = fit(ids[:, None], ids % 2, feature_types=["c"], feature_names=["id"])
    assert content(flagged) == content(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="x"), "lacks 'x'"),
        (lambda f: f.rename(columns={"day": "Day"}), "lacks 'day'. It has 'Day'"),
        (lambda f: f.assign(y=1), "has 'y'"),
        (lambda f: np.zeros((2, 3)), "X has 3 features.* expecting 8"),
        (lambda f: np.zeros((2, 8)), "categories themselves"),
        (lambda f: f.assign(shop=3), "'shop' holds values such as 3"),
        (lambda f: f.assign(x="1.5"), "'x' holds categories such as '1.5', where numbers"),
        (lambda f: f.assign(day="01/02/2024"), "'day' .* where dates"),
        (lambda f: f.assign(day=20240101), "'day' holds numbers, where dates"),
    ],
)
def test_a_table_unlike_that_of_training_is_refused(raw, change, message):
    with pytest.raises(ValueError, match=message):
        fit(*raw).predict(change(raw[0]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros(3), "Reshape your data"),
        (np.zeros((3, 0)), "0 feature"),
        (np.zeros((3, 2), complex), "Complex"),
        ([[1, 2], [3]], "same length"),
        ("train.csv", "No such file"),
        ({"a": [1]}, "not dict"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "unique; rename 'a'"),
        (pd.DataFrame({"a": [1.5, "n/a"]}), "'a' mixes text .* 'n/a' and 1.5"),
        (pd.DataFrame({"a": [[1], [2]]}), "'a' must hold numbers, text or dates"),
        (pa.table({"a": [{"b": 1}]}), "'a' must hold numbers, text or dates"),
        (np.broadcast_to(0.0, (limits.MAX_ROWS + 1, 1)), "limit is 2,147,483,647"),
        (np.broadcast_to(0.0, (2, limits.MAX_FEATURES + 1)), "limit is 262,144"),
        (sparse.coo_array((2, limits.MAX_SPARSE_COLUMNS + 1)), "limit is 4,194,304"),
    ],
)
def test_unusable_tables_are_refused(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gb.DMatrix(data)


def test_too_many_fine_bins_are_refused():
    with pytest.raises(ValueError, match="Lower max_bin"):
        gb.QuantileDMatrix(np.zeros((2, limits.MAX_FEATURES)), max_bin=4096)


def test_too_many_categories_are_refused(raw, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CATEGORIES", 50)
    with pytest.raises(ValueError, match=r"'shop' has \d+ categories"):
        fit(*raw)
