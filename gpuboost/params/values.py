"""Readers that turn what a user gave for one parameter into its stored form, or explain why not.

Like XGBoost they take numbers written as text, which is also how the command line passes them.
"""

import math
import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from gpuboost.params import names
from gpuboost.params.objectives import ALIASES, OBJECTIVES
from gpuboost.runtime.errors import ParameterTypeError

Reader: TypeAlias = Callable[[str, Any], Any]

INT32_MAX = 2**31 - 1


def read_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (str, numbers.Real)):
        raise ParameterTypeError(f"{name} must be a number, not {value!r}.")
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise ValueError(f"{name} must be a number, not {value!r}.") from None
    if not math.isfinite(number):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    return number


def read_whole(name: str, value: Any) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, str) and value.isdecimal():  # a seed may be too long for a float
        return int(value)
    number = read_number(name, value)
    if not number.is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    return int(number)


def number_where(holds: Callable[[float], bool], wanted: str) -> Reader:
    def read(name: str, value: Any) -> float:
        number = read_number(name, value)
        if not holds(number):
            raise ValueError(f"{name} must be {wanted}, not {value!r}.")
        return number

    return read


def whole_between(low: int, high: int = INT32_MAX) -> Reader:
    def read(name: str, value: Any) -> int:
        whole = read_whole(name, value)
        if whole < low:
            raise ValueError(f"{name} must be at least {low:,}, not {value!r}.")
        if whole > high:
            raise ValueError(f"{name} must be at most {high:,}, not {value!r}.")
        return whole

    return read


def one_of(*options: str) -> Reader:
    def read(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in options:
            raise ValueError(
                f"{name} must be one of {', '.join(options)}; got {value!r}."
                + names.suggestion(value, options)
            )
        return value

    return read


read_non_negative = number_where(lambda number: number >= 0, "0 or more")
read_positive = number_where(lambda number: number > 0, "above 0")
read_fraction = number_where(lambda number: 0 < number <= 1, "above 0 and at most 1")
read_chance = number_where(lambda number: 0 <= number <= 1, "from 0 to 1")
read_proper_fraction = number_where(lambda number: 0 < number < 1, "above 0 and below 1")


def read_flag(name: str, value: Any) -> bool:
    text = str(value).lower()
    if text not in ("0", "1", "false", "true"):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return text in ("1", "true")


def items_of(value: Any) -> list[Any]:
    """The items of a collection or of text such as "(1, 0)"; anything else is a single item."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("()[] ").split(",") if item.strip()]
    if isinstance(value, np.ndarray):
        return list(value.ravel().tolist())
    return list(value) if isinstance(value, Iterable) else [value]


def read_base_score(name: str, value: Any) -> tuple[float, ...] | None:
    return tuple(read_number(name, item) for item in items_of(value)) or None


def read_quantiles(name: str, value: Any) -> tuple[float, ...]:
    quantiles = tuple(read_proper_fraction(name, item) for item in items_of(value))
    if list(quantiles) != sorted(set(quantiles)):
        raise ValueError(f"{name} must be in rising order with no repeats, not {value!r}.")
    return quantiles


def read_feature_weights(name: str, value: Any) -> tuple[float, ...]:
    listed = value.tolist() if hasattr(value, "tolist") else value  # of any library's array
    return tuple(read_non_negative(name, item) for item in items_of(listed))


def read_updaters(name: str, value: Any) -> tuple[str, ...]:
    """Those that change existing trees. XGBoost's histogram growers name what is done anyway."""
    read = one_of("refresh", "prune", *names.GROWERS)
    updaters = [read(name, item) for item in items_of(value)]
    return () if set(updaters) & set(names.GROWERS) else tuple(updaters)


def read_metrics(name: str, value: Any) -> tuple[str, ...]:
    metrics = items_of(value)
    if not all(isinstance(metric, str) for metric in metrics):
        raise ParameterTypeError(
            f"{name} must be a metric's name or a list of names, not {value!r}. "
            "Pass a function as custom_metric."
        )
    return tuple(dict.fromkeys(metrics))


def read_objective(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ParameterTypeError(f"{name} must be a name, not {value!r}. Pass a function as obj.")
    return str(one_of(*OBJECTIVES)(name, ALIASES.get(value, value)))


def read_seed(name: str, value: Any) -> int:
    """XGBoost's seeds are signed, and ours wrap to the same 64 bits."""
    return int(whole_between(-(2**63), 2**64 - 1)(name, value)) % 2**64


def read_threads(name: str, value: Any) -> int:
    """0 means every core, as does joblib's -1."""
    return max(0, int(whole_between(-INT32_MAX)(name, value)))


def read_device(name: str, value: Any) -> str:
    device = re.sub("^gpu", "cuda", str(value))
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise ValueError(f'{name} must be "auto", "cpu", "cuda" or "cuda:N", not {value!r}.')
    return device
