"""What users hand to an explaining function: a model in any wrapping, and a feature map."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from gpuboost.model.model import Model

ModelSource: TypeAlias = Any  # a Booster, a fitted estimator or a Model
FilePath: TypeAlias = str | os.PathLike[str]


def model_of(source: ModelSource) -> Model:
    if hasattr(source, "get_booster"):
        source = source.get_booster()
    model = getattr(source, "model", source)
    if not isinstance(model, Model):
        kind = type(source)
        raise TypeError(
            "expected a gpuboost Booster or a fitted gpuboost estimator, not "
            f"{kind.__module__}.{kind.__qualname__}"
        )
    return model


def feature_names(model: Model, fmap: FilePath = "") -> tuple[str, ...]:
    """The model's names, or those of XGBoost's feature map: lines of index, name and type."""
    if not fmap:
        return model.schema.display_names
    names: list[str] = []
    for line in filter(str.strip, Path(fmap).read_text(encoding="utf-8-sig").splitlines()):
        words = line.split()
        if len(words) < 3 or words[0] != str(len(names)):
            raise ValueError(
                f"fmap {os.fspath(fmap)!r}: expected index {len(names)}, a name and a type, "
                f"but found {line!r}"
            )
        names.append(" ".join(words[1:-1]))
    if len(set(names)) != len(names) or len(names) != model.schema.feature_count:
        raise ValueError(
            f"fmap {os.fspath(fmap)!r} must give {model.schema.feature_count} different names, "
            f"one for each feature, but has {len(set(names))} in {len(names)} lines"
        )
    return tuple(names)
