"""`gpuboost evaluate`: a saved model's scores on a labelled file."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.cli.dataset import Dataset, Roles
from gpuboost.cli.decisions import Decision, is_classifier
from gpuboost.cli.labels import are_texts, check_domain, match_labels
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.output import new_file
from gpuboost.cli.scores import Scored, score_text
from gpuboost.cli.terminal import say, show_table
from gpuboost.cli.trained import Trained, open_model
from gpuboost.model.model import Model
from gpuboost.params import Task
from gpuboost.training.classes import probability_model

SHOWN_CLASSES = 20


@dataclass(frozen=True)
class Request:
    target: str | None  # by default, that of training
    weight: str | None
    metrics: Sequence[str]  # beside the usual ones
    threshold: str | None
    plot: Path | None
    skip_unlabelled: bool


def evaluate_file(
    model_path: Path, data: Path, request: Request, options: ReadOptions, device: str
) -> None:
    if request.plot is not None:  # a lack of matplotlib shows before a large file is read
        from gpuboost.cli import score_plots
    model = open_model(model_path, device)
    model = probability_model(model) if is_classifier(model) else model
    decision = Decision.of(model, request.threshold)
    _check_can_be_scored(model, decision)
    classes = None if decision is None else decision.classes
    target = request.target or model.attributes.get("target")
    if target is None:
        raise ValueError("This model does not name its target; pass --target with the column.")
    roles = Roles(target, request.weight).for_scoring(classes is not None and are_texts(classes))
    plot = nullcontext() if request.plot is None else new_file(request.plot, [model_path, data])
    with plot as scratch, Dataset(data, roles, options, Trained.of(model)) as dataset:
        rows = match_labels(dataset, classes, request.skip_unlabelled)
        check_domain(rows, model.params)
        scored = Scored(model, rows)
        metrics = [*model.params.metric_names, *_usual_metrics(model, decision), *request.metrics]
        scores, constant = scored.of_model(metrics), scored.of_constant(metrics)
        say(f"Rows:     {rows.count:,} with the target {dataset.target!r}{rows.left_out()}")
        lines = [[name, score_text(scores[name]), score_text(constant[name])] for name in scores]
        show_table([["Metric", "Model", "Constant"], *lines])
        if decision is None:
            if scratch is not None:
                names = [str(alpha) for alpha in model.params.levels]
                score_plots.of_regression(scored, dataset.target, names, scratch)
        else:
            probabilities = decision.probabilities(scored.predictions())
            predicted = decision.codes(probabilities)
            shown = np.sort(
                np.argsort(-_totals(scored, scored.labels, decision), kind="stable")[:SHOWN_CLASSES]
            )
            _show_classes(scored, predicted, decision, shown)
            if scratch is not None:
                score_plots.of_classes(scored, probabilities, decision, shown, scratch)
    if request.plot is not None:
        say(f"Saved {request.plot}")


def _check_can_be_scored(model: Model, decision: Decision | None) -> None:
    traits = model.params.traits
    has_one_target = model.output_count == 1 or decision or model.params.levels
    if traits.censoring is not None:
        raise ValueError("Only the Python interface scores a model of censored times.")
    if traits.task == Task.RANKING or not has_one_target:
        raise ValueError("Only the Python interface scores a ranking, or several targets.")


def _usual_metrics(model: Model, decision: Decision | None) -> list[str]:
    if decision is None:
        return ["rmse", "mae"] if model.output_count == 1 else []
    if model.output_count > 1:
        return ["mlogloss", "auc", *["merror"] * (decision.threshold is None)]
    error = "error"
    if (threshold := decision.threshold) is not None:
        error += f"@{threshold if decision.favoured else 1 - threshold:.12g}"
    return ["logloss", "auc", "aucpr", error]


def _totals(scored: Scored, codes: NDArray[Any], decision: Decision, counts: Any = 1) -> Any:
    """The weight of the rows that count, by code."""
    weights = np.ones(len(codes)) if scored.weights is None else scored.weights
    return np.bincount(codes, weights * counts, len(decision.classes))


def _show_classes(
    scored: Scored, predicted: NDArray[np.intp], decision: Decision, shown: NDArray[np.intp]
) -> None:
    labels = scored.labels
    right = _totals(scored, labels, decision, predicted == labels)
    with np.errstate(invalid="ignore"):
        shares = [right / _totals(scored, codes, decision) for codes in (predicted, labels)]
    rows = np.bincount(labels, minlength=len(decision.classes))
    lines = [
        [str(decision.classes[code]), f"{rows[code]:,}", *(score_text(s[code]) for s in shares)]
        for code in shown
    ]
    show_table([["Class", "Rows", "Precision", "Recall"], *lines])
    if len(shown) < len(decision.classes):
        say(f"These are the {len(shown)} commonest of {len(decision.classes):,} classes.")
