"""The arguments of `fit` that describe one set of rows, gathered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.select import device_of, is_device_array, select_backend
from gpuboost.data.input.target_names import Names, in_target_order, margin_targets, target_names
from gpuboost.model.schema import Schema


@dataclass(frozen=True, eq=False)
class Rows:
    """Containers as the user gave them."""

    X: Any
    y: Any
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None

    def with_targets(self, names: Names) -> "Rows":
        """With the named columns of the labels and the margins in this order."""
        margin = self.base_margin
        margin = in_target_order(margin, margin_targets(target_names(margin), names))
        return replace(self, y=in_target_order(self.y, names), base_margin=margin)


def evaluation_rows(
    eval_set: Sequence[tuple[Any, Any]] | None, validation: Rows, **lists: Sequence[Any] | None
) -> list[Rows]:
    """Those of `eval_set`, then `X_val`'s. `lists` follow `Rows`, from `weight` on."""
    pairs = list(eval_set or ())
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError("eval_set must be a list of pairs, such as [(X_val, y_val)].")
    for name, values in lists.items():
        if values is not None and len(values) != len(pairs):
            raise ValueError(f"{name} needs one entry for each of the {len(pairs)} in eval_set.")
    sets = [
        Rows(*pair, *(None if values is None else values[index] for values in lists.values()))
        for index, pair in enumerate(pairs)
    ]
    if any(value is not None for value in vars(validation).values()):
        if validation.X is None or validation.y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        sets.append(validation)
    return sets


def probe_as_missing(X: Any, schema: Schema) -> Any:
    """X, unless it is the row of zeros on which tools such as MAPIE try a fitted model.

    Numbers in place of text are otherwise refused, since they may be codes.
    """
    is_one_row = type(X) is np.ndarray and X.shape == (1, schema.feature_count)
    if not is_one_row or X.dtype != np.float64 or X.any() or schema.xgboost_rules:
        return X
    are_texts = [bool(own and isinstance(own[0], str)) for own in schema.as_given.categories]
    return np.where(are_texts, np.nan, X)


def beside(values: NDArray[Any], like: Any) -> Any:
    """`values` on the GPU and in the library of `like`, if that is a device array."""
    if not is_device_array(like) or values.dtype.kind not in "biuf":
        return values
    backend = select_backend(device_of(like), 0)
    return backend.export_array(backend.upload(values), like)
