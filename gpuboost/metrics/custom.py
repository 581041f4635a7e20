"""Metrics written by the user in Python."""

import math
from collections.abc import Callable
from typing import Any

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Link
from gpuboost.backends.protocol import Backend
from gpuboost.objectives.base import Objective, apply_link
from gpuboost.objectives.callables import for_function


def call_metric(
    function: Callable[..., Any],
    backend: Backend,
    objective: Objective,
    margins: Array,
    matrix: object,
    raw: bool,
    round_index: int,
) -> list[tuple[str, float]]:
    """The scores that `function(predictions, matrix)` names; if `raw`, it gets the margins."""
    predictions = apply_link(backend, Link.IDENTITY if raw else objective.link, margins)
    returned = function(for_function(function, backend, predictions), matrix)
    pairs = returned if isinstance(returned, list) else [returned]
    try:
        scores = [(str(name), float(value)) for name, value in pairs]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"In round {round_index} the custom metric did not return (name, number) or a list of "
            f"such pairs: {error}"
        ) from error
    for name, value in scores:
        if math.isnan(value):
            raise ValueError(f"In round {round_index} the custom metric {name!r} is NaN.")
    return scores
