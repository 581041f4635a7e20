"""A sparse table gives the bits of its dense form, at a cost that follows its stored entries."""

import numpy as np
import pytest
import scipy.sparse

import gpuboost
from gpuboost.backends.cuda import entries
from gpuboost.backends.cuda.growth import Tuning
from gpuboost.backends.entry_store import EntryStore
from gpuboost.data.binning import cuts

ROWS, FEATURES = 700, 90


def table(seed, dtype=np.float32, rows=ROWS):
    """Two common features of many values, flags, counts, empty features, and odd stored values."""
    random = np.random.default_rng(seed)
    shares = np.append([0.9, 0.6], np.geomspace(0.3, 0.001, FEATURES - 2))
    stored = random.random((rows, FEATURES)) < shares
    stored[:, [5, 60]] = stored[::50] = False
    values = random.normal(size=stored.shape)
    values[:, 2::3] = 1
    values[:, 3::3] = random.integers(-1, 4, values[:, 3::3].shape)
    odd = random.random(stored.shape) < 0.03
    values[odd] = random.choice([np.nan, 0.0, -0.0, 1e-42, 3.0], odd.sum())
    matrix = scipy.sparse.csr_array((values[stored].astype(dtype), stored.nonzero()), stored.shape)
    present = np.nan_to_num(matrix.toarray())
    labels = present[:, :30] @ random.normal(size=30) + 3 * np.isnan(matrix.toarray()[:, 0])
    return matrix, labels + random.normal(size=rows)


def trees(booster):
    nodes = booster.model.forest.nodes
    return {name: nodes[name].tobytes() for name in nodes.dtype.names}


def fitted(features, labels, params, make=gpuboost.DMatrix, **fields):
    binning = {"max_bin": params.get("max_bin")} if make is gpuboost.QuantileDMatrix else {}
    data, scores = make(features, labels, **fields, **binning), {}
    held_out = gpuboost.DMatrix(features[100:400], labels[100:400], missing=fields.get("missing"))
    options = {"evals": [(held_out, "held out")], "evals_result": scores, "verbose_eval": False}
    booster = gpuboost.train({"max_depth": 4, **params}, data, 2, **options)
    return trees(booster), scores, booster.predict(data).tobytes()


def binned(features, **options):
    return gpuboost.QuantileDMatrix(features, device="cpu", **options).source.numbers


WEIGHTS = np.geomspace(1e-3, 1e6, ROWS) * (np.arange(ROWS) % 7 > 0)  # some overflow a shared cell
FITS = {
    "plain": ({}, {}),
    "zero is missing": ({}, {"missing": 0}),
    "three is missing": ({"max_bin": 8}, {"missing": 3}),
    "weights": ({}, {"weight": WEIGHTS}),
    "sampling": ({"subsample": 0.7, "colsample_bytree": 0.6, "colsample_bynode": 0.7}, {}),
    "spread features": ({"max_bin": 600, "grow_policy": "lossguide", "max_leaves": 6}, {}),
    "counted": ({"min_child_samples": 9, "path_smooth": 5}, {"weight": WEIGHTS}),
    "drawn": ({"extra_trees": True}, {}),
    "monotone": ({"monotone_constraints": [1, -1, 1] * (FEATURES // 3)}, {}),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.3, 0.7]}, {}),
    "forest with dropout": ({"num_parallel_tree": 2, "subsample": 0.7, "rate_drop": 0.5}, {}),
    "by gradient": ({"sampling_method": "gradient_based", "subsample": 0.5}, {}),
    "forest": ({"num_parallel_tree": 2, "subsample": 0.6}, {}),
    "sampled by gradient": ({"sampling_method": "gradient_based", "subsample": 0.5}, {}),
    "dart": ({"booster": "dart", "rate_drop": 0.9}, {}),
    "binned at once": ({"max_bin": 600}, {"make": gpuboost.QuantileDMatrix}),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_has_the_bits_of_the_dense_form(name, device, backend, monkeypatch):
    monkeypatch.setattr(entries, "HOT_BINS", 60)
    monkeypatch.setattr(backend.growth, "tuning", Tuning(least_short_columns=1), raising=False)
    (matrix, labels), (params, fields) = table(len(name)), FITS[name]
    dense = fitted(matrix.toarray(), labels, {**params, "device": "cpu"}, **fields)
    assert fitted(matrix, labels, {**params, "device": device}, **fields) == dense


@pytest.mark.parametrize("seed", range(12))
def test_cuts_and_bins_are_those_of_the_dense_form(seed, monkeypatch):
    """Most rows are outside the sample, so that values are missed and bins run out."""
    monkeypatch.setattr(cuts, "sample_size", lambda _: 128 if seed % 4 else 1024)
    matrix, _ = table(seed, [np.float32, np.float64][seed % 2])
    options = {"max_bin": [4, 40, 600][seed % 3], "missing": [None, None, 0, 1][seed // 3]}
    options["weight"] = WEIGHTS if seed % 5 < 2 else None
    sparse, dense = binned(matrix, **options), binned(matrix.toarray(), **options)
    assert isinstance(sparse.store, EntryStore)
    np.testing.assert_array_equal(sparse.cuts.edge_counts, dense.cuts.edge_counts)
    assert sparse.cuts.edges.tobytes() == dense.cuts.edges.tobytes()
    np.testing.assert_array_equal(sparse.store.host_columns(), dense.store.host_columns())
    rows, features = np.array([7, 3, 0, 650]), np.array([4, 0, 5, 33])
    parts = [each.take(rows).select(features).to_numpy() for each in (sparse, dense)]
    np.testing.assert_array_equal(*parts)


@pytest.mark.parametrize("absent_rows", [[], [1]])
def test_zero_gets_a_bin_if_only_rows_outside_the_sample_lack_the_feature(absent_rows, monkeypatch):
    monkeypatch.setattr(cuts, "sample_size", lambda _: 2)
    dense = np.zeros((ROWS, FEATURES))
    dense[:, 0] = 2
    dense[absent_rows, 0] = 0
    found = binned(scipy.sparse.csr_array(dense)).cuts.select(range(1))
    np.testing.assert_array_equal(found.edges, np.unique(dense[:, 0]))


class Batches(gpuboost.DataIter):
    def __init__(self, parts):
        super().__init__()
        self.parts, self.left = parts, []

    def reset(self):
        self.left = list(self.parts)

    def next(self, input_data):
        if self.left:
            input_data(data=self.left.pop(0))
            return True
        return False


@pytest.mark.parametrize("last_is_dense", [False, True])
def test_batches_are_binned_as_the_whole_table(last_is_dense):
    matrix, _ = table(1)
    parts = [matrix[:0], matrix[:300], matrix[300:].toarray() if last_is_dense else matrix[300:]]
    whole = gpuboost.QuantileDMatrix(matrix, device="cpu")
    in_parts = binned(Batches(parts), ref=whole if last_is_dense else None)
    assert isinstance(in_parts.store, EntryStore)
    expected = whole.source.numbers.store.host_columns()
    np.testing.assert_array_equal(in_parts.store.host_columns(), expected)


def test_cross_validation_has_the_bits_of_the_dense_form(device):
    matrix, labels = table(2, rows=300)
    copied = np.arange(400) % 300  # folds keep a row's copies together
    histories = [
        gpuboost.cv({"max_depth": 3, "device": on}, gpuboost.DMatrix(each, labels[copied]), 2)
        for each, on in ((matrix[copied], device), (matrix[copied].toarray(), "cpu"))
    ]
    assert histories[0].equals(histories[1])


def test_a_category_among_sparse_columns_is_one_as_in_the_dense_form(device):
    matrix, labels = table(3)
    types = {"feature_types": ["q", "q", "c", *["q"] * (FEATURES - 3)]}
    dense = fitted(matrix.toarray(), labels, {"device": "cpu"}, **types)
    assert fitted(matrix, labels, {"device": device}, **types) == dense


@pytest.mark.parametrize("missing", [None, 0, 1])
def test_present_cells_are_counted_as_in_the_dense_form(missing):
    matrix, _ = table(4)
    sparse, dense = (gpuboost.DMatrix(x, missing=missing) for x in (matrix, matrix.toarray()))
    assert sparse.num_nonmissing() == dense.num_nonmissing()


@pytest.mark.parametrize("numbered", [False, True])
def test_copies_are_found_as_in_the_dense_form(numbered):
    matrix, labels = table(5, rows=300)
    copied = np.arange(400) % 300
    dense = matrix[copied].toarray()
    dense[:, 5] = np.arange(400) * numbered
    stored = scipy.sparse.csr_array(dense)
    stored.data[stored.indptr[7]] = dense[7, stored.indices[stored.indptr[7]]] = 0  # a stored zero
    dense[307] = dense[7] + 300 * numbered * (np.arange(FEATURES) == 5)
    stored = scipy.sparse.vstack([stored[:300], scipy.sparse.csr_array(dense[300:])])
    groups = [gpuboost.DMatrix(each, labels[copied]).row_groups() for each in (stored, dense)]
    assert groups[1][7] == groups[1][307]
    np.testing.assert_array_equal(*groups)


@pytest.mark.filterwarnings("ignore:.*split")
@pytest.mark.parametrize("missing", [None, 0])
@pytest.mark.parametrize(("dtype", "entry_count"), [(bool, 40), (np.int64, 40), (float, 0)])
def test_any_type_and_few_entries_or_none(dtype, entry_count, missing, device):
    random, dense = np.random.default_rng(0), np.zeros((400, 3), dtype)
    dense.flat[random.choice(dense.size, entry_count)] = random.integers(1, 4, entry_count)
    labels, matrix = dense.sum(axis=1) + random.random(400), scipy.sparse.csc_matrix(dense)
    expected = fitted(dense, labels, {"device": "cpu"}, missing=missing)
    assert fitted(matrix, labels, {"device": device}, missing=missing) == expected


def test_columns_renumbered_in_place_are_read_as_they_now_are():
    matrix, labels = table(0)
    assert matrix.has_canonical_format  # which SciPy remembers
    matrix.indices = FEATURES - 1 - matrix.indices
    given, params = matrix.indices.copy(), {"device": "cpu"}
    dense = gpuboost.train(params, gpuboost.DMatrix(matrix.toarray(), labels), 2)
    assert trees(gpuboost.train(params, gpuboost.DMatrix(matrix, labels), 2)) == trees(dense)
    np.testing.assert_array_equal(matrix.indices, given)
