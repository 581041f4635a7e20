"""An estimator's own settings, which a model has no parameter for, as the model's attributes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuboost.model.model import Model
from gpuboost.training.classes import classes_of

STORED = ("class_weight", "early_stopping_rounds", "importance_type", "validation_fraction")
_PREFIX = "estimator."


def with_settings(model: Model, settings: Mapping[str, Any]) -> Model:
    """`model` holding those of `settings` that are STORED and not None."""
    given = {name: settings[name] for name in STORED if settings.get(name) is not None}
    if isinstance(weights := given.get("class_weight"), Mapping):  # JSON's keys are only text
        given["class_weight"] = [weights.get(label, 1.0) for label in classes_of(model)]
    texts = {_PREFIX + name: json.dumps(value, default=_plain) for name, value in given.items()}
    return replace(model, attributes={**model.attributes, **texts})


def split_settings(model: Model) -> tuple[Model, dict[str, Any]]:
    """The model without stored settings; and those, with the ones by which it read its table."""
    attributes = dict(model.attributes)
    settings = {name: json.loads(attributes.pop(_PREFIX + name, "null")) for name in STORED}
    if isinstance(weights := settings["class_weight"], list):
        settings["class_weight"] = dict(zip(classes_of(model), weights, strict=True))
    settings["missing"] = model.estimator_missing
    # Text is a category unasked, so only categories of numbers need their types spelled out.
    if any(
        categories and not isinstance(categories[0], str) for categories in model.schema.categories
    ):
        settings["feature_types"] = list(model.schema.feature_types)
    found = {name: value for name, value in settings.items() if value is not None}
    return replace(model, attributes=attributes), found


def _plain(number: Any) -> Any:
    return number.item()
