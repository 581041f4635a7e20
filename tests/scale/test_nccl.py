"""Sums from GPU to GPU, with no Dask."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import gpuboost
from gpuboost.backends.contracts.workers import ALONE
from gpuboost.backends.cuda.nccl import NcclWorkers
from gpuboost.callback import TrainingCallback
from gpuboost.params import Params
from gpuboost.training.fit import Fit
from tests.boosting.fits import assert_same_model, fit, table
from tests.emulator import EmulatedBackend


@pytest.fixture(params=[pytest.param("cuda_backend", marks=pytest.mark.gpu), "emulator"])
def one_rank(request):
    backend = request.getfixturevalue(request.param)
    if backend.device.driver.group_address() is None:
        pytest.skip("needs NCCL")
    workers = NcclWorkers(backend.device, ALONE)
    workers.connect()
    yield backend, workers
    workers.close()


def test_one_rank_sums_all_64_bits_and_grows_the_same_model(one_rank):
    backend, workers = one_rank
    values = np.array([-(2**62), 2**62 + 1, 0, -1], np.int64)
    array = backend.upload(values)
    workers.all_reduce(array)
    np.testing.assert_array_equal(backend.download(array), values)

    x, y = table(0, 2000, 5)
    params = {"max_depth": 3, "verbosity": 0}
    job = Fit(Params.parse({"device": "cuda", **params}), 1)
    booster = job.run(gpuboost.DMatrix(x, y), [], workers=workers)
    assert_same_model(booster, fit(x, y, 1, device="cpu", **params))


def test_a_closed_group_refuses_work(one_rank):
    backend, workers = one_rank
    workers.close("Worker 1 is lost.")
    with pytest.raises(ConnectionError, match="Worker 1 is lost"):
        workers.all_reduce(backend.empty(1, np.int64))


class OthersAreLost:
    rank, count = 0, 2

    def gather(self, value):
        return [value, None]


def test_closing_ends_the_wait_for_a_worker_that_never_joins(monkeypatch):
    backend, hosts, may_join = EmulatedBackend(), OthersAreLost(), threading.Event()
    monkeypatch.setattr(backend.driver, "new_group", str)
    is_joining, late = threading.Event(), StuckInACall()

    def join_group(*_):
        is_joining.set()
        may_join.wait()
        return late

    monkeypatch.setattr(backend.driver, "join_group", join_group)
    workers = NcclWorkers(backend.device, hosts)
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(workers.connect)
        is_joining.wait()
        workers.close("Worker 1 is lost.")
        with pytest.raises(ConnectionError, match="Worker 1 is lost"):
            connecting.result(10)
    may_join.set()
    assert late.is_aborted.wait(10)


class StuckInACall:
    """A blocking communicator whose first sum waits to connect to a lost worker."""

    def __init__(self):
        self.has_entered, self.may_return, self.is_aborted = (threading.Event() for _ in range(3))

    def all_reduce(self, array):
        self.has_entered.set()
        self.may_return.wait()

    def abort(self):
        self.is_aborted.set()


def connected(communicator, monkeypatch):
    backend = EmulatedBackend()
    monkeypatch.setattr(backend.driver, "new_group", str)
    monkeypatch.setattr(backend.driver, "join_group", lambda *_: communicator)
    workers = NcclWorkers(backend.device, ALONE)
    workers.connect()
    return backend, workers


def test_a_stuck_call_ends_the_fit_and_is_never_aborted_from_under_nccl(monkeypatch):
    communicator = StuckInACall()
    backend, workers = connected(communicator, monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        summing = pool.submit(workers.all_reduce, backend.empty(1, np.int64))
        communicator.has_entered.wait()
        workers.close("Worker 1 is lost.")
        error, was_aborted = summing.exception(10), communicator.is_aborted.is_set()
        communicator.may_return.set()
    assert isinstance(error, ConnectionError) and not was_aborted
    assert communicator.is_aborted.wait(10)


def test_no_call_is_made_behind_an_unfinished_sum(monkeypatch):
    """It could block on a full stream, and then nothing could abort that sum."""
    steps = []
    communicator = SimpleNamespace(
        all_reduce=lambda array: steps.append("sum"), abort=lambda: steps.append("abort")
    )
    backend, workers = connected(communicator, monkeypatch)
    event = SimpleNamespace(synchronize=lambda: steps.append("wait"))
    monkeypatch.setattr(backend.driver, "record", lambda: event)
    for _ in range(2):
        workers.all_reduce(backend.empty(1, np.int64))
    workers.close()
    assert steps == ["sum", "wait", "sum", "abort"]


def test_trees_grown_from_abandoned_sums_reach_no_callback(emulator, monkeypatch):
    """An aborted sum ends quietly and unfinished, so a checkpoint of its tree would be wrong."""
    workers, heard = NcclWorkers(emulator.device, ALONE), []
    workers.connect()
    histogram_cells = 2 * 32 * 256
    all_reduce = workers.all_reduce

    def abandon_the_last_sum(array):
        all_reduce(array)
        if array.size == histogram_cells:
            workers.close("Worker 1 is lost.")

    class Listener(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            heard.append(epoch)

    monkeypatch.setattr(workers, "all_reduce", abandon_the_last_sum)
    job = Fit(Params.parse({"device": "cuda", "max_depth": 1}), 1, [Listener()])
    with pytest.raises(ConnectionError, match="Worker 1 is lost"):
        job.run(gpuboost.DMatrix(*table(0, 2000, 5)), [], workers=workers)
    assert heard == []
