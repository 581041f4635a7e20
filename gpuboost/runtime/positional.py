"""Arguments that XGBoost also takes by position, where its order is not that of our signature."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def by_position(order: str) -> Callable[[Function], Function]:
    """Arguments past the function's own positional ones get the names in `order`."""
    names = order.split()

    def decorate(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        own = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

        @functools.wraps(function)
        def call(*values: Any, **keywords: Any) -> Any:
            extra = values[len(own) :]
            if len(extra) > len(names):
                raise TypeError(f"{function.__qualname__} got too many arguments by position.")
            named = dict(zip(names, extra, strict=False))
            return function(*values[: len(own)], **named, **keywords)

        vars(call)["positional_names"] = [*own, *names]
        return cast(Function, call)

    return decorate
