"""What the sweep times. A job prepares, and returns the work for the clock."""

import contextlib
import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bench.shapes import QUERY_ROWS, Table, make_tables
from bench.sweep_cases import ROUNDS, Trial

Work = Callable[[], object]

MODEL_ROWS = 10_000  # that a model is trained on, where its predictions are what is timed
CATEGORY_LEVELS = (3, 12, 50, 1000)
SHORT_CALLS = 200
REPLAYED_ROUNDS = 2000
DASK_WORKERS = 2


def in_container(table: Table, container: str) -> Table:
    features = table.features
    if container == "sparse":
        features = scipy.sparse.csr_matrix(features)
    elif container != "array":
        features = pd.DataFrame(features).add_prefix("x")
    if container == "categories":
        for name, count in zip(features, CATEGORY_LEVELS, strict=False):
            codes = ((np.tanh(features[name]) + 1) / 2 * count).astype(int) * 7 % count
            features[name] = pd.Categorical.from_codes(codes, [f"v{n}" for n in range(count)])
    return Table(features, table.labels)


def tables_of(trial: Trial) -> list[Table]:
    return [in_container(table, trial.container) for table in make_tables(trial.case.shape)]


def _squared_error(margins: Any, matrix: Any) -> tuple[Any, Any]:
    return margins - matrix.get_label(), np.ones_like(margins)


class Native:
    """Both libraries run the same lines."""

    def __init__(
        self, library: str, trial: Trial, tables: list[Table], threads: int, folder: Path
    ) -> None:
        self.library, self.trial, self.folder = import_module(library), trial, folder
        self.training, self.held_out = tables
        self.threads, self.rounds = threads, trial.timed_rounds
        self.params = trial.case.params | {"device": "cpu", "nthread": threads, "verbosity": 0}
        self.calls = 1  # that the work makes
        self.round_ends: list[tuple[float, float]] = []  # on the CPU's clock and the wall's
        self.cleanup = contextlib.ExitStack()

    @property
    def is_peer(self) -> bool:
        return self.library.__name__ != "gpuboost"

    def cpu_seconds(self) -> float:
        return time.process_time() + sum(os.times()[2:4])  # and that of finished children

    def matrix(self, table: Table, weighted: bool = False, **options: Any) -> Any:
        rows = len(table.labels)
        if self.trial.case.shape.task == "ranking":
            options["group"] = np.full(rows // QUERY_ROWS, QUERY_ROWS)
        if weighted:
            options["weight"] = np.linspace(0.1, 10, rows, dtype=np.float32)
        if not self.is_peer:
            options["device"] = "cpu"  # or it would look for a GPU to bin on
        options |= {"nthread": self.threads, "max_bin": self.params.get("max_bin", 256)}
        return self.library.QuantileDMatrix(
            *vars(table).values(), enable_categorical=True, **options
        )

    def callbacks(self) -> list[Any]:
        """Notes when rounds end, if there are too few to stand for a whole fit."""
        ends = self.round_ends

        class Stopwatch(self.library.callback.TrainingCallback):
            def after_iteration(self, *_: object) -> bool:
                ends.append((time.process_time(), time.perf_counter()))
                return False

        return [Stopwatch()] if self.rounds < self.trial.rounds else []

    @cached_property
    def booster(self) -> Any:
        self.rounds = max(self.trial.rounds // self.trial.outputs, 1)
        rows = MODEL_ROWS * 28 // max(self.trial.case.shape.features, 28)
        return self.library.train(self.params, self.matrix(self.training.head(rows)), self.rounds)

    def fit(self, weighted: bool = False, scored: bool = False, custom: bool = False) -> Work:
        options = {"obj": _squared_error if custom else None, "callbacks": self.callbacks()}

        def work() -> None:
            matrix = self.matrix(self.training, weighted)
            evals = [(self.matrix(self.held_out, ref=matrix), "held_out")] if scored else []
            self.library.train(
                self.params, matrix, self.rounds, evals=evals, verbose_eval=False, **options
            )

        return work

    def cv(self, nfold: int) -> Work:
        library, options = self.library, {"nfold": nfold, "callbacks": self.callbacks()}
        table = vars(self.training).values()
        return lambda: library.cv(self.params, library.DMatrix(*table), self.rounds, **options)

    def predict(self) -> Work:
        booster = self.booster
        return self.repeated(lambda: booster.inplace_predict(self.training.features))

    def explain(self, **flags: Any) -> Work:
        booster, features = self.booster, self.training.features
        return lambda: booster.predict(
            self.library.DMatrix(features, nthread=self.threads), **flags
        )

    def save_and_load(self) -> Work:
        booster, path = self.booster, self.folder / "model.json"
        return lambda: (booster.save_model(path), self.library.Booster(model_file=path))

    def import_library(self) -> Work:
        """With the names that a first fit needs, and the interpreter's own start."""
        program = f"from {self.library.__name__} import Booster, DMatrix, train"
        environment = os.environ | {"PYTHONPYCACHEPREFIX": str(self.folder)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        work = partial(subprocess.run, [sys.executable, "-c", program], check=True, env=environment)
        if self.trial.rounds == ROUNDS:
            work()  # leaves the bytecode that an installed package has
        return work

    def repeated(self, call: Work, rows: int | None = None) -> Work:
        """Few rows are timed as a server meets them: warm, and over many calls."""
        self.calls = min(max(100_000 // (rows or len(self.training.labels)), 1), SHORT_CALLS)
        self.calls = min(self.calls, self.trial.rounds**2)
        if self.calls > 1:
            call()

        def work() -> None:
            for _ in range(self.calls):
                call()

        return work


class Estimator(Native):
    def estimator(self, **options: Any) -> Any:
        options |= {"n_estimators": self.rounds, "n_jobs": self.threads, "device": "cpu"}
        return self.library.XGBClassifier(learning_rate=self.params["eta"], verbosity=0, **options)

    def trained(self) -> Any:
        self.rounds = self.trial.rounds
        return self.estimator().fit(*vars(self.training.head(MODEL_ROWS)).values())

    def fit(self) -> Work:
        estimator = self.estimator(callbacks=self.callbacks())
        return lambda: estimator.fit(self.training.features, self.training.labels)

    def predict(self) -> Work:
        estimator = self.trained()
        return self.repeated(lambda: estimator.predict_proba(self.training.features))

    def one_row(self) -> Work:
        estimator, row = self.trained(), self.training.features[:1]
        return self.repeated(lambda: estimator.predict_proba(row), rows=1)


class Command(Native):
    """From file to file. XGBoost has no such command, so a pandas script stands in."""

    def table_file(self) -> Path:
        path = self.folder / "table.parquet"
        self.training.features.assign(label=self.training.labels.astype(int)).to_parquet(path)
        return path

    def command(self, *arguments: object) -> Work:
        run = import_module("gpuboost.cli.app").run
        for module in ("gpuboost.cli.train", "gpuboost.cli.predict"):
            import_module(module)

        def work() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                if run([*map(str, arguments), "--device", "cpu"]):
                    raise RuntimeError("the command failed")

        return work

    def train(self) -> Work:
        table, model = self.table_file(), self.folder / "model.json"

        def script() -> None:
            frame = pd.read_parquet(table)
            labels, cut = frame.pop("label"), len(frame) * 4 // 5
            matrix = self.matrix(Table(frame[:cut], labels[:cut]))
            evals = [(self.matrix(Table(frame[cut:], labels[cut:]), ref=matrix), "held_out")]
            self.library.train(
                self.params, matrix, self.rounds, evals=evals, verbose_eval=False
            ).save_model(model)

        if self.is_peer:
            return script
        limits = ("--rounds", self.rounds, "--patience", self.rounds)
        params = [f"--param={name}={self.params[name]}" for name in ("eta", "nthread", "max_depth")]
        return self.command("train", table, "--target", "label", "-o", model, *limits, *params)

    def predict(self) -> Work:
        table, model, out = self.table_file(), self.folder / "model.json", self.folder / "p.parquet"
        self.booster.save_model(model)

        def script() -> None:
            booster = self.library.Booster({"nthread": self.threads}, model_file=model)
            scores = booster.inplace_predict(pd.read_parquet(table).drop(columns="label"))
            pd.DataFrame({"prediction": scores}).to_parquet(out)

        return script if self.is_peer else self.command("predict", model, table, "-o", out)


class Dask(Native):
    """A local cluster of processes, whose CPU time counts too."""

    @cached_property
    def client(self) -> Any:
        distributed = import_module("distributed")
        options = {"n_workers": DASK_WORKERS, "threads_per_worker": self.threads}
        client = distributed.Client(host="127.0.0.1", dashboard_address=None, **options)
        self.cleanup.enter_context(client)
        client.run(exec, f"import {self.library.__name__}.dask")
        return client

    def cpu_seconds(self) -> float:
        return time.process_time() + sum(self.client.run(time.process_time).values())

    def spread(self) -> tuple[Any, list[Any]]:
        array, rows = import_module("dask.array"), -(-len(self.training.labels) // DASK_WORKERS)
        parts = [array.from_array(a, (rows, -1)[: a.ndim]) for a in vars(self.training).values()]
        import_module("distributed").wait(parts := self.client.persist(parts))
        return import_module(f"{self.library.__name__}.dask"), parts

    def train(self) -> Work:
        (dask, parts), client, options = self.spread(), self.client, {}
        if self.is_peer:
            options["coll_cfg"] = self.library.collective.Config(tracker_host_ip="127.0.0.1")
        return lambda: dask.train(
            client, self.params, dask.DaskQuantileDMatrix(client, *parts), self.rounds, **options
        )

    def predict(self) -> Work:
        (dask, parts), booster = self.spread(), self.booster
        return lambda: dask.inplace_predict(self.client, booster, parts[0]).compute()


class GpuHost(Native):
    """What the host does for a GPU. The peer is a memory copy, or nothing."""

    def replayed_round(self) -> Work | None:
        """Replays do nothing here, so every round yields the first one's tree again."""
        if self.is_peer:
            return None
        driver = import_module("tests.emulator").install().driver
        capture = driver.capture
        driver.capture = lambda work: (capture(work), lambda: None)[1]
        params, matrix = self.params | {"device": "cuda"}, self.matrix(self.training)
        trainer = import_module("gpuboost.boosting.trainer").Trainer(
            import_module("gpuboost.params").Params.parse(params), matrix
        )
        self.cleanup.enter_context(trainer).advance(2)
        self.calls = self.rounds = min(REPLAYED_ROUNDS, self.trial.rounds**2)

        def work() -> None:
            done = 0
            while done < self.calls:
                done += len(trainer.advance(self.calls - done))
            trainer.model()

        return work

    def prepare_upload(self) -> Work:
        """One thread fills a buffer of the upload's ring, piece by piece."""
        features = self.training.features
        table = import_module("gpuboost.data.containers").read_source(features, np.nan).table()
        pieces = import_module("gpuboost.backends.cpu.features").pieces(*features.shape)
        buffer = features[pieces[0]].copy()

        def work() -> None:
            for rows in pieces:
                out = buffer[: len(features[rows])]
                np.copyto(out, features[rows]) if self.is_peer else table.fill(out, rows.start)

        self.calls = 10
        return lambda: [work() for _ in range(self.calls)]


INTERFACES = {
    "native": Native,
    "estimator": Estimator,
    "command": Command,
    "dask": Dask,
    "gpu host": GpuHost,
}
