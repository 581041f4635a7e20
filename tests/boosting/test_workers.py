"""Workers whose GPUs differ must still take every step together."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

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
from tests.data.test_tallies import tally


def on_two_workers(backend, work):
    """The future of `work(workers)` for each of them."""
    meeting = [None, None], threading.Barrier(2), threading.Lock()

    def run(rank):
        workers = ThreadWorkers(backend, rank, 2, *meeting)
        with workers.turn:
            return work(workers)

    with ThreadPoolExecutor(2) as pool:
        return [pool.submit(run, rank) for rank in range(2)]


def fit_in_two(backend, job, cut, x, y, weights=None):
    def work(workers):
        rows = (slice(cut), slice(cut, None))[workers.rank]
        matrix = gpuboost.DMatrix(
            x[rows], y[rows], weight=weights if weights is None else weights[rows]
        )
        return job().run(matrix, [], workers=workers)

    booster, _ = (each.result() for each in on_two_workers(backend, work))
    return booster


def test_workers_with_unequal_result_buffers_grow_the_same_rounds(cpu_backend, monkeypatch):
    monkeypatch.setattr(trainer, "AHEAD_SECONDS", 1e6)
    x, y = table(0, 200, 3)
    params = {"device": "cpu", "max_depth": 2, "nthread": 1}

    def grow(workers):
        rows = slice(100 * workers.rank, 100 * workers.rank + 100)
        matrix = gpuboost.DMatrix(x[rows], y[rows])
        with trainer.Trainer([Params.parse(params)], matrix, workers=workers) as run:
            run._round._buffer.capacity = (2, 50)[workers.rank]  # as when one has less free memory
            counts = []
            while sum(counts) < 5:
                counts.append(run.advance(5 - sum(counts))[0])
            return counts, gpuboost.Booster.from_model(run.model())

    (counts, booster), (other_counts, _) = (f.result() for f in on_two_workers(cpu_backend, grow))
    assert counts == other_counts == [1, 2, 2]
    assert_same_model(booster, fit(x, y, 5, **params))


def test_workers_with_sparse_rows_grow_the_model_of_the_dense_table(cpu_backend, monkeypatch):
    monkeypatch.setattr(cuts, "sample_size", lambda _: 128)  # so each finds missed values
    x, y = sparse_table(0)
    params = {"device": "cpu", "max_depth": 3, "nthread": 1}
    booster = fit_in_two(cpu_backend, partial(Fit, Params.parse(params), 1), 200, x, y)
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
    job = partial(Fit, start.params.updated(settings), 2, start=start.model)
    booster = fit_in_two(cpu_backend, job, 100, ensembles.X[500:], ensembles.REAL[500:])
    alone = ensembles.fit(settings, 2, rows=ensembles.TEST, xgb_model=start)
    assert ensembles.nodes(booster) == ensembles.nodes(alone)


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:pseudohubererror"])
def test_workers_meet_outliers_as_one_worker_does(cpu_backend, objective):
    x, y = table(0, 200, 3)
    y, weights = y + 1e4 * (x[:, 0] > 1.5), np.r_[1.0 + np.arange(100) % 7, np.ones(100)]
    params = {"objective": objective, "device": "cpu", "max_depth": 3, "nthread": 1}
    booster = fit_in_two(cpu_backend, partial(Fit, Params.parse(params), 3), 100, x, y, weights)
    assert_same_model(booster, gpuboost.train(params, gpuboost.DMatrix(x, y, weight=weights), 3))


def test_weights_on_only_one_worker_are_refused_on_all(cpu_backend):
    x, y = table(0, 100, 3)

    def run(workers):
        matrix = gpuboost.DMatrix(x, y, weight=np.full(100, 2.0) if workers.rank else None)
        Fit(Params.parse({"device": "cpu"}), 1).run(matrix, [], workers=workers)

    errors = on_two_workers(cpu_backend, run)
    assert all("Every worker must give weight" in str(each.exception()) for each in errors)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_workers_with_weighted_categories_grow_the_model_of_one(cpu_backend, objective):
    frame, signal = make_frame()
    weights, labels = np.exp(signal + np.cos(np.arange(len(signal)))), signal > 1
    params = {"device": "cpu", "objective": objective, "max_depth": 3, "nthread": 1}
    job = partial(Fit, Params.parse(params), 1)
    booster = fit_in_two(cpu_backend, job, 200, frame, labels, weights)
    alone = gpuboost.train(params, gpuboost.DMatrix(frame, labels, weight=weights), 1)
    assert np.array_equal(booster.predict(frame), alone.predict(frame))


def test_workers_that_each_hold_one_class_of_a_tally_grow_the_model_of_one(cpu_backend):
    frame, labels, counts, _ = tally(40, 3)
    params = {"device": "cpu", "objective": "binary:logistic", "max_depth": 3, "nthread": 1}
    job = partial(Fit, Params.parse(params), 2)
    booster = fit_in_two(cpu_backend, job, 120, frame, labels, counts)
    alone = gpuboost.train(params, gpuboost.DMatrix(frame, labels, weight=counts), 2)
    assert np.array_equal(booster.predict(frame), alone.predict(frame))
