"""What the benchmark times. A job prepares, and returns the work for the clock."""

import io
import os
import statistics
import subprocess
import sys
import time
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import gpuboost
from bench.contender import WARM_UP_ROUNDS, Contender, Work
from bench.machine import ROOT
from bench.shapes import make_table, make_tables

PREDICTED_ROWS = 2_000_000
BATCH_ROWS = 250_000
FOLDS = 5
FIRST_FIT = """
import sys, numpy, {name}
features, labels = numpy.load(sys.argv[1]).values()
{name}.train({params}, {name}.QuantileDMatrix(features, labels), {rounds})
"""


def fit(c: Contender) -> Work:
    def predict_seconds(booster: Any) -> float:
        rows = c.training.features[:PREDICTED_ROWS]
        runs = [
            c.machine.timed(lambda: booster.inplace_predict(c.readable(rows))) for _ in range(3)
        ]
        return statistics.median(seconds for seconds, _ in runs)

    def tight_peak_bytes(_: Any) -> int | None:
        if c.is_peer or c.device == "cpu" or c.case.shape.container != "cupy":
            return None
        with gpuboost.memory_limit(_limits(c)["tight"], c.device):
            return c.machine.peak_bytes(lambda: c.fit(WARM_UP_ROUNDS))

    return Work(
        c.fit,
        loss=c.loss,
        predict_seconds=predict_seconds,
        round_seconds=lambda _: c.round_seconds(c.training_matrix()),
        tight_peak_bytes=tight_peak_bytes,
    )


def bare_fit(c: Contender) -> Work:
    return Work(c.fit, loss=c.loss)


def bounded_fit(c: Contender) -> Work:
    labels = make_tables(c.case.shape)[0].labels
    bounds = {
        "label_lower_bound": np.abs(labels),
        "label_upper_bound": np.where(labels > 0, labels, np.inf),
    }
    return Work(lambda: c.train(c.matrix(c.training.features, **bounds)), loss=c.loss)


def fit_to_hits(c: Contender) -> Work:
    hits = (make_tables(c.case.shape)[0].labels > 1).astype(np.float32)
    return Work(lambda: c.train(c.matrix(c.training.features, hits)), loss=c.loss)


def scored_fit(c: Contender) -> Work:
    def run() -> Any:
        matrix = c.training_matrix()
        held_out = c.matrix(c.held_out.features, c.held_out.labels, ref=matrix)
        return c.train(matrix, evals=[(held_out, "held_out")])

    return Work(run, loss=c.loss)


def weighted_fit(c: Contender) -> Work:
    weights = np.linspace(0.1, 10, c.case.shape.rows, dtype=np.float32)
    return Work(lambda: c.train(c.training_matrix(weight=weights)), loss=c.loss)


def custom_objective(c: Contender) -> Work:
    labels = make_tables(c.case.shape)[0].labels
    return Work(lambda: c.fit(obj=lambda margins, _: (margins - labels, np.ones_like(margins))))


def refresh(c: Contender) -> Work:
    """XGBoost refreshes only on the CPU, from a `DMatrix`."""
    start, table = c.booster, make_tables(c.case.shape)[0]
    params = c.params | {"process_type": "update", "updater": "refresh"}
    params |= {"device": "cpu"} if c.is_peer else {}

    def run() -> Any:
        matrix = c.library.DMatrix(table.features, table.labels)
        return c.library.train(params, matrix, c.case.rounds, xgb_model=start)

    return Work(run, loss=c.loss)


def feature_weighted_fit(c: Contender) -> Work:
    weights = np.linspace(1, 4, c.case.shape.features)
    return Work(lambda: c.train(c.training_matrix(feature_weights=weights)), loss=c.loss)


def update_loop(c: Contender) -> Work:
    def run() -> Any:
        matrix = c.training_matrix()
        booster = c.library.Booster(c.params, [matrix])
        for iteration in range(c.case.rounds):
            booster.update(matrix, iteration)
        return booster

    return Work(run, loss=c.loss)


def _limits(c: Contender) -> dict[str, int]:
    sizes = gpuboost.estimate_memory(c.case.params, c.case.shape.rows, c.case.shape.features)
    return vars(sizes) | {"halfway": (sizes.tight + sizes.paged) // 2}


def limited_fit(c: Contender, layout: str) -> Work:
    """With a layout's estimate as the limit on GPU memory."""
    limit = _limits(c)[layout]

    def run() -> Any:
        with gpuboost.memory_limit(None if layout == "fast" else limit, c.device):
            return c.fit()

    return Work(run, loss=c.loss, estimate_bytes=lambda _: limit)


def streamed_fit(c: Contender) -> Work:
    """Each pass makes its batches anew, as reading a file would, and that is timed too."""
    shape = c.case.shape

    class Batches(c.library.DataIter):
        def reset(self) -> None:
            self.starts = iter(range(0, shape.rows, BATCH_ROWS))

        def next(self, input_data: Any) -> bool:
            if (start := next(self.starts, None)) is not None:
                batch = make_table(replace(shape, rows=min(BATCH_ROWS, shape.rows - start)), start)
                input_data(data=batch.features, label=batch.labels)
            return start is not None

    (batches := Batches()).reset()
    return Work(lambda: c.train(c.matrix(batches)))


def cross_validate(c: Contender) -> Work:
    def run() -> Any:
        matrix = c.library.DMatrix(c.training.features, c.training.labels)
        return c.library.cv(c.params, matrix, c.case.rounds, nfold=FOLDS, as_pandas=False)

    return Work(run, loss=lambda history: float(history["test-logloss-mean"][-1]))


def estimator_fit(c: Contender) -> Work:
    return Work(
        lambda: c.estimator().fit(c.readable(c.training.features), c.training.labels),
        loss=lambda estimator: c.loss(estimator.get_booster()),
    )


def first_prediction(c: Contender) -> Work:
    booster = c.fit()
    return Work(lambda: booster.inplace_predict(c.training.features))


def one_row(c: Contender) -> Work:
    """As a server meets it: warm, and once for each round of the model."""
    estimator, row = estimator_fit(c).run(), c.training.features[:1]
    estimator.predict_proba(row)
    return Work(lambda: [estimator.predict_proba(row) for _ in range(c.case.rounds)])


def explain(c: Contender, flag: str, share: float = 1) -> Work:
    booster, rows = c.booster, c.training.features[: int(share * c.case.shape.rows)]
    return Work(lambda: booster.predict(c.library.DMatrix(rows), **{flag: True}))


def save_and_load(c: Contender, suffix: str) -> Work:
    booster, path = c.booster, c.folder / f"model.{suffix}"
    return Work(lambda: (booster.save_model(path), c.library.Booster(model_file=path)))


def first_fit(c: Contender, cached: bool) -> Work:
    """A new process, with an empty kernel cache or with the one that an earlier process left."""
    np.savez(table := c.folder / "table.npz", **vars(make_tables(c.case.shape)[0]))
    cache = c.folder / str(time.monotonic_ns())
    params = c.params | {"device": c.machine.peer_device}  # a new process has no emulator
    program = FIRST_FIT.format(name=c.name, params=params, rounds=c.case.rounds)
    caches = {name: str(cache / name) for name in ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH")}

    def run() -> None:
        command = [sys.executable, "-c", program, table]
        subprocess.run(command, cwd=ROOT, env=os.environ | caches, check=True)

    if cached:
        run()
    return Work(run)


def _table_file(c: Contender) -> Any:
    path = c.folder / "table.parquet"
    c.training.features.assign(label=c.training.labels.astype(int)).to_parquet(path)
    return path


def command(c: Contender) -> Work:
    """`gpuboost train`, from file to file."""
    main, rounds = import_module("gpuboost.cli").main, c.case.rounds
    words = ["gpuboost", "train", _table_file(c), "--target=label", "-o", c.folder / "model.json"]
    words += [f"--rounds={rounds}", f"--patience={rounds}", f"--device={c.device}"]
    words += [f"--param={name}={c.params[name]}" for name in ("eta", "nthread", "max_depth")]

    def run() -> None:
        try:
            with patch.object(sys, "argv", list(map(str, words))), redirect_stdout(io.StringIO()):
                main()
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError("the command failed") from None

    return Work(run)


def script(c: Contender) -> Work:
    """XGBoost has no command, so a pandas script stands in."""
    path = _table_file(c)

    def run() -> None:
        frame = pd.read_parquet(path)
        labels, cut = frame.pop("label"), len(frame) * 4 // 5
        matrix = c.matrix(frame[:cut], labels[:cut])
        held_out = c.matrix(frame[cut:], labels[cut:], ref=matrix)
        c.train(matrix, evals=[(held_out, "held_out")]).save_model(c.folder / "model.json")

    return Work(run)


def dask_fit(c: Contender) -> Work:
    """On a local cluster of two processes, or of one for a GPU."""
    import dask.array
    import distributed

    c.close()  # the last timing's cluster
    workers, module, options = 2 if c.device == "cpu" else 1, import_module(f"{c.name}.dask"), {}
    cluster = {"n_workers": workers, "threads_per_worker": c.threads or None}
    client = distributed.Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", **cluster)
    c.enter_context(client)
    if c.is_peer:
        options["coll_cfg"] = c.library.collective.Config(tracker_host_ip="127.0.0.1")
    chunks = (c.case.shape.rows // workers, -1)
    parts = [dask.array.from_array(a, chunks[: a.ndim]) for a in vars(c.training).values()]
    distributed.wait(parts := client.persist(parts))

    def run(rounds: int = c.case.rounds) -> Any:
        matrix = module.DaskQuantileDMatrix(client, *parts)
        return module.train(client, c.params, matrix, rounds, **options)["booster"]

    run(1)
    return Work(run, loss=c.loss)
