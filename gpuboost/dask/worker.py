"""One worker's part in a fit."""

import pickle
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
from dask.dataframe.dispatch import concat
from distributed import Status, get_worker, secede

from gpuboost import __version__
from gpuboost.backends.contracts.workers import DirectWorkers, Workers
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.booster import Booster
from gpuboost.callback import EvalsLog, TrainingCallback
from gpuboost.dask.exchange import DaskWorkers, lost_worker
from gpuboost.dask.matrix import Reading
from gpuboost.dask.partitions import Part
from gpuboost.data.matrix import DataIter, DMatrix, borrowed_matrix
from gpuboost.data.quantile_matrix import QuantileDMatrix
from gpuboost.training.fit import Fit

WATCH_SECONDS = 0.1
WORKING = (Status.running, Status.paused, Status.closing_gracefully)


@dataclass(frozen=True, eq=False)
class Job:
    """What all workers are told alike."""

    name: str
    addresses: Sequence[str]  # by rank
    worker_ids: Mapping[str, str]  # by address
    fit: Fit
    readings: Sequence[Reading]  # of each matrix; the first is trained on
    evals: Sequence[tuple[int, str]]  # a matrix by its position, and its name


def run_pickled_job(
    pickled: bytes, shares: Sequence[Sequence[Part]]
) -> tuple[Booster, EvalsLog] | None:
    """Fit on this worker's partitions of each matrix. Rank 0 returns the result."""
    job: Job = pickle.loads(pickled)
    worker, params = get_worker(), job.fit.params
    if job.worker_ids[worker.address] != worker.id:  # Dask has given the task to its successor
        raise lost_worker(worker.address)
    task = worker.state.tasks[worker.get_current_task()]
    secede()  # a thread that waits for others must not keep a task of theirs from starting
    params = replace(params, nthread=params.nthread or worker.state.nthreads)
    backend = select_backend(params.device, params.nthread)
    hosts = DaskWorkers(worker, job.name, job.addresses, backend)
    groups: list[DaskWorkers | DirectWorkers] = [hosts]
    with ExitStack() as stack:
        stack.enter_context(_closing_when_cancelled(worker, task, groups))
        workers: Workers = hosts
        _check_alike(hosts, backend)
        if (direct := backend.direct_workers(hosts, stack)) is not None:
            groups.append(workers := direct)
            direct.connect()
        callbacks = [_agreeing(callback, hosts) for callback in job.fit.callbacks]
        fit = replace(job.fit, params=params, callbacks=callbacks)
        matrices: list[DMatrix] = []
        for reading, parts in zip(job.readings, shares, strict=True):
            matrices.append(_matrix(fit, reading, parts, matrices[:1], backend, workers))
        history: EvalsLog = {}
        evals = [(matrices[index], name) for index, name in job.evals]
        booster = fit.run(matrices[0], evals, history, workers)
        hosts.gather(None)  # nobody leaves while another is still summing
    return (booster, history) if hosts.rank == 0 else None


@contextmanager
def _closing_when_cancelled(
    worker: Any, task: Any, groups: list[DaskWorkers | DirectWorkers]
) -> Iterator[None]:
    """The client cancels all tasks when one fails or is lost, as does Dask if the client goes."""
    has_ended = threading.Event()

    def watch() -> None:
        while not has_ended.wait(WATCH_SECONDS):
            if task.state not in ("executing", "long-running") or worker.status not in WORKING:
                for group in groups:
                    group.close("The fit was cancelled.")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()
        for group in groups:
            group.close("The fit has ended.")


def _check_alike(hosts: Workers, backend: Backend) -> None:
    """Workers that differ would sum unlike histograms, or wait for each other in unlike steps."""
    versions, on_gpu = map(set, zip(*hosts.gather((__version__, backend.on_gpu)), strict=True))
    if len(versions) > 1:
        raise ValueError(f"The workers have different versions of gpuboost: {sorted(versions)}.")
    if len(on_gpu) > 1:
        raise ValueError(
            'Only some workers can use a GPU. Pass device="cuda" to learn why, or device="cpu".'
        )


class _Batches(DataIter):
    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__()
        self._parts = parts
        self._remaining = iter(parts)

    def reset(self) -> None:
        self._remaining = iter(self._parts)

    def next(self, input_data: Any) -> bool:
        part = next(self._remaining, None)
        if part is not None:
            input_data(**part)
        return part is not None


def _matrix(
    fit: Fit,
    reading: Reading,
    parts: Sequence[Part],
    training: Sequence[DMatrix],
    backend: Backend,
    workers: Workers,
) -> DMatrix:
    """Partitions are binned one by one, unless a model to continue needs their raw values."""
    if fit.start is not None:
        whole = {name: _concatenated([part[name] for part in parts]) for name in parts[0]}
        return borrowed_matrix(**whole, **reading.options)
    return QuantileDMatrix(
        _Batches(parts),
        max_bin=reading.max_bin or fit.params.max_bin,
        ref=training[0] if training else None,
        nthread=fit.params.nthread,
        device=backend.name,
        workers=workers,
        **reading.options,
    )


def _concatenated(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if hasattr(pieces[0], "iloc"):
        return concat(pieces)
    return da.core.concatenate_lookup.dispatch(type(pieces[0]))(pieces, axis=0)


def _agreeing(callback: TrainingCallback, workers: Workers) -> TrainingCallback:
    """Our own callbacks decide by scores, which all workers share."""
    is_ours = type(callback).__module__ == TrainingCallback.__module__
    return callback if is_ours or workers.count == 1 else _Agreed(callback, workers)


class _Agreed(TrainingCallback):
    """Stops all workers when a user's callback stops one, as a clock may make it."""

    def __init__(self, callback: TrainingCallback, workers: Workers) -> None:
        self._callback, self._workers = callback, workers

    def before_training(self, model: Any) -> Any:
        return self._callback.before_training(model)

    def after_training(self, model: Any) -> Any:
        return self._callback.after_training(model)

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        stops = self._callback.before_iteration(model, epoch, evals_log)
        return any(self._workers.gather(bool(stops)))

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        stops = self._callback.after_iteration(model, epoch, evals_log)
        return any(self._workers.gather(bool(stops)))
