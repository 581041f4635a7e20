"""scikit-learn's scorers that one of our metrics can stand in for, where the margins are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.boosting.trainer import Trainer
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics import Accumulator, make_metric
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives import make_objective
from gpuboost.params import Task
from gpuboost.sklearn.base import GPUBoostModel
from gpuboost.sklearn.rows import Rows
from gpuboost.training.classes import find_classes, read_labels
from gpuboost.training.fit import Fit
from gpuboost.training.loop import Candidate, boost
from gpuboost.training.progress import ProgressBar


class StandIn(NamedTuple):
    metric: str
    to_score: Callable[[Floats, DMatrix], Floats] = lambda values, matrix: -values


def _same(values: Floats, matrix: DMatrix) -> Floats:
    return values


def _accuracy(errors: Floats, matrix: DMatrix) -> Floats:
    """From whole counts where there are any, so that candidates tie as in scikit-learn."""
    rows = matrix.num_row()
    return 1 - errors if matrix.get_weight().size else (rows - np.rint(errors * rows)) / rows


def _r2(root_errors: Floats, matrix: DMatrix) -> Floats:
    labels, weights = matrix.get_label(), matrix.get_weight()
    mean = partial(np.average, weights=weights if weights.size else None)
    return np.asarray(1 - root_errors**2 / mean((labels - mean(labels)) ** 2))


# None is the estimator's own `score`.
FOR_NUMBERS = {
    **dict.fromkeys((None, "r2"), StandIn("rmse", _r2)),
    "neg_mean_squared_error": StandIn("rmse", lambda values, matrix: -(values**2)),
    "neg_root_mean_squared_error": StandIn("rmse"),
    "neg_mean_absolute_error": StandIn("mae"),
    "neg_mean_absolute_percentage_error": StandIn("mape"),
}
FOR_CLASSES = {
    Task.BINARY.value: {
        **dict.fromkeys((None, "accuracy"), StandIn("error", _accuracy)),
        "neg_log_loss": StandIn("logloss"),
        "roc_auc": StandIn("auc", _same),
        "average_precision": StandIn("aucpr", _same),
    },
    Task.MULTICLASS.value: {
        **dict.fromkeys((None, "accuracy"), StandIn("merror", _accuracy)),
        "neg_log_loss": StandIn("mlogloss"),
    },
}


class _Measured(Candidate):
    """Its margins are measured once, when it stops."""

    measures: list[tuple[str, Accumulator, Array]]  # a set, and where all candidates' sums go

    def leave(self) -> None:
        super().leave()
        for name, accumulator, sums in self.measures:
            accumulator.measure(self.trainer.margins_of(name, self.index))
            self.trainer.backend.copy(accumulator.sums, sums[self.index])


@dataclass(frozen=True, eq=False)
class DeviceScores:
    stand_ins: dict[str | None, StandIn]  # by key in `cv_results_`; None for a lone score
    evals: list[tuple[DMatrix, str]]

    def after_boosting(
        self, trainer: Trainer, rounds: Sequence[int], bar: ProgressBar
    ) -> list[dict[str, Any]]:
        """Each candidate's scores, by set."""
        backend, count, measures = trainer.backend, len(rounds), {}
        for matrix, name in self.evals:
            targets = matrix.targets(backend)
            for metric_name in {each.metric for each in self.stand_ins.values()}:
                metric = make_metric(metric_name, trainer.objective.params, trainer.objective)
                bound = metric.bind(backend, targets)
                sums = backend.empty((count, *bound.sums.shape), np.int64)
                measures[name, metric_name] = name, bound, sums
        candidates, listed = [], list(measures.values())
        for index in range(count):
            candidates.append(_Measured(trainer, index, (), {}, {}))
            candidates[-1].measures = listed
        try:
            boost(trainer, dict.fromkeys(candidates), rounds, bar)
        finally:
            listed.clear()  # the bar keeps the candidates

        found: list[dict[str, Any]] = [{name: {} for _, name in self.evals} for _ in rounds]
        for matrix, name in self.evals:
            for key, (metric_name, to_score) in self.stand_ins.items():
                _, bound, sums = measures[name, metric_name]
                scores = to_score(bound.finish(backend.download(sums)), matrix).tolist()
                for own, score in zip(found, scores, strict=True):
                    own[name] = score if key is None else {**own[name], key: score}
        return found


def device_scores(
    scoring: Any, estimator: GPUBoostModel, fit: Fit, sets: dict[str, Rows]
) -> DeviceScores | None:
    """None if a scorer needs the fitted estimator, or has rules of its own for these labels."""
    params, classes = fit.params, fit.fields["classes"]
    table = FOR_NUMBERS if classes is None else FOR_CLASSES.get(params.objective, {})
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    named = scoring if isinstance(scoring, Mapping) else {None: scoring}
    is_known = all(isinstance(name, str | None) and name in table for name in named.values())
    stops_early = bool(fit.callbacks)  # the margins are then past the best round
    if params.traits.censoring is not None:
        return None
    if not is_known or stops_early or (classes is None and params.output_count(1) > 1):
        return None
    if "average_precision" in named.values() and classes.tolist()[-1] != 1:
        return None  # it takes the label 1 as the positive one
    for name in params.metric_names:  # unused here, but a wrong one fails a fit
        make_metric(name, params, make_objective(params))
    evals = []
    for name, rows in sets.items():
        if classes is not None:
            own, codes = find_classes(read_labels(rows.y))
            if not np.array_equal(own, classes):
                return None
            rows = replace(rows, y=codes)
        matrix = estimator._matrix(rows)
        if not _varies(matrix.get_label(), matrix.get_weight()):
            return None
        evals.append((matrix, name))
    return DeviceScores({key: table[name] for key, name in named.items()}, evals)


def _varies(labels: NDArray[Any], weights: NDArray[Any]) -> bool:
    """Whether there is one label column, and the rows that count differ in it."""
    counted = labels[weights > 0] if weights.size else labels
    return labels.ndim == 1 and bool((counted != counted[:1]).any())
