"""The same bins from a table that is whole, in batches, or spread over workers."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.data.binning import cuts
from gpuboost.data.categorical import target_statistics
from tests.boosting.labelled import ThreadWorkers
from tests.data.helpers import assert_same_layout, awkward_table, bins_of, read_bins

ROWS = 3000


class Batches(gb.DataIter):
    """`make(passes)` gives the keyword arguments of each batch."""

    def __init__(self, make):
        super().__init__()
        self.make, self.passes, self.left = make, 0, None

    def reset(self):
        self.left = None

    def next(self, input_data):
        if self.left is None:
            self.left, self.passes = iter(self.make(self.passes)), self.passes + 1
        batch = next(self.left, None)
        if batch is not None:
            input_data(**batch)
        return batch is not None


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(cuts, "sample_size", lambda feature_count: 512)
    monkeypatch.setattr(target_statistics, "SCALE_SAMPLE_ROWS", 256)


@pytest.fixture(scope="module")
def table():
    """Sorted by its categories, one of which is empty in the first rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(awkward_table(ROWS, 9, np.float64)).add_prefix("x")
    frame["many"] = np.sort(rng.integers(0, 300, ROWS)).astype(str)
    frame["few"] = [None] * 700 + sorted(rng.choice(list("abcd"), ROWS - 700))
    weights = rng.choice([0, 0.3, 2], ROWS)
    return {"data": frame, "label": rng.normal(size=ROWS) + frame["x0"], "weight": weights}


def on_workers(count, work):
    shared = [None] * count, threading.Barrier(count), threading.Lock()

    def run(rank):
        with shared[-1]:
            return work(ThreadWorkers(None, rank, count, *shared))

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def parts_of(table, bounds):
    return [{key: rows[a:b] for key, rows in table.items()} for a, b in pairwise(bounds)]


def test_uneven_batches_give_the_model_of_the_whole(table, device):
    batches = parts_of(table, [0, 1, 600, 600, 2999, ROWS])
    batches[1]["data"] = batches[1]["data"].assign(few=np.nan).iloc[:, ::-1]
    streamed = gb.QuantileDMatrix(Batches(lambda passes: batches), device=device)
    params = {"device": device, "max_depth": 4}
    expected = gb.train(params, gb.DMatrix(**table), 2)
    assert gb.train(params, streamed, 2).save_raw() == expected.save_raw()
    held_out = gb.QuantileDMatrix(Batches(lambda passes: batches[1:4]), ref=streamed)
    assert np.array_equal(expected.predict(held_out), expected.predict(table["data"])[1:2999])


def test_batches_may_lie_on_the_device(cpu_backend, cuda_backend, to_device):
    whole = {"data": awkward_table(ROWS, 9, np.float32), "label": np.zeros(ROWS)}
    batches = [{k: to_device(v) for k, v in p.items()} for p in parts_of(whole, [0, 70, ROWS])]
    streamed = bins_of(gb.QuantileDMatrix(Batches(lambda passes: batches)), cuda_backend)
    expected = read_bins(bins_of(gb.DMatrix(**whole), cpu_backend), cpu_backend)
    assert np.array_equal(read_bins(streamed, cuda_backend), expected)


def test_a_query_may_run_on_into_the_next_batch():
    whole = {"data": np.eye(5), "qid": np.array(list("aabba"))}
    streamed = gb.QuantileDMatrix(Batches(lambda passes: parts_of(whole, [0, 3, 5])))
    assert streamed.query_of_row.tolist() == [0, 0, 1, 1, 0]
    grouped = [{"data": np.eye(3), "group": [1, 2]}] * 2
    assert gb.QuantileDMatrix(Batches(lambda passes: grouped)).get_group().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda passes: [{"data": np.eye(3)}] * (2 + passes),
        lambda passes: [{"data": np.eye(3)}] * (2 - passes),
        lambda passes: [{"data": np.ones((3 + passes, 2))}],
        lambda passes: [{"data": np.roll(np.eye(3), passes, axis=0)}],
        lambda passes: [{"data": pd.DataFrame({"c": ["a", f"b{passes}"]})}],
    ],
)
def test_an_iterator_that_changes_is_an_error(make):
    with pytest.raises(ValueError, match="changed between passes"):
        gb.QuantileDMatrix(Batches(make))


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no batches"),
        ([{"data": np.eye(3)}, {"data": np.eye(2)}], "2 features"),
        ([{"data": np.eye(2), "label": [0, 1]}, {"data": np.eye(2)}], "Every batch .* label"),
        ([{"data": pd.DataFrame({"c": [value]})} for value in (1.5, "a")], "'c' holds values"),
    ],
)
def test_batches_that_do_not_fit_together_are_refused(batches, message):
    with pytest.raises(ValueError, match=message):
        gb.QuantileDMatrix(Batches(lambda passes: batches))


def test_the_raw_table_is_never_whole():
    def make(passes):
        for seed in range(40):
            values = np.random.default_rng(seed).random((10_000, 28), np.float32)
            yield {"data": values, "label": values[:, 0]}

    tracemalloc.start()
    gb.QuantileDMatrix(Batches(make), device="cpu", nthread=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 400_000 * 28 * 4


@pytest.mark.parametrize("bounds", [[0, 1700, ROWS], [0, 0, 650, 650, ROWS]])
@pytest.mark.parametrize("quantized", [False, True])
def test_workers_agree_on_the_bins_of_the_whole(table, cpu_backend, bounds, quantized):
    expected, parts = bins_of(gb.DMatrix(**table), cpu_backend), parts_of(table, bounds)

    def work(workers):
        part = parts[workers.rank]
        if quantized:
            matrix = gb.QuantileDMatrix(**part, device="cpu", workers=workers)
        else:
            matrix = gb.DMatrix(**part)
        return bins_of(matrix, cpu_backend, workers)

    found = on_workers(len(parts), work)
    for bins in found:
        assert_same_layout(bins.layout, expected.layout)
    joined = np.concatenate([read_bins(bins, cpu_backend) for bins in found], axis=1)
    assert np.array_equal(joined, read_bins(expected, cpu_backend))


def test_workers_agree_on_copies_orders_and_dates(cpu_backend):
    rows = np.random.default_rng(0).integers(0, 300, 900)
    days = pd.date_range("2020", periods=300).strftime("%Y-%m-%d")
    grades = pd.Categorical(rows % 5, [4, 2, 0, 1, 3], ordered=True)
    frame = pd.DataFrame({"shop": (rows % 60).astype(str), "day": days[rows], "grade": grades})

    def bins(part, *workers):
        matrix = gb.DMatrix(frame[part], rows[part] % 60 + rows[part] % 7)
        return read_bins(bins_of(matrix, cpu_backend, *workers), cpu_backend)

    parts = slice(0), slice(250), slice(250, None)
    found = on_workers(3, lambda workers: bins(parts[workers.rank], workers))
    assert np.array_equal(np.concatenate(found, axis=1), bins(slice(None)))


def test_a_query_on_two_workers_is_refused(cpu_backend):
    def work(workers):
        matrix = gb.DMatrix(np.eye(2), [0, 1], qid=[workers.rank, workers.rank + 1])
        with pytest.raises(ValueError, match="Query 1 has rows on several workers"):
            matrix.targets(cpu_backend, workers)

    on_workers(2, work)
