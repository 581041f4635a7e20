"""Objectives written by the user in Python."""

from collections.abc import Callable
from typing import Any

from gpuboost.boosting.objectives.base import Objective


def custom_objective(function: Callable[..., Any], matrix: Any, base: Objective) -> Objective:
    raise NotImplementedError
