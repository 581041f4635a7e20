"""Lets a worker reuse freed memory while our tasks run.

Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc gives every array over 128 kB
back to the system. Faulting NumPy's temporaries in again then doubles the fallback's time.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
DEFAULT_MMAP_BYTES = 128 << 10
# As far as glibc raises them by itself, in a process without that variable.
REUSING_TRIM_BYTES, REUSING_MMAP_BYTES = 64 << 20, 32 << 20

_lock = threading.Lock()
_tasks: list[None] = []  # an entry for each that is running


def _set_thresholds(trim_bytes: int, mmap_bytes: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_TRIM_THRESHOLD, trim_bytes)
        mallopt(M_MMAP_THRESHOLD, mmap_bytes)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """The worker's own settings are back once the last task has left."""
    trim_bytes = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if sys.platform != "linux" or not trim_bytes.isdecimal():
        yield
        return
    with _lock:
        _tasks.append(None)
        _set_thresholds(REUSING_TRIM_BYTES, REUSING_MMAP_BYTES)
    try:
        yield
    finally:
        with _lock:
            _tasks.pop()
            if not _tasks:
                mmap_bytes = os.environ.get("MALLOC_MMAP_THRESHOLD_", DEFAULT_MMAP_BYTES)
                _set_thresholds(int(trim_bytes), int(mmap_bytes))
