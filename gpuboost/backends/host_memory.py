"""Refusing a result that the host has no room for."""

import psutil

from gpuboost.runtime.errors import OutOfMemoryError

SURELY_FREE_BYTES = 64 << 20  # less is not worth the time that asking takes


def check_host_room(nbytes: int, what: str, cure: str) -> None:
    """NumPy may allocate what the machine lacks, which then kills the process as it is written."""
    if nbytes > SURELY_FREE_BYTES and nbytes > (free := psutil.virtual_memory().available):
        raise OutOfMemoryError(
            f"{what} would take {nbytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory are "
            f"free. {cure}"
        )
