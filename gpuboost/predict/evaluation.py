"""Scoring a finished model on labelled rows."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.protocol import Backend
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics import make_metric
from gpuboost.metrics.custom import CustomMetric, MetricFunction
from gpuboost.model import structure
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, make_objective
from gpuboost.predict.inference import predict_margins
from gpuboost.predict.kept import Margins
from gpuboost.predict.predictor import backend_for

PATH_LENGTH = 20


def scores(
    model: Model, matrix: DMatrix, rounds: range, custom: CustomMetric | None = None
) -> dict[str, float]:
    """Each of the model's metrics, and then the custom one's, by name, after these rounds."""
    if not isinstance(matrix, DMatrix):
        raise TypeError(f"evaluation needs a DMatrix with labels, not {type(matrix).__name__}")
    row_count, matrix = matrix.num_row(), matrix.with_missing(model.missing)
    walks = row_count * len(rounds) * model.output_count
    backend = backend_for(model.params, matrix.device, walks)
    base_margin = matrix.base_margin(backend, model.target_names)
    chunks = matrix.for_prediction(model).feature_chunks(backend, model.schema)
    margins = predict_margins(backend, model, chunks, row_count, base_margin, rounds)
    return _scores_of(Margins(backend, margins), model, matrix, rounds.stop - 1, custom)


def _scores_of(
    kept: Margins, model: Model, matrix: DMatrix, last_round: int, custom: CustomMetric | None
) -> dict[str, float]:
    (backend, margins), params = kept, model.params
    matrix = matrix.with_targets(model.target_names)
    objective = make_objective(params, model.output_count)
    found = score_margins(backend, objective, matrix.targets(backend), margins, params.metric_names)
    if custom is not None:
        extra = custom.scores(backend, margins, matrix, last_round)
        found = {name: value for name, value in found.items() if name not in extra} | extra
    return found


def score_margins(
    backend: Backend, objective: Objective, targets: Targets, margins: Array, names: Sequence[str]
) -> dict[str, float]:
    """These metrics of margins [outputs, rows], by name."""
    found = {}
    for name in dict.fromkeys(names):
        accumulator = make_metric(name, objective.params, objective).bind(backend, targets)
        accumulator.measure(margins)
        found[name] = float(accumulator.finish(backend.download(accumulator.sums))[0])
    return found


class Scored(Protocol):
    """A booster, whose model need not be assembled to score margins that it has kept."""

    @property
    def model(self) -> Model: ...

    @property
    def _outline(self) -> Model: ...

    def _kept_margins(self, matrix: object) -> Margins | None: ...

    def num_boosted_rounds(self) -> int: ...


def score_line(
    booster: Scored,
    evals: Sequence[tuple[DMatrix, str]],
    iteration: int,
    function: MetricFunction | None,
    output_margin: bool,
) -> str:
    """XGBoost's line of scores: `[iteration]`, then a tab and `set-metric:value` for each."""
    line, model = f"[{iteration}]", booster._outline
    custom = None
    if function is not None:
        objective = make_objective(model.params, model.output_count)
        custom = CustomMetric(function, objective, output_margin)
    for matrix, set_name in evals:
        if (kept := booster._kept_margins(matrix)) is None:
            found = scores(booster.model, matrix, booster.model.rounds_in(), custom)
        else:
            found = _scores_of(kept, model, matrix, booster.num_boosted_rounds() - 1, custom)
        line += "".join(f"\t{set_name}-{name}:{value!r}" for name, value in found.items())
    return line


def pruning_path(
    model: Model, matrix: DMatrix | None, gammas: Sequence[float] | None
) -> dict[str, list[float]]:
    """Columns of gamma, leaves, and each metric on `matrix`, for the rounds that predict."""
    model = model.within()
    if gammas is None:
        gammas = structure.path_gammas(model.forest, PATH_LENGTH).tolist()
    columns: dict[str, list[float]] = {"gamma": [], "leaves": []}
    for gamma in gammas:
        pruned = structure.prune(model, gamma)
        row = {"gamma": float(gamma), "leaves": int(np.count_nonzero(pruned.forest.is_leaf))}
        if matrix is not None:
            row |= scores(pruned, matrix, pruned.rounds_in())
        for name, value in row.items():
            columns.setdefault(name, []).append(value)
    return columns
