"""`predict --reasons`: the features that moved each row's prediction most, by SHAP value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuboost.model.model import Model
from gpuboost.predict.predictor import Predictor
from gpuboost.training.classes import is_multiclass

SHAP_VALUES_AT_ONCE = 1 << 22


def check_has_reasons(model: Model) -> None:
    if model.output_count > 1 and not is_multiclass(model):
        raise ValueError(
            f"--reasons explains one prediction a row, and this model makes {model.output_count}."
        )


def reason_columns(
    model: Model, table: Any, cells: Sequence[Any], outputs: NDArray[np.intp], count: int
) -> dict[str, Any]:
    """For each rank a feature, its cell as the file has it, and its SHAP value.

    `cells` holds the file's column for each feature, and `outputs` the output that each row is
    explained for. A feature that made no difference is no reason, and leaves the three empty.
    """
    rows = np.arange(len(outputs))
    shap = np.empty((len(rows), len(cells)))
    step = max(1, SHAP_VALUES_AT_ONCE // (model.output_count * len(cells)))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        values = Predictor(model, table[part], strict_shape=True).shap_values(interactions=False)
        shap[part] = values[np.arange(len(values)), outputs[part], :-1]
    names = pa.array(model.schema.display_names)
    texts = pa.chunked_array([column.cast(pa.large_string()) for column in cells])
    columns = {}
    for rank, features in enumerate(np.argsort(-abs(shap), kind="stable")[:, :count].T, 1):
        values = shap[rows, features]
        columns[f"reason_{rank}"] = names.take(pa.array(features, mask=values == 0))
        places = pa.array(features * len(rows) + rows, mask=values == 0)
        columns[f"reason_{rank}_value"] = texts.take(places)
        columns[f"reason_{rank}_shap"] = pa.array(values, mask=values == 0)
    return columns
