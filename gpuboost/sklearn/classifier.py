"""The estimator for classes, and for several yes-or-no labels at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight

from gpuboost.backends.select import is_device_array, shape_of
from gpuboost.data.input.target_names import in_target_order
from gpuboost.model.model import Model
from gpuboost.params import Task
from gpuboost.params.values import read_non_negative
from gpuboost.predict.predictor import Predictor
from gpuboost.runtime.positional import by_position
from gpuboost.sklearn.base import GPUBoostModel, on_host
from gpuboost.sklearn.rows import Rows, beside, probe_as_missing
from gpuboost.training.classes import (
    balanced_weights,
    check_classes,
    check_objective,
    classes_of,
    codes_among,
    is_multiclass,
    probability_model,
    read_labels,
    training_classes,
    with_class_count,
    with_complement,
)


class GPUBoostClassifier(ClassifierMixin, GPUBoostModel):  # type: ignore[misc]
    """Boosted trees for labels of any type, with the parameters of `XGBClassifier`.

    `class_weight`, a dict or "balanced", multiplies the weights of training and validation rows.
    """

    _default_objective = Task.BINARY.value
    _xgboost_class = "XGBClassifier"

    @by_position("objective")
    def __init__(
        self, *, class_weight: Mapping[Any, float] | str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.class_weight = class_weight

    @property
    def classes_(self) -> NDArray[Any]:
        return classes_of(self.get_booster().model)

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        """The likeliest label of each row. A device array gets one back if labels are numbers."""
        model = self.get_booster().model
        X = probe_as_missing(X, model.schema)
        margins = Predictor(
            model, X, iteration_range, False, validate_features, self.missing, base_margin
        ).values(output_margin=True)
        if output_margin:
            return margins
        host = on_host(margins)
        codes = host.argmax(axis=1) if is_multiclass(model) else (host > 0).view(np.uint8)
        return beside(classes_of(model).take(codes, mode="clip"), margins)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        """[rows, classes] in the order of `classes_`; with several labels, [rows, labels]."""
        model = probability_model(self.get_booster().model)
        probabilities = Predictor(
            model, X, iteration_range, False, validate_features, self.missing, base_margin
        ).values(output_margin=False)
        if len(self.classes_) == 1:
            shape = shape_of(probabilities)
            is_one_label = is_multiclass(model) or model.output_count == 1
            return beside(np.ones((shape[0], 1) if is_one_label else shape), probabilities)
        if model.output_count > 1:
            return probabilities
        return beside(with_complement(on_host(probabilities)), probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted."""
        predictions = on_host(self.predict(X))
        labels = read_labels(in_target_order(y, self.get_booster().model.target_names))
        if predictions.dtype.kind != "O":  # nullable and categorical containers give objects
            labels = np.array(labels.tolist()) if labels.dtype.kind == "O" else labels
        return float(accuracy_score(labels, predictions, sample_weight=on_host(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = True
        return tags

    def _encode(
        self, sets: list[Rows], settings: Mapping[str, Any], start: Model | None
    ) -> tuple[list[Rows], Mapping[str, Any], NDArray[Any] | None]:
        labels = [read_labels(rows.y) for rows in sets]
        if start is None:
            classes, first = training_classes(labels[0])
        else:
            classes = classes_of(start)
            first = codes_among(labels[0], classes, "y")
        check_classes(classes, first)
        codes = [first, *(codes_among(other, classes, "A validation set") for other in labels[1:])]
        factors = self._class_factors(classes, first, sets[0].weight)
        encoded = [
            replace(
                rows,
                # Labels that are their own codes need not go back up to the GPU.
                y=rows.y if coded is given and is_device_array(rows.y) else coded,
                weight=rows.weight if factors is None else _weighted(factors, coded, rows.weight),
            )
            for rows, given, coded in zip(sets, labels, codes, strict=True)
        ]
        softmax = start is not None and is_multiclass(start)
        return encoded, with_class_count(settings, len(classes), softmax), classes

    def _class_factors(
        self, classes: NDArray[Any], codes: NDArray[Any], weights: Any
    ) -> NDArray[np.float64] | None:
        if self.class_weight is None:
            return None
        if codes.ndim > 1:
            raise ValueError("class_weight needs one label per row; use sample_weight instead.")
        if isinstance(self.class_weight, Mapping):
            factors = compute_class_weight(dict(self.class_weight), classes=classes, y=classes)
            return np.array([read_non_negative("class_weight", factor) for factor in factors])
        if not isinstance(self.class_weight, str) or self.class_weight != "balanced":
            raise ValueError(
                f'class_weight must be a dict or "balanced", not {self.class_weight!r}.'
            )
        by_row = _weighted(np.ones(len(classes)), codes, weights)
        return balanced_weights(codes, by_row, len(classes))

    def _check_objective(self, objective: str) -> None:
        check_objective(objective)

    def _settings_of(self, model: Model) -> dict[str, Any]:
        settings = super()._settings_of(model)
        settings.pop("num_class", None)  # a refit finds its own classes
        return settings


def _weighted(factors: NDArray[np.float64], codes: NDArray[Any], weights: Any) -> NDArray[Any]:
    by_row: NDArray[np.float64] = factors[codes.astype(np.intp)]
    if weights is None:
        return by_row
    weights = on_host(weights).astype(np.float64)
    if weights.shape != by_row.shape:
        raise ValueError(f"sample_weight has shape {weights.shape} for {len(by_row)} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative.")
    return np.array(by_row * weights)
