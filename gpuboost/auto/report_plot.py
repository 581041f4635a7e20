"""The pictures of an automatic fit's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuboost.explain.plots import IDEAL_LINE, PLAIN_TEXT, label_axes
from gpuboost.explain.wording import shortened

NAME_LETTERS, AXIS_LETTERS = 24, 50


def draw(metric: str, findings: Mapping[str, Any], feature_count: int) -> Figure:
    figure = Figure((10, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_importance(left, metric, findings["importance"][:feature_count])
    if "errors" in findings:
        _draw_errors(right, findings["errors"])
    else:
        _draw_calibration(right, **findings["calibration"])
    return figure


def _draw_importance(panel: Axes, metric: str, entries: Sequence[Mapping[str, Any]]) -> None:
    places = range(len(entries))
    rises, errors = ([entry[key] for entry in entries] for key in ("rise", "error"))
    panel.barh(places, rises, height=0.7, xerr=errors)
    names = [shortened(entry["feature"], NAME_LETTERS) for entry in entries]
    panel.set_yticks(places, names, **PLAIN_TEXT)
    panel.invert_yaxis()
    panel.axvline(0, color="gray", lw=1)
    across = f"Worsening of {metric} when shuffled, ± standard error"
    label_axes(panel, "Permutation importance, out of fold", across, "")


def _draw_errors(panel: Axes, points: Sequence[Sequence[float]]) -> None:
    predicted, lowest, low, median, high, highest = np.reshape(points, (-1, 6)).T
    panel.fill_between(predicted, lowest, highest, color="C0", alpha=0.15, lw=0, label="90%")
    panel.fill_between(predicted, low, high, color="C0", alpha=0.35, lw=0, label="50%")
    panel.plot(predicted, median, marker="o", ms=4, label="Median")
    panel.axhline(0, **IDEAL_LINE)
    panel.legend()
    label_axes(panel, "Residuals, out of fold", "Prediction", "Actual minus predicted")


def _draw_calibration(panel: Axes, axes: Sequence[str], points: Sequence[Sequence[float]]) -> None:
    expected, observed, errors = np.reshape(points, (-1, 3)).T
    panel.errorbar(expected, observed, errors, marker="o", ms=4)
    panel.axline((expected[0] if points else 0.5,) * 2, slope=1, **IDEAL_LINE)
    across, up = (shortened(words, AXIS_LETTERS) for words in axes)
    label_axes(panel, "Calibration, out of fold", across, up)
