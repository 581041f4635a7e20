"""Class labels of any type, to and from the codes 0, 1, ... that trees are grown on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.input.fields import host_vector
from gpuboost.model.model import Model
from gpuboost.params import MAX_CLASSES, Link, Task
from gpuboost.params.objectives import objectives_where
from gpuboost.params.values import whole_between

SHOWN_CLASSES = 10
MULTICLASS_METRIC = {"logloss": "mlogloss", "error": "merror"}
BINARY_METRIC = {several: two for two, several in MULTICLASS_METRIC.items()}


def read_labels(y: Any) -> NDArray[Any]:
    """[rows], or [rows, labels] when each row has several yes-or-no labels."""
    labels = y.toarray() if hasattr(y, "toarray") else host_vector(y)
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y holds complex numbers.")
    if labels.dtype.kind == "T":  # scikit-learn's metrics cannot read NumPy's StringDType
        labels = labels.astype(object)
    if labels.ndim not in (1, 2):
        raise ValueError(f"y should be a 1d array, or 2d for several labels; got {labels.shape}.")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def find_classes(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sorted classes, and each label's position among them. 0 and 1 are their own codes."""
    if labels.dtype.kind in "biuf":
        ones = np.count_nonzero(labels == 1)
        if 0 < ones < labels.size and ones + np.count_nonzero(labels == 0) == labels.size:
            return np.array([0, 1], labels.dtype), labels
    import pandas

    flat = (labels if labels.dtype.isnative else labels.astype(labels.dtype.newbyteorder())).ravel()
    codes, distinct = pandas.factorize(flat)  # hashing is far faster than sorting texts
    if (codes < 0).any():
        raise ValueError(f"y holds a missing label (NaN) in row {_first_row(codes < 0, labels)}.")
    if distinct.dtype.kind == "O" and not any(isinstance(label, str) for label in distinct):
        distinct = np.array(distinct.tolist())
    elif labels.dtype.kind != "O":
        distinct = distinct.astype(flat.dtype)
    _check_discrete(distinct)
    try:
        order = np.argsort(distinct)
    except TypeError:
        raise ValueError("Unknown label type: y mixes texts with other values.") from None
    return distinct[order], np.argsort(order).astype(np.int32)[codes].reshape(labels.shape)


def training_classes(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """As `find_classes`, but a lone 0 or 1 implies the other, so that each keeps its column."""
    classes, codes = find_classes(labels)
    if classes.dtype.kind in "biuf" and classes.tolist() in ([0], [1]):
        return np.array([0, 1], classes.dtype), codes + int(classes[0])
    return classes, codes


def codes_among(labels: NDArray[Any], classes: NDArray[Any], name: str) -> NDArray[Any]:
    """Each label's position in `classes`, which must hold them all."""
    own, codes = find_classes(labels)
    position = {label: code for code, label in enumerate(classes.tolist())}
    positions = [position.get(label, -1) for label in own.tolist()]
    if -1 in positions:
        raise ValueError(
            f"{name} holds the label {own.tolist()[positions.index(-1)]!r}, which is not among "
            f"the model's classes {classes[:SHOWN_CLASSES].tolist()}."
        )
    if positions == list(range(len(positions))):
        return codes
    return np.array(positions, np.int32)[codes.astype(np.intp)]


def check_classes(classes: NDArray[Any], codes: NDArray[Any]) -> None:
    if len(classes) == 0:
        raise ValueError("There are no rows to train on: y is empty.")
    if codes.ndim > 1 and len(classes) > 2:
        raise ValueError(
            "With several columns, y may hold only two values, such as 0 and 1. "
            "Use scikit-learn's MultiOutputClassifier for more."
        )


def balanced_weights(
    codes: NDArray[Any], weights: NDArray[Any] | None, count: int
) -> NDArray[np.float64]:
    """A factor for each of `count` classes that gives those with any rows the same weight."""
    totals = np.bincount(codes.astype(np.intp), weights, count)
    share = totals.sum() / max(int(np.count_nonzero(totals)), 1)
    return np.array(share / np.where(totals > 0, totals, np.inf))


def with_class_count(
    settings: Mapping[str, Any], count: int, softmax: bool = False
) -> dict[str, Any]:
    """`settings` with the objective, metrics and `num_class` for `count` classes."""
    objective = settings.get("objective", Task.BINARY.value)
    given = whole_between(0, MAX_CLASSES)("num_class", settings.get("num_class") or 0)
    if 0 < given < count and count > 2:  # two classes have one output
        raise ValueError(f"num_class is {settings['num_class']}, but there are {count} classes.")
    if (count > 2 or softmax) and objective in objectives_where(
        lambda row: row.task == Task.BINARY or row.scale == Link.SIGMOID
    ):
        objective = Task.MULTICLASS.value
    needs_count = objective in objectives_where(lambda row: row.task == Task.MULTICLASS)
    completed = {**settings, "objective": objective, "num_class": needs_count * max(count, 2)}
    if isinstance(metrics := settings.get("eval_metric"), list):
        renamed = MULTICLASS_METRIC if needs_count else BINARY_METRIC
        completed["eval_metric"] = [renamed.get(str(name), name) for name in metrics]
    return completed


def check_objective(objective: str) -> None:
    known = objectives_where(lambda row: row.has_classes or row.scale == Link.SIGMOID)
    if objective not in known:
        raise ValueError(
            f"A classifier's objective is one of {', '.join(known)}; "
            f"{objective} needs a regressor or a ranker."
        )


def is_multiclass(model: Model) -> bool:
    return model.params.traits.task == Task.MULTICLASS


def classes_of(model: Model) -> NDArray[Any]:
    """A model from `train` or from XGBoost has the classes 0, 1, ..."""
    if model.classes is not None:
        return model.classes
    return np.arange(model.output_count if is_multiclass(model) else 2)


def probability_model(model: Model) -> Model:
    """The same trees, predicting probabilities."""
    if (objective := model.params.traits.probabilities) is None:
        return model
    return replace(model, params=replace(model.params, objective=objective))


def with_complement(positive: NDArray[np.float64]) -> NDArray[np.float64]:
    """[rows, 2] of 1 - p and p."""
    both = np.empty((len(positive), 2))
    np.subtract(1, positive, out=both[:, 0])
    both[:, 1] = positive
    return both


def _check_discrete(distinct: NDArray[Any]) -> None:
    if distinct.dtype.kind == "f" and not np.isfinite(distinct).all():
        raise ValueError("y holds an infinite label.")
    if distinct.dtype.kind == "f" and (distinct != np.round(distinct)).any():
        raise ValueError(
            "Unknown label type: continuous. y holds fractions, so it needs a regressor."
        )
    if len(distinct) > MAX_CLASSES:
        raise ValueError(
            f"y holds {len(distinct):,} classes, past the limit of {MAX_CLASSES:,}. "
            "If it is a quantity, use a regressor."
        )


def _first_row(flags: NDArray[np.bool_], labels: NDArray[Any]) -> int:
    return int(np.argwhere(flags.reshape(labels.shape))[0, 0])
