"""What a case is, and one library's side of it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.losses import held_out_loss
from bench.machine import Machine
from bench.shapes import QUERY_ROWS, Shape, Table, make_tables

OBJECTIVES = {
    "binary": "binary:logistic",
    "regression": "reg:squarederror",
    "counts": "count:poisson",
    "classes": "multi:softprob",
    "ranking": "rank:ndcg",
    "times": "survival:cox",
}
WARM_UP_ROUNDS = 3


class Work:
    """`run` is timed. Each other figure is then computed from what it returned."""

    def __init__(self, run: Callable[[], Any], **figures: Callable[[Any], Any]) -> None:
        self.run, self.figures = run, figures


Job = Callable[["Contender"], Work]  # called before every timing; what it prepares is not timed


@dataclass(frozen=True)
class Case:
    name: str
    job: Job
    shape: Shape
    options: dict[str, Any] = field(default_factory=dict)  # parameters of training
    rounds: int = 100
    peer: str | None = "xgboost"
    peer_job: Job | None = None  # if the peer cannot run the same lines
    warm_up: bool = True  # which also measures the peak of memory
    streamed: bool = False  # its table is never made whole

    @property
    def params(self) -> dict[str, Any]:
        params = {"objective": OBJECTIVES[self.shape.task], "max_depth": 6, "eta": 0.1}
        if self.shape.task == "classes":
            params["num_class"] = self.shape.classes
        return params | self.options

    def sized(self, rows: int) -> "Case":
        rows = max(rows // QUERY_ROWS, 1) * QUERY_ROWS
        return replace(self, shape=replace(self.shape, rows=rows))

    def brief(self) -> "Case":
        return replace(self, rounds=min(self.rounds, WARM_UP_ROUNDS))

    def toy(self) -> "Case":
        shape = replace(self.shape, rows=3 * QUERY_ROWS, features=12)
        shape = replace(shape, classes=min(shape.classes, 3), entries=min(shape.entries, 3))
        shape = replace(shape, categories=tuple(min(count, 9) for count in shape.categories))
        options = self.options | {"max_depth": 2}
        options |= {"num_parallel_tree": 2} if "num_parallel_tree" in options else {}
        return replace(self, shape=shape, options=options, rounds=2, warm_up=False)


class Contender(ExitStack):
    """gpuboost and XGBoost run the same lines here, which are XGBoost's fastest."""

    def __init__(self, name: str, case: Case, machine: Machine, threads: int = 0) -> None:
        super().__init__()
        self.name, self.case, self.machine, self.threads = name, case, machine, threads
        self.library, self.is_peer = import_module(name), name != "gpuboost"
        self.device = machine.peer_device if self.is_peer else machine.device
        self.params = case.params | {"device": self.device, "nthread": threads, "verbosity": 0}

    def _table(self, part: int) -> Table:
        table, container = make_tables(self.case.shape)[part], self.case.shape.container
        return table if self.device == "cpu" else self.machine.place(table, container)

    training = cached_property(lambda self: self._table(0))
    held_out = cached_property(lambda self: self._table(1))
    folder = cached_property(lambda self: Path(self.enter_context(TemporaryDirectory())))
    booster = cached_property(lambda self: self.fit())

    def prepare(self) -> Work:
        if not self.case.streamed:
            _ = self.training, self.held_out  # made and placed before the clock starts
        return ((self.is_peer and self.case.peer_job) or self.case.job)(self)

    def readable(self, features: Any) -> Any:
        """A peer's user must cast text to categories."""
        cast = self.is_peer and self.case.shape.container == "text"
        return features.astype(self.case.shape.category_types()) if cast else features

    def queries(self, table: Table) -> Any:
        ranking = self.case.shape.task == "ranking"
        return np.arange(len(table.labels)) // QUERY_ROWS if ranking else None

    def matrix(self, *table: Any, **options: Any) -> Any:
        """Binned. `table` is features and labels, or an iterator."""
        if self.case.shape.task == "ranking":
            options["group"] = np.full(len(table[1]) // QUERY_ROWS, QUERY_ROWS)
        if not self.is_peer:
            options["device"] = self.device  # or it would look for a GPU to bin on
        options |= {"max_bin": self.params.get("max_bin", 256), "nthread": self.threads or None}
        data, *labels = table
        return self.library.QuantileDMatrix(
            self.readable(data), *labels, enable_categorical=True, **options
        )

    def training_matrix(self, **options: Any) -> Any:
        return self.matrix(self.training.features, self.training.labels, **options)

    def train(self, matrix: Any, rounds: int | None = None, **options: Any) -> Any:
        rounds = rounds or self.case.rounds
        return self.library.train(self.params, matrix, rounds, verbose_eval=False, **options)

    def fit(self, rounds: int | None = None, **options: Any) -> Any:
        """From the raw table to a model, binning included."""
        return self.train(self.training_matrix(), rounds, **options)

    def estimator(self) -> Any:
        params = self.params | {"n_estimators": self.case.rounds, "enable_categorical": True}
        params |= {"learning_rate": params.pop("eta"), "n_jobs": params.pop("nthread") or None}
        classifies = self.case.shape.task in ("binary", "classes")
        return (self.library.XGBClassifier if classifies else self.library.XGBRegressor)(**params)

    def loss_of(self, predict: Callable[[Any], Any]) -> float:
        table = make_tables(self.case.shape)[1]
        predictions = predict(self.readable(self.held_out.features))
        predictions = predictions if isinstance(predictions, np.ndarray) else predictions.get()
        objective = self.params["objective"]
        return held_out_loss(objective, table.labels, predictions, self.queries(table))

    def loss(self, booster: Any) -> float:
        return self.loss_of(booster.inplace_predict)

    def round_seconds(self, matrix: Any) -> float:
        """The cost of one more round, on a matrix that has been trained on before."""
        _, one, many = (
            self.machine.timed(lambda rounds=rounds: self.train(matrix, rounds))[0]
            for rounds in (1, 1, self.case.rounds)
        )
        return (many - one) / max(self.case.rounds - 1, 1)
