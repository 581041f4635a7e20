"""Scoring a finished model on labelled rows."""

from collections.abc import Sequence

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
from gpuboost.predict.predictor import backend_for

PATH_LENGTH = 20


def scores(
    model: Model, matrix: DMatrix, rounds: range, custom: CustomMetric | None = None
) -> dict[str, float]:
    """Each of the model's metrics, and then the custom one's, by name, after these rounds."""
    if not isinstance(matrix, DMatrix):
        raise TypeError(f"evaluation needs a DMatrix with labels, not {type(matrix).__name__}")
    params, row_count, matrix = model.params, matrix.num_row(), matrix.with_missing(model.missing)
    objective = make_objective(params, model.output_count)
    backend = backend_for(params, matrix.device, row_count * len(rounds) * model.output_count)
    targets = matrix.targets(backend)
    chunks = matrix.feature_chunks(backend, model.schema)
    margins = predict_margins(backend, model, chunks, row_count, targets.base_margin, rounds)
    found = score_margins(backend, objective, targets, margins, params.metric_names)
    if custom is not None:
        extra = custom.scores(backend, margins, matrix, rounds.stop - 1)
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


def score_line(
    model: Model,
    evals: Sequence[tuple[DMatrix, str]],
    iteration: int,
    function: MetricFunction | None,
    output_margin: bool,
) -> str:
    """XGBoost's line of scores: `[iteration]`, then a tab and `set-metric:value` for each."""
    line = f"[{iteration}]"
    objective = make_objective(model.params, model.output_count)
    custom = None if function is None else CustomMetric(function, objective, output_margin)
    for matrix, set_name in evals:
        found = scores(model, matrix, model.rounds_in(), custom).items()
        line += "".join(f"\t{set_name}-{name}:{value!r}" for name, value in found)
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
