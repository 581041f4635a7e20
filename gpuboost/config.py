"""XGBoost's global configuration, of which only `verbosity` applies, and its `build_info`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from gpuboost.params import Params

_verbosity = ContextVar("verbosity", default=Params().verbosity)


def get_config() -> dict[str, int]:
    return {"verbosity": _verbosity.get()}


def set_config(
    *,
    verbosity: int | None = None,
    use_rmm: bool = False,
    use_cuda_async_pool: bool = False,
    nthread: int = 0,
) -> None:
    """A `verbosity` of 0 hides the progress bar of every fit in this thread.

    The other settings are XGBoost's, and have no effect.
    """
    if verbosity is not None:
        _verbosity.set(Params.parse({"verbosity": verbosity}).verbosity)


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """`set_config` for the length of a `with` block."""
    before = _verbosity.get()
    set_config(**settings)
    try:
        yield
    finally:
        _verbosity.set(before)


def build_info() -> dict[str, bool]:
    """XGBoost's flags. `USE_CUDA` says that CuPy is installed, not that there is a GPU."""
    flags = dict.fromkeys(("DEBUG", "USE_FEDERATED", "USE_OPENMP", "USE_RMM"), False)
    return flags | dict.fromkeys(("USE_CUDA", "USE_NCCL"), find_spec("cupy") is not None)
