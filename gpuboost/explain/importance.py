"""How much the trees that predict, those up to the best round, use each feature."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.explain.sources import FilePath, feature_names
from gpuboost.model.model import Model

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def importance_values(model: Model, importance_type: str) -> NDArray[np.float64]:
    """[features]: the number of splits, or the mean or total of their gains or covers."""
    if importance_type not in IMPORTANCE_TYPES:
        raise ValueError(
            f"importance_type must be one of {', '.join(IMPORTANCE_TYPES)}, not {importance_type!r}"
        )
    forest = model.within().forest
    nodes, is_split = forest.nodes, ~forest.is_leaf
    features = nodes["feature"][is_split]
    counts = np.bincount(features, minlength=model.schema.feature_count).astype(np.float64)
    if importance_type == "weight":
        return counts
    amounts = nodes["gain" if importance_type.endswith("gain") else "hessian"][is_split]
    totals = np.bincount(features, amounts, len(counts)).astype(np.float64)
    return totals if importance_type.startswith("total") else totals / np.maximum(counts, 1)


def get_score(
    model: Model, importance_type: str = "weight", fmap: FilePath = ""
) -> dict[str, float]:
    """By feature name. As in XGBoost, a feature that no split uses is left out."""
    values, names = importance_values(model, importance_type), feature_names(model, fmap)
    used = np.flatnonzero(importance_values(model, "weight"))
    return {names[feature]: float(values[feature]) for feature in used}
