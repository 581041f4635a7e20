"""The pictures of `evaluate --plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from gpuboost.cli.decisions import Decision
from gpuboost.cli.scores import Scored
from gpuboost.explain.plots import IDEAL_LINE, PLAIN_TEXT, label_axes
from gpuboost.explain.wording import amount_text, shortened

PANEL_INCHES = 4.4
MOST_POINTS = 5000  # more would hide each other
CALIBRATION_BINS = 10
NAME_LETTERS = 24


def of_regression(scored: Scored, target: str, quantiles: Sequence[str], path: Path) -> None:
    figure, (points, errors) = _panels(2, PANEL_INCHES)
    predictions, name = scored.predictions(), shortened(target, NAME_LETTERS)
    some = np.random.default_rng(0).permutation(len(predictions))[:MOST_POINTS]
    differences = predictions - scored.labels[:, None]
    edges = np.histogram_bin_edges(differences, 40).tolist()
    for values, difference in zip(predictions.T, differences.T, strict=True):
        points.scatter(values[some], scored.labels[some], s=9, alpha=0.5, lw=0)
        errors.hist(difference, edges, weights=scored.weights, alpha=0.7)
    if predictions.shape[1] > 1:
        points.legend(quantiles, title="Quantile", markerscale=2)
    points.axline((float(scored.labels.mean()),) * 2, slope=1, **IDEAL_LINE)
    errors.axvline(0, **IDEAL_LINE)
    sample = f" ({len(some):,} random rows)" if len(some) < len(predictions) else ""
    label_axes(points, f"Predictions{sample}", f"Predicted {name}", f"Actual {name}")
    label_axes(errors, "Errors", "Predicted minus actual", _counted(scored))
    figure.savefig(path, dpi=150)


def of_classes(
    scored: Scored,
    probabilities: NDArray[np.float64],
    decision: Decision,
    shown: NDArray[np.intp],
    path: Path,
) -> None:
    """`shown` holds the codes of the classes that the confusion matrix has room for."""
    names = [shortened(label, NAME_LETTERS) for label in decision.classes.tolist()]
    is_binary, predicted = len(names) == 2, decision.codes(probabilities)
    figure, axes = _panels(2 + is_binary, max(PANEL_INCHES, 2 + 0.5 * len(shown)))
    _draw_confusion(axes[0], scored, predicted, shown, names)
    if is_binary:
        name, chances = names[decision.favoured], probabilities[:, decision.favoured]
        happened = scored.labels == decision.favoured
        _draw_roc(axes[2], happened, chances, scored.weights, name)
        words = f"Predicted probability of {name}", f"Share that is {name}"
    else:
        happened, chances = scored.labels == predicted, probabilities.max(axis=1)
        words = "Probability of the predicted class", "Share that is right"
    _draw_calibration(axes[1], happened, chances, scored.weights)
    label_axes(axes[1], "Calibration", *words)
    figure.savefig(path, dpi=150)


def _draw_confusion(
    axes: Axes, scored: Scored, predicted: NDArray[Any], shown: NDArray[Any], names: list[str]
) -> None:
    size = len(shown)
    place = np.full(len(names), size)  # the other classes share a row and a column, both cut off
    place[shown] = np.arange(size)
    pairs = place[scored.labels] * (size + 1) + place[predicted]
    counts = np.bincount(pairs, scored.weights, (size + 1) ** 2).reshape(size + 1, -1)
    shares = (counts / counts.sum(axis=1, keepdims=True).clip(1e-300))[:size, :size]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        color = "white" if share > 0.6 else "black"
        text = amount_text(float(counts[row, column]))
        axes.text(column, row, text, color=color, ha="center", va="center", size=9)
    labels = [names[code] for code in shown]
    axes.set_xticks(range(size), labels, rotation=40, ha="right", **PLAIN_TEXT)
    axes.set_yticks(range(size), labels, **PLAIN_TEXT)
    label_axes(axes, f"{_counted(scored)} by class", "Predicted", "Actual")


def _draw_roc(axes: Axes, happened: NDArray[Any], chances: Any, weights: Any, name: str) -> None:
    if 0 < happened.sum() < len(happened):
        axes.plot(*roc_curve(happened, chances, sample_weight=weights)[:2])
    axes.plot([0, 1], [0, 1], **IDEAL_LINE)
    label_axes(axes, f"ROC curve for {name}", "False positive rate", "True positive rate")


def _draw_calibration(axes: Axes, happened: NDArray[Any], chances: Any, weights: Any) -> None:
    """In bins of about as many rows each."""
    edges = np.quantile(chances, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])
    bins = np.searchsorted(edges, chances)
    weights = np.ones(len(bins)) if weights is None else weights
    totals, expected, observed = (np.bincount(bins, weights * x) for x in (1, chances, happened))
    used = totals > 0
    axes.plot(expected[used] / totals[used], observed[used] / totals[used], marker="o")
    axes.axline((float(chances.mean()),) * 2, slope=1, **IDEAL_LINE)


def _panels(count: int, inches: float) -> tuple[Figure, Any]:
    figure = Figure((1.1 * inches * count, inches), layout="constrained")
    return figure, figure.subplots(1, count)


def _counted(scored: Scored) -> str:
    return "Rows" if scored.weights is None else "Weight"
