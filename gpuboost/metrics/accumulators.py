"""What a metric becomes on one set of rows: sums that are made where the margins are."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.metrics import CurveSettings, ErrorFormula, ErrorKind
from gpuboost.backends.contracts.objectives import Link
from gpuboost.backends.contracts.ranking import QueryScore
from gpuboost.backends.contracts.sums import SUM_WORDS, sum_values
from gpuboost.backends.contracts.survival import AftTerm
from gpuboost.backends.contracts.targets import Targets
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.ranking import NO_CUTOFF, queries_of_members, relevance_of
from gpuboost.objectives.survival import aft_of, risk_sets_of_members
from gpuboost.params import Params
from gpuboost.params.domains import ZERO_OR_ONE

ROOTED = (ErrorKind.SQUARED_ERROR, ErrorKind.SQUARED_LOG_ERROR)


class Accumulator:
    """By default a weighted mean for each member: exact sums of terms and of weights."""

    capturable = True

    def __init__(self, rows: LabelledRows, shape: tuple[int, ...] = (2,)) -> None:
        self.rows = rows
        self.sums: Array = rows.backend.empty(
            (rows.targets.member_count, *shape, SUM_WORDS), np.int64
        )

    def measure(self, margins: Array) -> None:
        """Enqueue the work that turns margins [trees, rows] into `sums`, on every worker."""
        self.rows.backend.zero(self.sums)
        self._add_up(margins)
        self.rows.workers.all_reduce(self.sums)

    def finish(self, host_sums: NDArray[np.int64]) -> Floats:
        """Each member's score from host copies of `sums`, copy by copy; NaN if not defined."""
        with np.errstate(all="ignore"):
            return self._score(sum_values(host_sums.reshape(-1, *self.sums.shape[1:])))

    def _add_up(self, margins: Array) -> None:
        raise NotImplementedError

    def _score(self, totals: Floats) -> Floats:
        return totals[:, 0] / totals[:, 1]


class MeanAccumulator(Accumulator):
    """The weighted mean of one error per label."""

    def __init__(self, rows: LabelledRows, kind: ErrorKind, link: Link, parameters: Floats) -> None:
        super().__init__(rows)
        self._formula = ErrorFormula(kind, link, rows.backend.upload(parameters))

    def _add_up(self, margins: Array) -> None:
        self.rows.backend.metrics.sum_errors(self._formula, self.rows.targets, margins, self.sums)

    def _score(self, totals: Floats) -> Floats:
        means = super()._score(totals)
        return np.sqrt(means) if self._formula.kind in ROOTED else means


class QueryAccumulator(Accumulator):
    """A query that no ranking can score counts as `blank`, or not at all if that is None."""

    def __init__(
        self,
        rows: LabelledRows,
        score: QueryScore,
        cutoff: int = NO_CUTOFF,
        exponential: bool = False,
        blank: float | None = None,
    ) -> None:
        super().__init__(rows)
        self._blank = blank
        self._rankers = [
            rows.backend.metrics.ranker(
                queries, rows.targets.labels[0], relevance_of(queries, score, cutoff, exponential)
            )
            for queries in queries_of_members(rows)
        ]

    def _add_up(self, margins: Array) -> None:
        weights = self.rows.targets.weights
        for member, ranker in enumerate(self._rankers):
            ranker.sum_scores(margins[member], weights, self._blank, self.sums[member])


class AftAccumulator(Accumulator):
    """The weighted mean of a term of times between bounds."""

    def __init__(self, rows: LabelledRows, name: str, params: Params, term: AftTerm) -> None:
        super().__init__(rows, (len(AftTerm),))
        self._aft, self._term = aft_of(rows, params, f"The metric {name}"), term

    def _add_up(self, margins: Array) -> None:
        self._aft.sum_terms(margins, None, self.sums)

    def _score(self, totals: Floats) -> Floats:
        return totals[:, self._term] / totals[:, AftTerm.WEIGHT]


class CoxAccumulator(Accumulator):
    """The negative log partial likelihood for each unit of the events' weight."""

    def __init__(self, rows: LabelledRows, name: str) -> None:
        super().__init__(rows)
        self._members, _ = risk_sets_of_members(rows, f"the metric {name}")

    def _add_up(self, margins: Array) -> None:
        for member, risk_sets in enumerate(self._members):
            risk_sets.sum_losses(margins[member], self.sums[member])


def of_areas(outputs: int, as_classes: bool, of_precision: bool, rows: LabelledRows) -> Accumulator:
    """As in XGBoost, rows with query ids get the mean of their queries' areas."""
    if outputs == 1 and any(rows.workers.gather(rows.targets.query_of_row is not None)):
        rows.check(ZERO_OR_ONE, "An area per query")
        score = QueryScore.PRECISION_AREA if of_precision else QueryScore.ROC_AREA
        return QueryAccumulator(rows, score)
    return CurveAccumulator(rows, outputs, as_classes, of_precision)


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
            shape = targets.member_count * output_count, targets.row_count
            self._all_margins = rows.backend.empty(shape, np.float64)
        self._curves = rows.backend.metrics.curves(targets, self._settings)

    def measure(self, margins: Array) -> None:
        backend = self.rows.backend
        if self._all_margins is not None:
            own = slice(self._first_row, self._first_row + margins.shape[1])
            backend.zero(self._all_margins)
            for tree in range(margins.shape[0]):
                backend.copy(margins[tree], self._all_margins[tree][own])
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
