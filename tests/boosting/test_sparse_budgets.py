"""What a wide sparse table may cost, as the emulator and the host's allocator count it."""

import tracemalloc

import numpy as np
import scipy.sparse

import gpuboost
from gpuboost.boosting.trainer import Trainer
from gpuboost.params import Params

DEPTH = 3


def words(rows, features, row_entries):
    """One word from each of `row_entries` equal vocabularies, a few of which are common."""
    random, width = np.random.default_rng(0), features // row_entries
    columns = (random.random((rows, row_entries)) ** 6 * width).astype(int)
    columns += width * np.arange(row_entries)
    stored = np.ones(columns.size, np.float32), columns.ravel(), np.arange(rows + 1) * row_entries
    matrix = scipy.sparse.csr_array(stored, (rows, features))
    return matrix, matrix @ random.normal(size=features)


def test_a_round_is_one_replay_with_no_wait_and_few_launches(emulator):
    matrix = gpuboost.DMatrix(*words(600, 2000, 5))
    with Trainer([Params.parse({"device": "cuda", "max_depth": DEPTH})], matrix) as trainer:
        trainer.advance(2)
        counters = emulator.counters
        counters.reset()
        trainer._round.enqueue()
        assert counters.replays == 1
        assert counters.synchronisations == counters.allocations == 0
        assert counters.bytes_uploaded == counters.bytes_downloaded == 0
        assert counters.launches <= 8 * DEPTH + 2


def test_bytes_on_the_bus_and_the_card_follow_the_entries(emulator):
    (matrix, labels), counters = words(8000, 4000, 10), emulator.counters
    params = {"device": "cuda", "max_depth": DEPTH}
    booster = gpuboost.train(params, gpuboost.DMatrix(matrix, labels), 3)
    assert counters.bytes_uploaded < 12 * matrix.nnz  # the cells are 400 times as many
    estimate = gpuboost.estimate_memory({**params, "max_bin": 2}, *matrix.shape, entries=matrix.nnz)
    assert estimate.tight / 2 < counters.peak_bytes <= estimate.fast
    assert counters.peak_bytes < np.prod(matrix.shape) / 8
    counters.reset()
    booster.predict(matrix)
    assert 0 < counters.launches <= 4
    assert counters.bytes_uploaded < 8 * matrix.nnz


def test_a_million_rows_by_a_million_columns_fit_a_16_gb_card():
    params = {"objective": "binary:logistic", "max_depth": 6}
    assert gpuboost.estimate_memory(params, 10**6, 10**6, entries=10**8).fast < 12e9


def test_host_memory_follows_the_entries_and_columns_not_the_cells():
    matrix, labels = words(20_000, 300_000, 4)
    tracemalloc.start()
    try:
        booster = gpuboost.train(
            {"device": "cpu", "max_depth": 1}, gpuboost.DMatrix(matrix, labels), 1
        )
        margins = booster.predict(matrix)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.mean((margins - labels) ** 2) < labels.var()
    assert peak < 500 * matrix.shape[1]  # 6 GB of cells
