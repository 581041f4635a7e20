"""Categories are recoded and summed on the backend: the same bins, and what crosses the bus."""

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.backends.contracts.categories import DRAWS, ROW_WEIGHT
from gpuboost.data.categorical import rows as category_rows
from gpuboost.data.categorical import target_statistics
from gpuboost.data.features import open_table
from gpuboost.data.input import coded_table
from gpuboost.data.input.codes import FIRST_ROWS_SCANNED, Codes
from gpuboost.data.input.containers import read_source
from gpuboost.params import Params
from tests.data.helpers import assert_same_layout, bins_of, read_bins
from tests.emulator.memory import UserArray

ROWS = 600
NUMBERS, CODE_BYTES = 3, 1 + 1 + 2


def make_frame(rows=ROWS):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, NUMBERS)).astype(np.float32)).add_prefix("x")
    for place, size in enumerate([4, 40, 200]):
        names = [f"v{code}" for code in range(size)]  # not in sorted order
        codes = rng.integers(-1, size, rows)
        frame.insert(2 * place, f"c{size}", pd.Categorical.from_codes(codes, names))
    signal = np.sin(frame["c40"].cat.codes) + np.sin(frame["c200"].cat.codes) + frame["x0"]
    return frame, signal.to_numpy(np.float64)


def read_features(table, backend):
    parts = []
    for chunk in table.chunks(backend):
        assert chunk.first_row == sum(map(len, parts))
        parts.append(backend.download(chunk.values).reshape(-1, chunk.row_count).T)
    return np.concatenate(parts)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_sums_are_those_of_each_part_and_category(backend, dtype, is_weighted):
    rng = np.random.default_rng(0)
    codes, draws = rng.integers(-1, 5, ROWS), rng.integers(0, DRAWS + 1, ROWS)
    weights = rng.integers(1, 2**18, ROWS, np.uint32) if is_weighted else np.uint32(ROW_WEIGHT)
    outcomes = rng.integers(0, 2**14, ROWS, np.uint32, endpoint=True)
    amounts, others = weights * outcomes, rng.integers(0, 2**32, ROWS, np.uint32)
    terms = np.stack([weights if is_weighted else np.ones(ROWS, int), others, amounts], axis=1)
    expected, squares = np.zeros((3, 3, 6), np.int64), 0
    for row in np.flatnonzero(draws < DRAWS):
        expected[:, draws[row] % 3, codes[row] + 1] += terms[row]
        squares += int(amounts[row]) * int(outcomes[row]) if codes[row] >= 0 else 0
    rows = codes.astype(dtype), np.uint8(draws), others, amounts
    codes, draws, others, amounts = map(backend.upload, rows)
    summed = [backend.upload(weights) if is_weighted else None, others]
    sums = backend.categories.sums(codes, 5, draws, 3, summed, [amounts])
    assert np.array_equal(sums.by_category, expected)
    assert sums.squares == [squares]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_entries_are_added_to_amounts_by_weight(backend, is_weighted):
    rng = np.random.default_rng(0)
    bins, table = rng.integers(0, 256, ROWS, np.uint8), rng.integers(0, 2**13, 256, np.uint32)
    before, weights = (rng.integers(0, most, ROWS, np.uint32) for most in (2**31, 2**18))
    amounts, given = backend.upload(before.copy()), backend.upload(weights) if is_weighted else None
    backend.categories.add_entries(backend.upload(bins), table, given, amounts)
    added = np.int64(table[bins]) * (weights if is_weighted else ROW_WEIGHT)
    assert np.array_equal(backend.download(amounts), before + added)


CASES = {
    "plain": lambda y: ({"label": y}, {}),
    "weights": lambda y: ({"label": y, "weight": np.maximum(y, 0)}, {}),
    "class weights": lambda y: (
        {"label": y > 1, "weight": np.exp(y)},
        {"objective": "binary:logistic"},
    ),
    "margin": lambda y: ({"label": y, "base_margin": np.cos(y)}, {}),
    "targets": lambda y: ({"label": np.stack([y, y > 0], axis=1)}, {}),
    "classes": lambda y: (
        {"label": np.int64(y * 2) % 11},
        {"objective": "multi:softmax", "num_class": 11},
    ),
    "queries": lambda y: (
        {"label": y > 0, "qid": np.arange(len(y)) % 50},
        {"objective": "rank:pairwise"},
    ),
}


@pytest.mark.parametrize("has_copies", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_both_backends_give_the_same_bins(cpu_backend, cuda_backend, case, has_copies):
    frame, signal = make_frame()
    rows = np.arange(ROWS) % (400 if has_copies else ROWS)
    fields, settings = CASES[case](signal[rows])
    expected, found = (
        bins_of(gb.DMatrix(frame.iloc[rows], **fields), backend, **settings)
        for backend in (cpu_backend, cuda_backend)
    )
    assert_same_layout(expected.layout, found.layout)
    assert np.array_equal(read_bins(found, cuda_backend), read_bins(expected, cpu_backend))


def test_a_gpu_without_room_leaves_the_encoding_to_the_host(emulator, cuda_backend, monkeypatch):
    matrix = gb.DMatrix(*make_frame())
    expected = read_bins(bins_of(matrix, cuda_backend), cuda_backend)
    monkeypatch.setattr(category_rows, "WORKING_BYTES_PER_ROW", 1 << 40)
    emulator.counters.reset()
    assert np.array_equal(read_bins(bins_of(matrix, cuda_backend), cuda_backend), expected)
    assert not emulator.counters.kernels["sum_by_category"]


def test_encoding_moves_only_narrow_codes_and_draws(emulator, cuda_backend, monkeypatch):
    monkeypatch.setattr(target_statistics, "SCALE_SAMPLE_ROWS", 256)
    counters, moved = emulator.counters, []
    for rows in (8000, 16_000):
        matrix = gb.DMatrix(*make_frame(rows))
        bins_of(matrix, cuda_backend)  # the numbers stay binned
        targets = matrix.targets(cuda_backend)
        counters.reset()
        matrix.training_bins(cuda_backend, Params.parse({}), targets)
        adjusting = counters.kernels["add_entries"]  # each with a table of 256 entries
        moved.append([counters.bytes_uploaded - 1024 * adjusting, counters.bytes_downloaded])
        assert counters.launches <= 28 + adjusting
        assert counters.synchronisations <= 11
    assert (np.diff(moved, axis=0) / 8000).tolist() == [[CODE_BYTES + 1, 1]]


def test_prediction_uploads_the_frame_once_in_its_narrow_codes(emulator, cuda_backend):
    frame, counters = make_frame(4000)[0], emulator.counters
    table = open_table(frame, read_source(frame).schema)
    counters.reset()
    assert len(list(table.chunks(cuda_backend))) == 1
    assert counters.bytes_uploaded <= 4000 * (4 * NUMBERS + CODE_BYTES) + 1000
    assert (counters.launches, counters.synchronisations, counters.bytes_downloaded) == (4, 0, 0)


@pytest.mark.parametrize("columns", [slice(None), slice(None, None, 2)])
@pytest.mark.parametrize("code_bytes", [6000, 1 << 20])
def test_a_gpu_reads_the_features_that_the_host_does(
    cuda_backend, monkeypatch, columns, code_bytes
):
    monkeypatch.setattr(coded_table, "MOST_CODE_BYTES", code_bytes)
    frame = make_frame()[0].iloc[:, columns]
    table = open_table(frame, read_source(frame[:100]).schema)  # some categories are new
    assert np.array_equal(read_features(table, cuda_backend), table.to_numpy(), equal_nan=True)


def test_a_gpu_array_with_categories_stays_on_the_gpu(emulator, cuda_backend):
    rng, downloaded = np.random.default_rng(0), []
    for rows in (1000, 2000):
        values = rng.choice([-3.5, -0.0, 0.0, 1e-42, 7, np.nan], (rows, 2)).astype(np.float32)
        expected = read_source(values).retyped(["q", "c"])
        emulator.counters.reset()
        source = read_source(UserArray(values)).retyped(["q", "c"])
        assert source.schema == expected.schema
        table = open_table(UserArray(values), source.schema)
        list(table.chunks(cuda_backend))
        downloaded.append(emulator.counters.bytes_downloaded)
        features = expected.conform(source.schema).table().to_numpy()
        assert np.array_equal(read_features(table, cuda_backend), features, equal_nan=True)
    assert downloaded[0] == downloaded[1]


def test_a_category_that_only_the_last_row_has_is_in_use():
    codes = np.append(np.zeros(5 * FIRST_ROWS_SCANNED, np.int8), [-1, 2])
    assert Codes(codes, 4).used() == [0, 2]


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_a_matrix_keeps_its_own_codes(cpu_backend, kind):
    codes, labels = np.int8([0, 1] * 20), [0, 1] * 20
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes, ["b", "a"])})
    matrix = kind(frame, labels)
    assert not np.shares_memory(matrix.source.coded[0].row_codes.stored, frame["c"].array.codes)
