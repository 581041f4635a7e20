import io
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import gpuboost as xgb

CPU = {"device": "cpu", "max_depth": 3}
LIBSVM = "1 qid:3 1:2 3:0\n0 qid:4 2:5 # a note\n\n"
CSV = "1,2,,0.5\n0,nan,4,5\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def xgboost():
    with warnings.catch_warnings(action="ignore"):  # it has deprecated text files
        yield pytest.importorskip("xgboost")


def contents(matrix):
    """Without the missing values, which XGBoost does not store."""
    stored = matrix.get_data().tocoo()
    kept = ~np.isnan(stored.data)
    cells = sparse.csr_matrix(
        (stored.data[kept], (stored.row[kept], stored.col[kept])), stored.shape
    )
    fields = matrix.get_label(), matrix.get_weight(), matrix.get_base_margin(), matrix.get_group()
    return [cells.shape, *(a.tolist() for a in (cells.data, cells.indices, cells.indptr, *fields))]


def few_valued():
    random = np.random.default_rng(0)
    X = random.integers(0, 3, (200, 4)).astype(float)
    return X, (X[:, 0] == 0) + X[:, 1] + random.normal(size=200).round(2)


def mixed():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city, [ü]": random.choice(["Oslo", "Zürich\n", "", None], 60),
            "size": pd.Categorical(random.choice(["S", "L"], 60), ["S", "M", "L"], ordered=True),
            "code": pd.Categorical(random.choice([2**60 + 1, 2**60 + 2], 60)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 9, 60), "D"),
            "text day": random.choice(["2024-01-01", "2024-03-01"], 60),
            "area": random.choice([1e9 + 1, 1e9 + 2, -1], 60),
        }
    )
    return frame, random.normal(size=60)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        (LIBSVM, "libsvm"),
        (LIBSVM, "libsvm&indexing_mode=1"),
        (LIBSVM, "libsvm&indexing_mode=-1"),
        (CSV, "csv"),
        (CSV, "csv&label_column=0&weight_column=3"),
        (CSV.replace(",", ";"), "csv&label_column=3&delimiter=;"),
    ],
)
def test_text_is_read_as_xgboost_reads_it(xgboost, text, query):
    Path("rows").write_text(text)
    uri = f"rows?format={query}"
    assert contents(xgb.DMatrix(Path(uri))) == contents(xgboost.DMatrix(uri))


def test_an_absent_entry_is_missing_for_the_models_whole_life(xgboost):
    X, y = few_valued()
    dump_svmlight_file(X, y, "train")
    dump_svmlight_file(X[:, :2], y, "narrow")
    theirs = xgboost.train(CPU, xgboost.DMatrix("train?format=libsvm"), 3)
    narrow = xgb.DMatrix("narrow?format=libsvm")
    ours = xgb.train(CPU, xgb.DMatrix("train?format=libsvm"), 3, [(narrow, "narrow")])
    ours.export_xgboost("exported.json")
    exported, ours = xgboost.Booster(model_file="exported.json"), pickle.loads(pickle.dumps(ours))
    for data in ("train?format=libsvm", "narrow?format=libsvm", sparse.csr_matrix(X)):
        wanted = theirs.predict(xgboost.DMatrix(data))
        np.testing.assert_allclose(ours.predict(xgb.DMatrix(data)), wanted, atol=1e-4)
        np.testing.assert_allclose(exported.predict(xgboost.DMatrix(data)), wanted, atol=1e-4)
    assert xgb.train(CPU, narrow, 1, xgb_model=ours).num_boosted_rounds() == 4


@pytest.mark.parametrize("given", [np.asarray, sparse.csr_matrix])
def test_an_absent_entry_is_zero_to_a_model_that_learnt_zeros(given):
    X, y = (part.round() for part in few_valued())
    for name, rows in {"whole": X, "narrow": X * [1, 0, 0, 0]}.items():
        dump_svmlight_file(rows, y, name)
        matrix, history = xgb.DMatrix(f"{name}?format=libsvm"), {}
        evals = [(matrix, "file"), (xgb.DMatrix(rows, y), "array")]
        model = xgb.train(CPU, xgb.DMatrix(given(X), y), 2, evals, evals_result=history)
        assert np.array_equal(model.predict(matrix), model.predict(rows))
        assert history["file"] == history["array"]


@pytest.mark.parametrize("given", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("types", [None, list("cqqq")])
def test_a_matrix_made_from_anothers_data_is_the_same(given, types):
    X, y = few_valued()
    X[::7, :2] = np.nan
    matrix = xgb.DMatrix(given(X * 10), y, feature_types=types)
    np.testing.assert_array_equal(matrix.get_data().toarray(), X * 10)
    again = xgb.DMatrix(matrix.get_data(), y, feature_types=types)
    assert xgb.train(CPU, again, 2).get_dump() == xgb.train(CPU, matrix, 2).get_dump()


@pytest.mark.parametrize(
    ("text", "uri", "message"),
    [
        (CSV, "rows", r"\?format=csv"),
        (CSV, "rows?format=tsv", r"\?format=csv"),
        (CSV, "rows?format=csv&label=0", "label_column"),
        (CSV, "rows?format=csv&label_column=4", "at most 3"),
        ("y,a\n1,2\n", "rows?format=csv", "no header"),
        ("", "rows?format=csv", "Cannot read rows"),
        ("1:0.5 1:2\n", "rows?format=libsvm", "no weight"),
        (CSV, "other?format=csv", "No such file"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, uri, message):
    Path("rows").write_text(text)
    with pytest.raises(xgb.core.XGBoostError, match=message):
        xgb.DMatrix(uri)


def matrices():
    (X, y), (frame, label) = few_valued(), mixed()
    dump_svmlight_file(X, y, "rows")
    rows = {"weight": np.arange(6.0), "qid": list("abcdef") * 10, "base_margin": label / 2}
    yield xgb.DMatrix(frame, label, missing=-1, **rows)
    yield xgb.DMatrix(frame.iloc[:, :2], label)
    yield xgb.DMatrix(X.astype(np.float32), y, feature_types=list("cqqq"))
    yield xgb.DMatrix(sparse.csr_matrix(X.astype(np.int8)), np.c_[y, -y], missing=2)
    yield xgb.DMatrix(sparse.csr_matrix(X), y, missing=0)
    yield xgb.DMatrix("rows?format=libsvm")


def test_a_saved_matrix_trains_the_same_model():
    for matrix in matrices():
        matrix.save_binary("saved.buffer")
        again = xgb.DMatrix("saved.buffer")
        assert contents(again) == contents(matrix)
        assert xgb.train(CPU, again, 2).save_raw() == xgb.train(CPU, matrix, 2).save_raw()


def test_arguments_replace_what_the_file_holds():
    xgb.DMatrix(np.eye(2), [0, 1], weight=[3, 4]).save_binary("saved")
    matrix = xgb.DMatrix("saved", [5, 6], feature_names=["a", "b"])
    assert (matrix.get_label().tolist(), matrix.get_weight().tolist()) == ([5, 6], [3, 4])
    assert matrix.feature_names == ["a", "b"]


def test_a_damaged_file_is_refused_or_reads_the_same():
    matrix = xgb.DMatrix(pd.DataFrame({"a": ["x", "y"], "b": [1, 2]}), [0, 1], weight=[2, 3])
    matrix.save_binary("saved")
    whole = Path("saved").read_bytes()
    for at in range(0, len(whole), 11):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :]):
            Path("damaged").write_bytes(damaged)
            try:
                found = contents(xgb.DMatrix("damaged"))
            except ValueError as error:
                assert "save_binary" in str(error)
            else:
                assert found == contents(matrix)


@pytest.mark.parametrize(
    ("arrays", "header", "message"),
    [
        ({"numbers": np.array([[{}], [{}]])}, {}, "pickle"),
        ({"numbers": np.ones((3, 1))}, {}, "numbers do not fit"),
        ({"codes_0": np.array([0, 2])}, {}, "no category"),
        ({}, {"version": 2}, "newer"),
    ],
)
def test_an_altered_file_is_refused(arrays, header, message):
    xgb.DMatrix(pd.DataFrame({"a": ["x", "y"], "b": [1, 2]})).save_binary("saved.npz")
    saved = dict(np.load(io.BytesIO(Path("saved.npz").read_bytes())))
    text = json.dumps(json.loads(saved["header"].tobytes()) | header).encode()
    np.savez("saved.npz", **saved | arrays | {"header": np.frombuffer(text, np.uint8)})
    with pytest.raises(ValueError, match=message):
        xgb.DMatrix("saved.npz")


def test_a_failed_save_leaves_the_old_file(monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("the disk is full")

    Path("saved").write_text("old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="full"):
        xgb.DMatrix(np.eye(2)).save_binary("saved")
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


class Halves(xgb.DataIter):
    def __init__(self, X, y):
        super().__init__(cache_prefix="unused")
        self.halves = [(X[:25], y[:25]), (X[25:], y[25:])]

    def reset(self):
        self.left = list(self.halves)

    def next(self, input_data):
        if not self.left:
            return False
        data, label = self.left.pop(0)
        input_data(data=data, label=label)
        return True


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.ExtMemQuantileDMatrix])
def test_batches_train_the_model_of_the_whole_table(kind, device):
    (X, y), params = few_valued(), {**CPU, "device": device}
    for table, label in (mixed(), (sparse.csr_matrix(X), y)):
        whole = xgb.train(params, xgb.DMatrix(table, label, missing=-1), 2)
        batched = xgb.train(params, kind(Halves(table, label), missing=-1), 2)
        np.testing.assert_array_equal(batched.predict(table), whole.predict(table))


def test_the_getters_agree_with_xgboost(xgboost):
    frame = pd.DataFrame({"a": pd.Categorical(list("bcba")), "n": [0, 2, 4, np.nan]})
    assert contents(xgb.DMatrix(frame)) == contents(xgboost.DMatrix(frame))
    ours, theirs = xgb.QuantileDMatrix(frame), xgboost.QuantileDMatrix(frame)
    (starts, cuts), (their_starts, their_cuts) = ours.get_quantile_cut(), theirs.get_quantile_cut()
    assert starts.tolist() == their_starts.tolist()
    np.testing.assert_allclose(cuts, [*their_cuts[:-1], np.inf])
    assert ours.get_categories(True).to_arrow() == theirs.get_categories(True).to_arrow()
    assert xgb.DMatrix(frame, feature_types=ours.get_categories()).feature_types == ["c", "float"]


def test_a_dmatrix_has_cuts_once_it_is_trained_on():
    matrix = xgb.DMatrix(np.arange(50.0)[:, None], np.arange(50))
    with pytest.raises(ValueError, match="no cuts"):
        matrix.get_quantile_cut()
    xgb.train({**CPU, "max_bin": 5}, matrix, 1)
    assert matrix.get_quantile_cut()[0].tolist() == [0, 6]
