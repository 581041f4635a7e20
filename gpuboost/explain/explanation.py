"""SHAP values in the form that the shap package plots."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.explain.sources import ModelSource, model_of
from gpuboost.explain.wording import threshold_text
from gpuboost.model.schema import NUMBER, Schema
from gpuboost.predict.predictor import Predictor


def shap_explanation(
    booster: ModelSource,
    data: Any,
    *,
    interactions: bool = False,
    iteration_range: tuple[int, int] = (0, 0),
    base_margin: Any = None,
) -> Any:
    """A `shap.Explanation` of the margins that a Booster or an estimator gives a table.

    Its values are [rows, features], with that axis twice for `interactions`, and then an axis of
    outputs if there are several.
    """
    import shap

    model, missing = model_of(booster), getattr(booster, "missing", np.nan)
    predictor = Predictor(
        model, data, iteration_range, strict_shape=True, missing=missing, base_margin=base_margin
    )
    values = np.from_dlpack(predictor.shap_values(interactions), device="cpu")
    values = np.moveaxis(values, 1, -1) if model.output_count > 1 else values[:, 0]
    features = predictor.features()
    names_outputs = model.classes is not None and model.output_count == len(model.classes) > 1
    return shap.Explanation(
        values[:, :-1, :-1] if interactions else values[:, :-1],
        base_values=values[:, -1, -1] if interactions else values[:, -1],
        data=features,
        display_data=_shown_features(features, model.schema),
        feature_names=list(model.schema.display_names),
        output_names=list(map(str, np.asarray(model.classes))) if names_outputs else None,
    )


def _shown_features(features: NDArray[np.float64], schema: Schema) -> NDArray[np.object_] | None:
    """With categories, dates and durations as users know them; None if there are none."""
    if all(kind == NUMBER for kind in schema.feature_types):
        return None
    shown = features.astype(object)
    for feature, (kind, categories) in enumerate(
        zip(schema.feature_types, schema.categories, strict=True)
    ):
        if kind == NUMBER:
            continue
        known = np.flatnonzero(~np.isnan(features[:, feature]))
        distinct, places = np.unique(features[known, feature], return_inverse=True)
        if categories is None:
            texts = np.array([threshold_text(value, kind) for value in distinct], object)
        else:
            texts = np.array([*categories, "unknown"], object).take(
                distinct.astype(int), mode="clip"
            )
        shown[known, feature] = texts[places]
    return shown
