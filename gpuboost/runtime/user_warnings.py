"""Warnings that name the user's line, however deep in the library they arise."""

import inspect
import warnings

# scikit-learn calls and wraps our estimators, and contextlib runs our generators.
NOT_THE_USER = ("gpuboost", "sklearn", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Python shows a warning once for each line, so a line of ours would hide the user's next."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in NOT_THE_USER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
