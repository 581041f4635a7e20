"""A metric, and the accumulator that it becomes on one set of rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Domain
from gpuboost.backends.contracts.sums import SUM_WORDS, sum_values
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.protocol import Backend
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.labels import LabelledRows


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    make_accumulator: Callable[[LabelledRows], "Accumulator"]
    domain: Domain
    target_count: int  # label columns
    maximize: bool = False
    # What a GPU holds for each fold: bytes for so many rows, and a number of exact sums.
    workspace_bytes: Callable[[int], int] = lambda row_count: 0
    sum_count: int = 2

    def bind(self, backend: Backend, targets: Targets, workers: Workers = ALONE) -> "Accumulator":
        """Check the labels and allocate what every round needs."""
        if targets.labels.shape[0] != self.target_count:
            raise ValueError(
                f"An evaluation set has {targets.labels.shape[0]} label columns, but the model "
                f"is trained on {self.target_count}."
            )
        rows = LabelledRows(backend, targets, workers)
        rows.check(self.domain, f"The metric {self.name}")
        return self.make_accumulator(rows)


class Accumulator:
    """By default a weighted mean for each fold: exact sums of terms and of weights."""

    capturable = True

    def __init__(self, rows: LabelledRows, shape: tuple[int, ...] = (2,)) -> None:
        self.rows = rows
        self.sums: Array = rows.backend.empty(
            (rows.targets.fold_count, *shape, SUM_WORDS), np.int64
        )

    def measure(self, margins: Array) -> None:
        """Enqueue the work that turns margins [models, rows] into `sums`, on every worker."""
        self.rows.backend.zero(self.sums)
        self._add_up(margins)
        self.rows.workers.all_reduce(self.sums)

    def finish(self, host_sums: NDArray[np.int64]) -> Floats:
        """Each fold's score from a host copy of `sums`; NaN where it is not defined."""
        with np.errstate(all="ignore"):
            return self._score(sum_values(host_sums.reshape(self.sums.shape)))

    def _add_up(self, margins: Array) -> None:
        raise NotImplementedError

    def _score(self, totals: Floats) -> Floats:
        return totals[:, 0] / totals[:, 1]
