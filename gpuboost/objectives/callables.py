"""What a user's own objective or metric is called with."""

import functools
from collections.abc import Callable
from typing import Any

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend


class on_device:
    """Marks a custom objective or metric that takes its predictions where they are.

    On a GPU it then gets a CuPy array, and on the CPU a NumPy array as always.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def for_function(function: Callable[..., Any], backend: Backend, predictions: Array) -> Any:
    """The function's own copy of predictions [rows, outputs]; as in XGBoost, 1-D for one output."""
    row_count, outputs = predictions.shape
    if outputs == 1:
        predictions = predictions.reshape((row_count,))
    if backend.on_gpu and isinstance(function, on_device):
        return backend.export_array(predictions, None)
    return backend.download(predictions)
