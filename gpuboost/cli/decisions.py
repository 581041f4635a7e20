"""From a classifier's probabilities to its classes, by default or by --threshold."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.cli.labels import class_named
from gpuboost.model.model import Model
from gpuboost.params.values import read_proper_fraction
from gpuboost.training import classes as class_labels


def is_classifier(model: Model) -> bool:
    return model.classes is not None or model.params.traits.has_classes


@dataclass(frozen=True)
class Decision:
    classes: NDArray[Any]
    threshold: float | None = None  # the probability above which the class `favoured` is chosen
    favoured: int = 1

    @classmethod
    def of(cls, model: Model, threshold: str | None) -> Self | None:
        """None unless the model gives each row one class. `threshold` is P or CLASS=P."""
        gives_one = model.output_count == 1 or class_labels.is_multiclass(model)
        classes = class_labels.classes_of(model) if is_classifier(model) and gives_one else None
        if threshold is None:
            return None if classes is None else cls(classes)
        if classes is None or len(classes) != 2:
            raise ValueError("--threshold needs a model of two classes.")
        name, equals, value = threshold.rpartition("=")
        favoured = class_named("--threshold", name, classes) if equals else 1
        return cls(classes, read_proper_fraction("--threshold", value), favoured)

    def probabilities(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """[rows, classes], from predictions [rows, outputs]."""
        if len(self.classes) == 1:
            return np.ones((len(values), 1))
        return class_labels.with_complement(values[:, 0]) if values.shape[1] == 1 else values

    def codes(self, probabilities: NDArray[np.float64]) -> NDArray[np.intp]:
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=1))
        is_favoured = probabilities[:, self.favoured] > self.threshold
        return np.where(is_favoured, self.favoured, 1 - self.favoured)
