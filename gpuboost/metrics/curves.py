"""Areas under the ROC curve and the precision-recall curve."""

import math
from typing import Any

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.metrics import CurveSettings
from gpuboost.backends.contracts.ranking import QueryScore
from gpuboost.backends.contracts.targets import Targets
from gpuboost.metrics.base import Accumulator
from gpuboost.metrics.ranking import QueryAccumulator
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.labels import ZERO_OR_ONE, LabelledRows


def area_accumulator(
    rows: LabelledRows, output_count: int, as_classes: bool, of_precision: bool
) -> Accumulator:
    """As in XGBoost, rows with query ids get the mean of their queries' areas."""
    if output_count == 1 and any(rows.workers.gather(rows.targets.query_of_row is not None)):
        rows.check(ZERO_OR_ONE, "An area per query")
        return QueryAccumulator(
            rows, QueryScore.PRECISION_AREA if of_precision else QueryScore.ROC_AREA
        )
    return CurveAccumulator(rows, output_count, as_classes, of_precision)


class CurveAccumulator(Accumulator):
    """A curve orders all rows, so each of several workers draws it from every worker's rows."""

    def __init__(
        self, rows: LabelledRows, output_count: int, as_classes: bool, of_precision: bool
    ) -> None:
        super().__init__(rows, (output_count, 3))
        self._settings = CurveSettings(output_count, as_classes, of_precision, rows.weight_scales())
        targets = rows.targets
        self._all_margins: Array | None = None
        if rows.workers.count > 1:
            counts = rows.workers.gather(targets.row_count)
            self._first_row = sum(counts[: rows.workers.rank])
            shared = targets.labels, targets.weights, targets.membership
            labels, weights, membership = map(self._of_all_workers, shared)
            targets = Targets(sum(counts), labels, weights, membership=membership)
            shape = targets.fold_count * output_count, targets.row_count
            self._all_margins = rows.backend.empty(shape, np.float64)
        self._curves = rows.backend.metrics.curves(targets, self._settings)

    def measure(self, margins: Array) -> None:
        backend = self.rows.backend
        if self._all_margins is not None:
            own = slice(self._first_row, self._first_row + margins.shape[1])
            backend.zero(self._all_margins)
            for model in range(margins.shape[0]):
                backend.copy(margins[model], self._all_margins[model][own])
            margins = self._all_margins
            self.rows.workers.all_reduce(margins.view(np.int64))  # adding zeros keeps the bits
        backend.zero(self.sums)
        self._curves.sum_areas(margins, self.sums)

    def _of_all_workers(self, array: Array | None) -> Any:
        backend = self.rows.backend
        parts = self.rows.workers.gather(None if array is None else backend.download(array))
        present = [part for part in parts if part is not None]
        return backend.upload(np.concatenate(present, axis=-1)) if present else None

    def _score(self, totals: Floats) -> Floats:
        """Classes count by their weight, labels equally; one with no curve is left out."""
        area, positive, negative = totals.transpose(2, 0, 1)
        whole = positive if self._settings.of_precision else positive * negative
        shares = (whole > 0) * (positive if self._settings.as_classes else 1.0)
        terms = np.where(whole > 0, area / whole, 0.0) * shares
        return np.asarray(np.divide([*map(math.fsum, terms)], [*map(math.fsum, shares)]))
