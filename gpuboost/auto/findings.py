"""What a report shows beyond the summary, measured out of fold and kept as plain data."""

import math
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.auto.fit import Search
from gpuboost.auto.rows import Positions
from gpuboost.auto.scoring import margins_of
from gpuboost.auto.suspects import suspects
from gpuboost.backends.select import select_backend
from gpuboost.data.input.tables import DenseTable, stacked
from gpuboost.explain.importance import importance_values
from gpuboost.model.model import Model
from gpuboost.numerics.elementary import Floats
from gpuboost.numerics.random import random_bits
from gpuboost.objectives.base import apply_link
from gpuboost.params import Link

# Of the features with the most gain, so many are shuffled, and so many checked for leaks.
SHUFFLED_FEATURES, CHECKED_FEATURES = 30, 200
# A fold's rows times the table's features. Each shuffled feature predicts those rows once more.
SHUFFLED_CELLS, MIN_SHUFFLED_ROWS = 20_000, 200
CHECKED_ROWS = 10_000
MOST_BINS, MIN_BIN_ROWS = 12, 25
ERROR_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def findings(found: Search) -> dict[str, Any]:
    """No single row's values are kept, since the model's file may be shared."""
    sample = found.view.sample
    models = [found.fold_model(fold) for fold in range(len(found.validation.folds))]
    gains = np.asarray(sum(importance_values(model, "total_gain") for model in models))
    ranked = np.argsort(-gains, kind="stable")
    shuffled = [feature for feature in ranked[:SHUFFLED_FEATURES].tolist() if gains[feature] > 0]
    rows, _ = _some_of(found, np.arange(sample.matrix.num_row()), CHECKED_ROWS)
    checked = np.sort(ranked[:CHECKED_FEATURES])
    return {
        "tested": len(found.validation.tested),
        "importance": _importance(found, models, shuffled) if shuffled else [],
        **suspects(sample, found.validation.folds, rows, checked),
        **_agreement(found),
    }


def _importance(found: Search, models: list[Model], features: list[int]) -> list[dict[str, Any]]:
    """Each feature's mean rise in loss over the folds, and its standard error; largest first."""
    rises = np.array([_rises(found, fold, model, features) for fold, model in enumerate(models)])
    rises = rises[np.isfinite(rises).all(axis=1)]  # a fold that tests one class has no AUC
    if len(rises) < 2:
        return []
    entries: list[dict[str, Any]] = [
        {
            "feature": found.view.sample.schema.display_names[feature],
            "rise": statistics.fmean(own),
            "error": statistics.stdev(own) / math.sqrt(len(own)),
        }
        for feature, own in zip(features, rises.T.tolist(), strict=True)
    ]
    return sorted(entries, key=lambda entry: -entry["rise"])


def _rises(found: Search, fold: int, model: Model, features: list[int]) -> list[float]:
    """How much a fold's loss rises when each feature in turn takes other rows' values."""
    test, count = found.validation.folds[fold].test, model.schema.feature_count
    places, factors = _some_of(found, test, max(SHUFFLED_CELLS // count, MIN_SHUFFLED_ROWS))
    donors = _random_order(found, test, stream=1)[: len(places)]
    source = found.view.sample.source.take(test[np.concatenate([places, donors])])
    own, others = np.split(source.conform(model.schema).table().to_numpy(), 2)
    tables = [DenseTable(own), *(_Shuffled(own, others, feature) for feature in features)]
    scorer = found.validation.scorer.on(found.validation.spans[fold][places])
    weights = factors if scorer.weights is None else factors * scorer.weights
    scorer = replace(scorer, weights=weights)
    plain, *losses = map(scorer.loss, np.hsplit(margins_of(model, stacked(tables)), len(tables)))
    return [loss - plain for loss in losses]


class _Shuffled(DenseTable):
    """`own` with one feature's values from `others`, without a copy of a wide table."""

    def __init__(self, own: Floats, others: Floats, feature: int) -> None:
        super().__init__(own)
        self._feature, self._column = feature, others[:, feature]

    def view(self) -> None:
        return None

    def fill(self, out: Floats, start: int) -> None:
        super().fill(out, start)
        out[:, self._feature] = self._column[start : start + len(out)]


def _random_order(found: Search, rows: Positions, stream: int) -> Positions:
    key = random_bits(found.plan.base.seed % 2**64, stream)
    return np.argsort(random_bits(key, rows), kind="stable")


def _some_of(found: Search, rows: Positions, count: int) -> tuple[Positions, Floats]:
    """About `count` places in `rows` in random order, and how many rows each stands for.

    Each class has an equal share, so that a rare one is well represented.
    """
    sample, order = found.view.sample, _random_order(found, rows, stream=0)
    if sample.classes is None or len(rows) <= count:
        return order[:count], np.ones(min(count, len(rows)))
    classes = sample.matrix.get_label()[rows[order]].astype(np.intp)
    sizes, share = np.bincount(classes), max(count // len(sample.classes), 1)
    kept = np.sort(np.hstack([np.flatnonzero(classes == c)[:share] for c in range(len(sizes))]))
    return order[kept], np.maximum(sizes / share, 1)[classes[kept]]


def _agreement(found: Search) -> dict[str, Any]:
    """Out-of-fold predictions against labels: a calibration curve, or a summary of errors."""
    scorer, params, classes = found.validation.scorer, found.plan.base, found.view.sample.classes
    labels, outputs = scorer.labels, found.plan.output_count
    weights = np.ones(len(labels)) if scorer.weights is None else scorer.weights
    link = params.traits.link if classes is None else Link.SOFTMAX if outputs > 1 else Link.SIGMOID
    predicted = np.asarray(apply_link(select_backend("cpu", 1), link, found.margins))
    if classes is None and outputs == 1:
        errors, points = labels - predicted[:, 0], []
        for rows in _bins(predicted[:, 0]):
            spread = np.quantile(
                errors[rows], ERROR_QUANTILES, method="inverted_cdf", weights=weights[rows]
            )
            points.append([_mean(predicted[rows, 0], weights[rows]), *spread.tolist()])
        return {"errors": points}
    if classes is None:
        axes = ["Quantile", "Share of labels below it"]
        pairs = zip(params.levels, predicted.T, strict=True)
        points = [[level, *_share(labels <= own, weights)] for level, own in pairs]
    else:
        if outputs == 1:
            name, chances, happened = classes.tolist()[-1], predicted[:, 0], labels == 1
            axes = [f"Predicted probability of {name}", f"Share that is {name}"]
        else:
            chances, happened = predicted.max(axis=1), labels == predicted.argmax(axis=1)
            axes = ["Probability of the predicted class", "Share that is right"]
        points = [
            [_mean(chances[rows], weights[rows]), *_share(happened[rows], weights[rows])]
            for rows in _bins(chances)
        ]
    return {"calibration": {"axes": axes, "points": points}}


def _bins(predictions: Floats) -> list[Positions]:
    """Rows in runs of about equal length, by ascending prediction."""
    count = min(len(predictions) // MIN_BIN_ROWS, MOST_BINS)
    return np.array_split(np.argsort(predictions, kind="stable"), count) if count else []


def _mean(values: Any, weights: Floats) -> float:
    return math.fsum(values * weights) / math.fsum(weights)


def _share(happened: Any, weights: Floats) -> tuple[float, float]:
    """With its standard error."""
    share, total = _mean(happened, weights), math.fsum(weights)
    return share, math.sqrt(share * (1 - share) * math.fsum(weights * weights)) / total
