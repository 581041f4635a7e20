"""The client's part in a fit: sharing out the rows, and watching the workers."""

import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict

import cloudpickle
from distributed import Client, wait

from gpuboost.backends.interrupts import interruptible
from gpuboost.booster import Booster
from gpuboost.callback import EvalsLog, TrainingCallback
from gpuboost.dask.exchange import add_handler, lost_worker
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import usable_client
from gpuboost.dask.worker import Job, run_pickled_job
from gpuboost.metrics.custom import MetricFunction
from gpuboost.params import Settings
from gpuboost.training.fit import (
    Fit,
    ModelSource,
    ObjectiveFunction,
    all_callbacks,
    fit_params,
    starting_model,
)

WATCH_SECONDS = 0.25


class Trained(TypedDict):
    booster: Booster
    history: EvalsLog


def train(
    client: Client | None,
    params: Settings | None,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: ObjectiveFunction | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: ModelSource | None = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: MetricFunction | None = None,
    coll_cfg: object = None,
    *,
    maximize: bool | None = None,
) -> Trained:
    """As `gpuboost.train`, and with the same model, on all of the client's workers.

    `coll_cfg` sets up XGBoost's own network layer, and has no effect.

    Each worker runs its own copy of `callbacks`, and gives `obj` its own rows, and `custom_metric`
    those of all workers. The first worker prints scores and writes checkpoints. A lost worker is a
    ConnectionError.
    """
    start = starting_model(xgb_model)
    listed = all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    settings = fit_params(params, start, obj is not None)
    fit = Fit(settings, num_boost_round, listed, start, obj, custom_metric)
    return run_fit(client, fit, dtrain, evals or ())


@interruptible
def run_fit(
    client: Client | None, fit: Fit, dtrain: DaskDMatrix, evals: Sequence[tuple[DaskDMatrix, str]]
) -> Trained:
    client = usable_client(client)
    with client.as_current():  # `wait` takes no client
        return _run_on(client, fit, dtrain, evals)


def _run_on(
    client: Client, fit: Fit, dtrain: DaskDMatrix, evals: Sequence[tuple[DaskDMatrix, str]]
) -> Trained:
    matrices = _distinct_matrices(dtrain, evals)
    # After a loss, Dask makes the partitions anew; this also raises if it cannot.
    client.gather([matrix.no_rows for matrix in matrices])
    wait([part for matrix in matrices for part in matrix.parts])
    addresses = _nearest_workers(client, dtrain)
    worker_ids = client.run(add_handler, workers=addresses)
    job = Job(
        f"gpuboost-train-{uuid.uuid4().hex}",
        addresses,
        worker_ids,
        fit,
        [matrix.reading for matrix in matrices],
        [(matrices.index(matrix), name) for matrix, name in evals],
    )
    pickled = cloudpickle.dumps(job)  # so that workers in one process have callbacks of their own
    shares = [matrix.shares(len(addresses)) for matrix in matrices]
    tasks = []
    try:
        for rank, address in enumerate(addresses):
            own = [
                runs[rank] if rank < len(runs) else [matrix.no_rows]
                for matrix, runs in zip(matrices, shares, strict=True)
            ]
            key = f"{job.name}-{rank}"
            tasks.append(client.submit(run_pickled_job, pickled, own, key=key, workers=[address]))
        booster, history = _first_result(client, tasks, addresses)
    finally:
        client.cancel(tasks)
    params = replace(booster.model.params, nthread=fit.params.nthread)
    booster.model = replace(booster.model, params=params)
    return {"booster": booster, "history": history}


def _distinct_matrices(dtrain: object, evals: Sequence[Any]) -> list[DaskDMatrix]:
    if not all(isinstance(entry, tuple | list) and len(entry) == 2 for entry in evals):
        raise TypeError('evals must be a list of pairs, such as [(dvalid, "valid")].')
    matrices = []
    for matrix in (dtrain, *(matrix for matrix, _ in evals)):
        if not isinstance(matrix, DaskDMatrix):
            raise TypeError(f"Training on Dask takes a DaskDMatrix, not {type(matrix).__name__}.")
        matrices.append(matrix)
    return list(dict.fromkeys(matrices))


def _nearest_workers(client: Client, dtrain: DaskDMatrix) -> list[str]:
    """A worker for each share of the rows, in rank order: one that holds much of it already."""
    idle = sorted(client.nthreads())
    if not idle:
        raise ValueError("The Dask cluster has no workers.")
    holders, addresses = client.who_has(dtrain.parts), []
    for share in dtrain.shares(len(idle)):
        held = Counter(address for part in share for address in holders.get(part.key, ()))
        addresses.append(max(idle, key=held.__getitem__))
        idle.remove(addresses[-1])
    return addresses


def _first_result(client: Client, tasks: list[Any], addresses: list[str]) -> Any:
    """Dask would keep a lost worker's task until the worker came back, so look who is there."""
    pending = tasks
    while pending:
        with suppress(TimeoutError):
            wait(pending, WATCH_SECONDS, "FIRST_COMPLETED")
        present = client.nthreads()
        for task, address in zip(tasks, addresses, strict=True):
            if address not in present and (task in pending or task is tasks[0]):
                raise lost_worker(address)
        for task in [task for task in pending if task.done()]:
            if task.status != "finished":
                task.result()  # raises
            pending = [other for other in pending if other is not task]
    return tasks[0].result()
