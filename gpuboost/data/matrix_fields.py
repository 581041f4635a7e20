"""XGBoost's getters and setters for a matrix's labels, weights, margins and queries."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.input.fields import RowField
from gpuboost.data.input.target_names import Names
from gpuboost.data.row_info import FIELDS, RowInfo


class MatrixFields(ABC):
    _info: RowInfo
    feature_weights: tuple[float, ...] = ()

    @abstractmethod
    def set_info(self, **fields: Any) -> None:
        """Replace each field that is given."""

    @property
    def query_of_row(self) -> NDArray[np.int32] | None:
        return self._info.query_of_row

    @property
    def target_names(self) -> Names:
        return None if self._info.label is None else self._info.label.columns

    def with_targets(self, names: Names) -> Self:
        """The matrix with the named columns of its label and margins in this order."""
        info = self._info
        label = info.label and info.label.in_order(names)
        margin = info.base_margin and info.base_margin.by_target(names or self.target_names)
        if label is info.label and margin is info.base_margin:
            return self
        other = copy.copy(self)
        other._info = replace(info, label=label, base_margin=margin)
        return other

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{field: data})

    def get_float_info(self, field: str) -> NDArray[np.float64]:
        """A host copy: [rows], or [rows, columns] if there are several. Empty if it is not set."""
        if field == "feature_weights":
            return np.array(self.feature_weights, np.float64)
        if field not in FIELDS:
            raise ValueError(f"field must be one of {FIELDS}, not {field!r}.")
        found: RowField | None = getattr(self._info, field)
        values = np.empty((0, 1)) if found is None else found.host()
        return np.array(values[:, 0] if values.shape[1] == 1 else values, order="C")

    def get_label(self) -> NDArray[np.float64]:
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float64]:
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float64]:
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.int64]:
        """The number of rows of each query, in order of appearance."""
        queries = self.query_of_row
        return np.empty(0, np.int64) if queries is None else np.bincount(queries)

    def get_uint_info(self, field: str) -> NDArray[np.int64]:
        if field != "group_ptr":
            raise ValueError(f'field must be "group_ptr", not {field!r}.')
        sizes = self.get_group()
        return np.cumsum(np.append(0, sizes)) if len(sizes) else sizes

    def set_uint_info(self, field: str, data: Any) -> None:
        self.set_info(**{field: data})
