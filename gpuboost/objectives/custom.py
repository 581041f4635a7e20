"""Objectives written by the user in Python, and what such functions are called with."""

import dataclasses
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Derivative, Link
from gpuboost.backends.protocol import Backend, StridedArray
from gpuboost.backends.select import is_device_array
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.base import Loss, Objective, apply_link
from gpuboost.objectives.labels import LabelledRows

if TYPE_CHECKING:
    from gpuboost.data.matrix import DMatrix

UserFunction: TypeAlias = Callable[..., Any]

DEFAULT_BASE_SCORE = (0.5,)  # XGBoost's: the function gives no loss to fit an intercept to
FLOATS = (np.float32, np.float64)


class on_device:
    """Marks a custom objective or metric that takes its predictions where they are.

    On a GPU it then gets a CuPy array, and on the CPU a NumPy array as always.
    """

    def __init__(self, function: UserFunction) -> None:
        update_wrapper(self, function)
        self.function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


class given_gradients:
    """Marks a custom objective that reads no margins, which then stay where they are."""

    def __init__(self, function: UserFunction) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def for_function(function: UserFunction, backend: Backend, predictions: Array) -> Any:
    """The function's own copy of predictions [rows, outputs]; as in XGBoost, 1-D for one output."""
    row_count, outputs = predictions.shape
    if outputs == 1:
        predictions = predictions.reshape((row_count,))
    if backend.on_gpu and isinstance(function, on_device):
        return backend.export_array(predictions, None)
    return backend.download(predictions)


def custom_objective(function: UserFunction, matrix: "DMatrix", base: Objective) -> Objective:
    """`function(margins, matrix)` returns gradients and hessians; `base` still makes predictions.

    As in XGBoost, it is for the function to apply the matrix's weights.
    """
    if not callable(function):
        raise TypeError("obj must be a function; name a built-in objective in params.")
    loss = partial(CustomLoss, function=function, matrix=matrix)
    return dataclasses.replace(base, make_loss=loss, bounded_gradients=False)


class CustomLoss(Loss):
    capturable = False

    def __init__(
        self, objective: Objective, rows: LabelledRows, function: UserFunction, matrix: "DMatrix"
    ) -> None:
        super().__init__(objective, rows)
        backend, targets = rows.backend, rows.targets
        self.weights = None
        self._function = function
        self._matrix = matrix
        membership = () if targets.membership is None else backend.download(targets.membership)
        # The members of one fold share their copy of its rows.
        folds = {mask.tobytes(): np.flatnonzero(mask) for mask in membership}
        copies = {key: (own, matrix.slice(own)) for key, own in folds.items()}
        self._members = [copies[mask.tobytes()] for mask in membership]

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        backend, outputs = self.backend, self.objective.output_count
        if not self._members:
            self._call(margins, self._matrix, round_counter, gradients)
            return
        all_margins = backend.download(margins)
        all_gradients = np.zeros(gradients.shape, np.float32)
        for member, (rows, matrix) in enumerate(self._members):
            trees = slice(member * outputs, (member + 1) * outputs)
            own = backend.empty((outputs, len(rows), 2), np.float32)
            self._call(backend.upload(all_margins[trees].take(rows, 1)), matrix, round_counter, own)
            all_gradients[trees, rows] = backend.download(own)
        backend.upload(all_gradients, gradients)

    def _check_labels(self) -> None:
        """The function decides which labels it takes."""

    def _fit_intercepts(self) -> Floats:
        return self._given_intercepts(DEFAULT_BASE_SCORE)

    def _call(
        self, margins: Array, matrix: "DMatrix", round_counter: Array, gradients: Array
    ) -> None:
        backend, function, shown = self.backend, self._function, None
        if not isinstance(function, given_gradients):
            shown = for_function(function, backend, apply_link(backend, Link.IDENTITY, margins))
        returned = function(shown, matrix)
        try:
            self._write(returned, gradients)
        except (TypeError, ValueError) as error:  # the round is read only now, to save a wait
            error.args = (f"In round {backend.download(round_counter)[0]} {error}",)
            raise

    def _write(self, returned: Any, gradients: Array) -> None:
        outputs, row_count, _ = gradients.shape
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError(
                "the custom objective returned a "
                f"{type(returned).__name__}. It must return a pair: (gradient, hessian)."
            )
        for side, name in enumerate(("gradient", "hessian")):
            about = f"the custom objective's {name}"
            source = self._on_backend(returned[side], about)  # alive until the kernel has read it
            derivative = _by_row_and_output(source, (row_count, outputs), about)
            self.backend.objectives.write_derivative(derivative, side, gradients)

    def _on_backend(self, values: Any, about: str) -> StridedArray:
        if is_device_array(values):
            source = self.backend.import_array(values)
            if source.array.dtype not in FLOATS:
                raise TypeError(f"{about} is {source.array.dtype}. Return float32 or float64.")
            return source
        try:
            host = np.asarray(values)
            host = np.asarray(host, host.dtype if host.dtype in FLOATS else np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise TypeError(f"{about} is not an array of numbers: {error}") from error
        strides = tuple(stride // host.itemsize for stride in host.strides)
        cells = self.backend.objectives.upload_derivative(host.ravel())
        return StridedArray(cells, host.shape, strides)


def _by_row_and_output(source: StridedArray, shape: tuple[int, int], about: str) -> Derivative:
    row_count, outputs = shape
    if source.shape == shape:
        return Derivative(source.array, source.offset, source.strides[0], source.strides[1])
    if source.shape == (row_count * outputs,):
        (stride,) = source.strides
        return Derivative(source.array, source.offset, stride * outputs, stride)
    wanted = shape if outputs > 1 else (row_count,)
    raise ValueError(f"{about} has shape {source.shape}. It needs that of the margins, {wanted}.")
