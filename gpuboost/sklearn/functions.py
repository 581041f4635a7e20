"""Objectives and metrics written as `function(y_true, y_pred)`, in the form that `train` calls."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.data.input.fields import host_vector
from gpuboost.data.matrix import DMatrix
from gpuboost.objectives.custom import on_device
from gpuboost.sklearn.rows import beside

Function = Callable[..., Any]


def as_objective(function: Function) -> Function:
    """`function` gets `sample_weight` too when there are weights, as in XGBoost."""
    arguments: dict[int, tuple[Any, dict[str, Any]]] = {}  # by matrix, which outlives the fit

    def call(predictions: Any, matrix: DMatrix) -> Any:
        if id(matrix) not in arguments:
            weights = matrix.get_weight()
            if weights.size:
                _check_takes_weights(function)
            options = {"sample_weight": beside(weights, predictions)} if weights.size else {}
            arguments[id(matrix)] = beside(matrix.get_label(), predictions), options
        labels, options = arguments[id(matrix)]
        return function(labels, predictions, **options)

    return on_device(call) if isinstance(function, on_device) else call


def by_query(function: Function) -> Function:
    """The mean of `function` over the queries, by their weights, as for a built-in metric.

    A query counts only if the function can score it: it may give NaN, or refuse a single row.
    """

    def call(predictions: Any, matrix: DMatrix) -> float:
        labels, scores, sizes = matrix.get_label(), host_vector(predictions), matrix.get_group()
        # Shuffled, or a function that sorts would break ties in favour of rows sorted by label.
        queries, ends = np.asarray(matrix.query_of_row), np.cumsum(sizes)
        order = np.lexsort((labels, queries))
        order = order[np.lexsort((np.random.default_rng(0).random(len(order)), queries[order]))]
        weights = matrix.get_weight()
        if len(weights) != len(sizes):
            weights = weights[order[ends - 1]] if weights.size else np.ones(len(sizes))
        values = np.full(len(sizes), np.nan)
        for query, rows in enumerate(np.split(order, ends[:-1])):
            try:
                value = function(*(beside(each[rows], predictions) for each in (labels, scores)))
            except ValueError:
                if len(rows) > 1:
                    raise
            else:
                values[query] = float(value)
        counted = ~np.isnan(values) & (weights > 0)
        return float(np.average(values[counted], 0, weights[counted])) if counted.any() else np.nan

    return call


def as_metric(
    functions: Sequence[Function], adapt: Callable[[Function], Function] = as_objective
) -> Function | None:
    if not functions:
        return None
    calls = {_name_of(function): adapt(function) for function in functions}
    if len(calls) < len(functions):
        raise ValueError("The functions in eval_metric need different names.")

    def score(predictions: Any, matrix: DMatrix) -> list[tuple[str, Any]]:
        return [(name, call(predictions, matrix)) for name, call in calls.items()]

    return on_device(score) if all(isinstance(one, on_device) for one in functions) else score


def _name_of(function: Function) -> str:
    named = getattr(function, "func", function)  # a functools.partial has no name of its own
    return str(getattr(named, "__name__", type(named).__name__))


def _check_takes_weights(function: Function) -> None:
    parameters = inspect.signature(function).parameters.values()
    if not any(one.name == "sample_weight" or one.kind is one.VAR_KEYWORD for one in parameters):
        raise TypeError(
            f"The rows have weights, so {_name_of(function)} needs a sample_weight argument."
        )
