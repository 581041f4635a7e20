import gc
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpuboost as gb
from tests.data.helpers import bins_of


@pytest.fixture
def values():
    return np.random.default_rng(0).normal(size=(400, 3))


def test_a_matrix_keeps_what_it_was_given(values):
    frame, labels = (
        pd.DataFrame({"x": values[:, 0], "n": 1, "c": pd.Categorical(["a", "b"] * 200)}),
        values[:, 1].copy(),
    )
    matrices = [gb.DMatrix(values, labels), gb.DMatrix(frame, labels)]
    expected = [gb.train({}, gb.DMatrix(data, labels), 2).save_raw() for data in (values, frame)]
    values[:], labels[:], frame.iloc[:, 0], frame.iloc[:, 2] = 0, 0, 0.0, "a"
    assert [gb.train({}, matrix, 2).save_raw() for matrix in matrices] == expected


def test_a_quantile_matrix_lets_go_of_the_table(values):
    table, labels = values.copy(), values[:, 0].copy()
    matrix, alive = gb.QuantileDMatrix(table, labels), [weakref.ref(table), weakref.ref(labels)]
    del table, labels
    gc.collect()
    assert [reference() for reference in alive] == [None, None]
    model = gb.train({}, matrix, 3)
    assert np.array_equal(model.predict(matrix), model.predict(values))
    assert np.array_equal(model.predict(matrix.slice([9, 2])), model.predict(values[[9, 2]]))


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_an_evaluation_set_shares_the_bins_of_its_ref(values, kind, device):
    frame = pd.DataFrame(values, columns=list("xyz")).assign(c=list("abcde") * 80)
    train, held_out = (
        kind(frame[:300], values[:300, 0]),
        (frame[300:].iloc[:, ::-1], values[300:, 0]),
    )
    evals = [(gb.QuantileDMatrix(*held_out, ref=train), "binned"), (gb.DMatrix(*held_out), "raw")]
    history = {}
    model = gb.train({"device": device}, train, 2, evals, evals_result=history, verbose_eval=False)
    error = np.sqrt(np.mean((model.predict(held_out[0]) - held_out[1]) ** 2))
    assert history["binned"] == history["raw"]
    assert history["raw"]["rmse"][-1] == pytest.approx(error)
    with pytest.raises(ValueError, match="ref=dtrain"):
        gb.train({"device": device}, train, 1, [(gb.QuantileDMatrix(*held_out), "alone")])


def test_max_bin_must_be_that_of_the_quantile_matrix(values):
    with pytest.raises(ValueError, match="same max_bin"):
        gb.train({}, gb.QuantileDMatrix(values, values[:, 0], max_bin=16), 1)


def test_bins_are_reused_until_what_they_depend_on_changes(values, cpu_backend):
    matrix = gb.DMatrix(values, values[:, 0])
    layout = bins_of(matrix, cpu_backend).layout
    matrix.set_label(values[:, 1])
    assert bins_of(matrix, cpu_backend).layout is layout
    matrix.set_weight(np.arange(400) < 10)
    assert bins_of(matrix, cpu_backend).layout.bin_count.tolist() == [11] * 3
    assert bins_of(matrix, cpu_backend, max_bin=4).layout.bin_count.tolist() == [5] * 3


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.int8,
        pd.Series,
        pd.DataFrame,
        pa.array,
        lambda v: pa.chunked_array([v]),
        lambda v: pd.array(v, "Int64"),
    ],
)
def test_fields_come_from_any_container(convert):
    given = convert([1, 0, 2])
    matrix = gb.DMatrix(np.eye(3), given, weight=given, base_margin=given, qid=given)
    for found in (matrix.get_label(), matrix.get_weight(), matrix.get_base_margin()):
        assert found.tolist() == [1, 0, 2]
    assert matrix.get_group().tolist() == [1, 1, 1]


def test_a_slice_of_device_arrays_has_its_rows_fields(values, to_device):
    given = [to_device(array) for array in (values, values[:, :2].copy(), np.arange(400.0))]
    part = gb.DMatrix(given[0], given[1], weight=given[2]).slice([7, 3, 3])
    assert np.array_equal(part.source.numbers.to_numpy(), values[[7, 3, 3]])
    assert np.array_equal(part.get_label(), values[[7, 3, 3], :2])
    assert part.get_weight().tolist() == [7, 3, 3]


def test_queries_are_numbered_as_they_appear(cpu_backend):
    matrix = gb.DMatrix(np.eye(5), np.zeros(5), weight=[1, 2, 3], qid=list("zazba"))
    assert matrix.query_of_row.tolist() == [0, 1, 0, 2, 1]
    assert matrix.targets(cpu_backend).weights.tolist() == [1, 2, 1, 3, 2]
    assert matrix.slice([3, 4, 1]).get_group().tolist() == [1, 2]
    matrix.set_group([1, 1, 3])
    assert matrix.get_uint_info("group_ptr").tolist() == [0, 1, 2, 5]
    assert matrix.targets(cpu_backend).weights.tolist() == [1, 2, 3, 3, 3]


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": None}, "no label"),
        ({"label": [1, None, 2]}, "label must be finite, but row 1 has NaN"),
        ({"label": pd.array([True, None, False])}, "row 1 has NaN"),
        ({"label": [1, 2]}, "label has 2 rows"),
        ({"label": list("abc")}, "GPUBoostClassifier"),
        ({"weight": [1, 1, -1]}, "negative, but row 2"),
        ({"weight": [0, 0, 0]}, "weight is zero"),
        ({"weight": [1, 1]}, "weight has 2 rows"),
        ({"weight": np.ones((3, 2))}, "one column"),
        ({"weight": [1, 2, 3], "group": [2, 1]}, "same for all rows of a query"),
        ({"base_margin": [0, np.inf, 0]}, "base_margin must be finite"),
        ({"group": [2, 2]}, "group sums to 4"),
        ({"qid": ["a", None, "b"]}, "qid has missing"),
        ({"feature_names": ["a"]}, "1 names for 3 columns"),
        ({"feature_types": ["c", "x", "q"]}, "feature_types"),
        ({"feature_weights": [1, -1, 1]}, "feature_weights must be 0 or more"),
    ],
)
def test_bad_fields_are_refused(kind, fields, message):
    with pytest.raises(ValueError, match=message):
        gb.train({}, kind(np.eye(3), **{"label": [1, 2, 3]} | fields), 1)


def test_bad_labels_are_found_on_the_device(to_device):
    with pytest.raises(ValueError, match="row 2 has -inf"):
        gb.QuantileDMatrix(to_device(np.eye(3)), to_device(np.float32([0, 1, -np.inf])))
