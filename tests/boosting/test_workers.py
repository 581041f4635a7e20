"""Workers whose GPUs differ must still take every step together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuboost
from gpuboost.boosting import trainer
from gpuboost.data.binning import cuts
from gpuboost.params import Params
from gpuboost.training.fit import Fit
from tests.boosting import ensembles
from tests.boosting.fits import assert_same_model, fit, table
from tests.boosting.labelled import ThreadWorkers
from tests.data.test_category_rows import make_frame
from tests.data.test_sparse import table as sparse_table
from tests.data.test_sparse import trees


def test_workers_with_unequal_result_buffers_grow_the_same_rounds(cpu_backend, monkeypatch):
    monkeypatch.setattr(trainer, "AHEAD_SECONDS", 1e6)
    x, y = table(0, 200, 3)
    params = {"device": "cpu", "max_depth": 2, "nthread": 1}
    meeting = [None, None], threading.Barrier(2), threading.Lock()

    def grow(rank):
        rows = slice(100 * rank, 100 * rank + 100)
        matrix = gpuboost.DMatrix(x[rows], y[rows])
        workers = ThreadWorkers(cpu_backend, rank, 2, *meeting)
        with workers.turn, trainer.Trainer([Params.parse(params)], matrix, workers=workers) as run:
            run._round._buffer.capacity = (2, 50)[rank]  # as when one has less free memory
            counts = []
            while sum(counts) < 5:
                counts.append(run.advance(5 - sum(counts))[0])
            return counts, gpuboost.Booster.from_model(run.model())

    with ThreadPoolExecutor(2) as pool:
        (counts, booster), (other_counts, _) = pool.map(grow, range(2))
    assert counts == other_counts == [1, 2, 2]
    assert_same_model(booster, fit(x, y, 5, **params))


def test_workers_with_sparse_rows_grow_the_model_of_the_dense_table(cpu_backend, monkeypatch):
    monkeypatch.setattr(cuts, "sample_size", lambda _: 128)  # so each finds missed values
    x, y = sparse_table(0)
    params = {"device": "cpu", "max_depth": 3, "nthread": 1}
    meeting = [None, None], threading.Barrier(2), threading.Lock()

    def grow(rank):
        rows = (slice(200), slice(200, None))[rank]
        matrix = gpuboost.DMatrix(x[rows], y[rows])
        workers = ThreadWorkers(cpu_backend, rank, 2, *meeting)
        with workers.turn, trainer.Trainer([Params.parse(params)], matrix, workers=workers) as run:
            run.advance(1)
            return gpuboost.Booster.from_model(run.model())

    with ThreadPoolExecutor(2) as pool:
        booster, _ = pool.map(grow, range(2))
    assert trees(booster) == trees(fit(x.toarray(), y, 1, **params))


@pytest.mark.parametrize(
    "settings",
    [
        {"num_parallel_tree": 2, "rate_drop": 0.6, "sampling_method": "gradient_based"},
        {"process_type": "update", "updater": "refresh"},
    ],
)
def test_workers_change_a_model_as_one_worker_does(cpu_backend, settings):
    start = ensembles.fit({"subsample": 0.5, "nthread": 1}, 2)
    meeting = [None, None], threading.Barrier(2), threading.Lock()

    def run(rank):
        rows = (slice(500, 600), slice(600, None))[rank]
        matrix = gpuboost.DMatrix(ensembles.X[rows], ensembles.REAL[rows])
        workers = ThreadWorkers(cpu_backend, rank, 2, *meeting)
        with workers.turn:
            job = Fit(start.params.updated(settings), 2, start=start.model)
            return job.run(matrix, [], workers=workers)

    with ThreadPoolExecutor(2) as pool:
        booster, _ = pool.map(run, range(2))
    alone = ensembles.fit(settings, 2, rows=ensembles.TEST, xgb_model=start)
    assert ensembles.nodes(booster) == ensembles.nodes(alone)


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:pseudohubererror"])
def test_workers_meet_outliers_as_one_worker_does(cpu_backend, objective):
    x, y = table(0, 200, 3)
    y, weights = y + 1e4 * (x[:, 0] > 1.5), np.r_[1.0 + np.arange(100) % 7, np.ones(100)]
    params = {"objective": objective, "device": "cpu", "max_depth": 3, "nthread": 1}
    meeting = [None, None], threading.Barrier(2), threading.Lock()

    def run(rank):
        rows = slice(100 * rank, 100 * rank + 100)
        matrix = gpuboost.DMatrix(x[rows], y[rows], weight=weights[rows])
        workers = ThreadWorkers(cpu_backend, rank, 2, *meeting)
        with workers.turn:
            return Fit(Params.parse(params), 3).run(matrix, [], workers=workers)

    with ThreadPoolExecutor(2) as pool:
        booster, _ = pool.map(run, range(2))
    assert_same_model(booster, gpuboost.train(params, gpuboost.DMatrix(x, y, weight=weights), 3))


def test_weights_on_only_one_worker_are_refused_on_all(cpu_backend):
    x, y = table(0, 100, 3)
    meeting = [None, None], threading.Barrier(2), threading.Lock()

    def run(rank):
        matrix = gpuboost.DMatrix(x, y, weight=np.full(100, 2.0) if rank else None)
        workers = ThreadWorkers(cpu_backend, rank, 2, *meeting)
        with workers.turn:
            Fit(Params.parse({"device": "cpu"}), 1).run(matrix, [], workers=workers)

    with ThreadPoolExecutor(2) as pool:
        errors = [pool.submit(run, rank) for rank in range(2)]
    assert all("Every worker must give weight" in str(each.exception()) for each in errors)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_workers_with_weighted_categories_grow_the_model_of_one(cpu_backend, objective):
    frame, signal = make_frame()
    weights, labels = np.exp(signal + np.cos(np.arange(len(signal)))), signal > 1
    params = {"device": "cpu", "objective": objective, "max_depth": 3, "nthread": 1}
    meeting = [None, None], threading.Barrier(2), threading.Lock()

    def grow(rank):
        rows = (slice(200), slice(200, None))[rank]
        matrix = gpuboost.DMatrix(frame[rows], labels[rows], weight=weights[rows])
        workers = ThreadWorkers(cpu_backend, rank, 2, *meeting)
        with workers.turn, trainer.Trainer([Params.parse(params)], matrix, workers=workers) as run:
            run.advance(1)
            return gpuboost.Booster.from_model(run.model())

    with ThreadPoolExecutor(2) as pool:
        booster, _ = pool.map(grow, range(2))
    alone = gpuboost.train(params, gpuboost.DMatrix(frame, labels, weight=weights), 1)
    assert np.array_equal(booster.predict(frame), alone.predict(frame))
