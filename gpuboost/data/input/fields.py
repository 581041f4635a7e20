"""Numbers that come with each row: labels, weights and base margins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import Found
from gpuboost.backends.contracts.features import DeviceCells
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import is_device_array, select_backend, shape_of
from gpuboost.data.input.columns import CodedColumn, array_column
from gpuboost.data.input.containers import device_table, host_array
from gpuboost.data.input.tables import DenseTable, DeviceTable, Indices, Table
from gpuboost.data.input.target_names import Names, margin_targets, target_names, target_order
from gpuboost.model.schema import NUMBER

BOUNDS = ("label_lower_bound", "label_upper_bound")  # the only fields that may be infinite


def host_vector(values: Any) -> NDArray[Any]:
    """A user's list, series, frame or array, on the host and with its own dtype and shape."""
    if is_device_array(values):
        strided = select_backend("cpu", 0).import_array(values)
        host: NDArray[Any] = strided.array.reshape(strided.shape)
        return host
    if not isinstance(values, np.ndarray | list | tuple | range):
        from gpuboost.data.input.frames import series_values  # narwhals is slow to import

        found = series_values(values)
        values = values if found is None else found
    return host_array(values)


def row_values(
    values: Any, name: str, row_count: int, backend: Backend, targets: Names = None
) -> Array:
    """Finite float64 [columns, rows]; in the order of `targets`, if those name the columns."""
    field = RowField.read(name, values).by_target(targets)
    field.check_length(row_count)
    return field.on(backend)


class RowField:
    """Converted to float64 and checked where it is needed, so that device data stays there."""

    def __init__(self, name: str, table: Table, columns: Names = None) -> None:
        self.name, self.table, self.columns = name, table, columns
        self._arrays: dict[str, Array] = {}
        self._found: Found | None = None
        self._host: NDArray[np.float64] | None = None

    @classmethod
    def read(cls, name: str, values: Any) -> "RowField":
        if isinstance(values, RowField):
            return values
        on_device, columns = is_device_array(values), target_names(values)
        values = values if on_device else host_vector(values)
        shape = shape_of(values)
        if len(shape) not in (1, 2) or 0 in shape[1:]:
            raise ValueError(f"{name} must have a value for each row, but its shape is {shape}.")
        if name in BOUNDS and shape[1:] not in ((), (1,)):
            raise ValueError(f"{name} must have one column, not {shape[1]}.")
        if on_device:
            return cls(name, device_table(values), columns)
        if values.dtype.kind not in "biuf":
            values = _numbers(name, values.ravel()).reshape(shape)
        return cls(name, DenseTable(values[:, None] if len(shape) == 1 else values), columns)

    def check_length(self, row_count: int) -> None:
        if self.table.row_count != row_count:
            raise ValueError(
                f"{self.name} has {self.table.row_count:,} rows, but the data has {row_count:,}."
            )

    def on(self, backend: Backend) -> Array:
        """float64 [columns, rows], not to be written to."""
        if backend.name not in self._arrays:
            array = backend.empty((self.table.feature_count, self.table.row_count), np.float64)
            found = backend.empty(1, np.int32)
            backend.zero(found)
            for chunk in self.table.chunks(backend):
                backend.binning.widen(chunk, array, found)
            self._found = Found(int(backend.download(found)[0]))
            if Found.NON_FINITE in self._found and self.name in BOUNDS:
                if (is_missing := np.isnan(self.host())).any():
                    self.refuse(is_missing, "a number", "With no bound, give 0 or infinity.")
            elif Found.NON_FINITE in self._found:
                self.refuse(~np.isfinite(self.host()), "finite", "Drop such rows, or fill them in.")
            self._arrays[backend.name] = array
        return self._arrays[backend.name]

    def settle(self, backend: Backend) -> None:
        """Convert now, and let go of the user's memory."""
        array = self.on(backend)
        self._host = None
        width, row_count = array.shape
        if backend.on_gpu:
            flat, rows = array.reshape(width * row_count), range(row_count)
            cells = DeviceCells(flat, 0, 1, row_count, rows, range(width), np.nan)
            self.table = DeviceTable(backend, cells)
        else:
            self.table = DenseTable(array.T)

    def found(self) -> Found:
        if self._found is None:
            self.on(select_backend(self.table.device or "cpu", 0))
        assert self._found is not None
        return self._found

    def host(self, rows: Indices | None = None) -> NDArray[np.float64]:
        """[rows, columns], not to be written to."""
        if rows is not None:
            return self.table.take(rows).to_numpy().astype(np.float64, copy=False)
        if self._host is None:  # a custom objective asks in every round
            self._host = self.table.to_numpy().astype(np.float64, copy=False)
        return self._host

    def take(self, rows: Indices) -> "RowField":
        return RowField(self.name, self.table.take(rows), self.columns)

    def in_order(self, wanted: Names) -> "RowField":
        if (order := target_order(self.columns, wanted)) is None:
            return self
        return RowField(self.name, self.table.select(np.array(order)), wanted)

    def by_target(self, targets: Names) -> "RowField":
        return self.in_order(margin_targets(self.columns, targets))

    def refuse(self, is_bad: NDArray[np.bool_], wanted: str, cure: str) -> None:
        row, column = np.argwhere(is_bad)[0]
        value = self.host()[row, column]
        shown = "NaN (missing)" if np.isnan(value) else value
        raise ValueError(f"{self.name} must be {wanted}, but row {row} has {shown}. {cure}")


def _numbers(name: str, values: NDArray[Any]) -> NDArray[Any]:
    column = array_column(name, values)
    if isinstance(column, CodedColumn) and not column.used_categories():
        return np.full(len(values), np.nan)
    if isinstance(column, CodedColumn) or column.kind != NUMBER:
        cure = " For classes of any type, use GPUBoostClassifier." if name == "label" else ""
        raise ValueError(f"{name} must hold numbers, not values such as {values[0]!r}.{cure}")
    return column.values
