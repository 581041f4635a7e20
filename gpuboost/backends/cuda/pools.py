"""When device memory is taken from CUDA and when it goes back. Both are slow, and freeing waits."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

SLAB_BYTES = 64 << 20  # small arrays are cut from shared slabs
LARGEST_SMALL_ARRAY = SLAB_BYTES // 2
IDLE_BYTES = 4 << 20  # with so little in use, no large job is under way


class Pools:
    """Two of CuPy's pools, so that a small array that lives on cannot hold a large block back.

    An idle pool shrinks by itself, but keeps a lone slab for the next small job.
    """

    def __init__(
        self,
        make_pool: Callable[[], Any],
        on_gpu: Callable[[], AbstractContextManager[Any]],
        unclaimed_bytes: Callable[[], int],
    ) -> None:
        self._small, self._large = self._both = make_pool(), make_pool()
        self._on_gpu, self._unclaimed_bytes = on_gpu, unclaimed_bytes
        self._process = os.getpid()
        self._busy = threading.Lock()

    def allocate(self, nbytes: int) -> tuple[int, object]:
        memory = self.malloc(nbytes)
        return memory.ptr, _Block(memory, self)

    def malloc(self, nbytes: int) -> Any:
        pool = self._small if nbytes <= LARGEST_SMALL_ARRAY else self._large
        try:
            with self._busy:
                # Ask before trying: CuPy collects garbage twice before it admits a failure.
                needs_slab = pool is self._small and pool.free_bytes() < nbytes
                if needs_slab and self._unclaimed_bytes() >= 2 * SLAB_BYTES:
                    pool.malloc(SLAB_BYTES)  # returns to the pool at once, to be split
                return pool.malloc(nbytes)
        except MemoryError:
            self.release()
            with self._busy:
                return pool.malloc(nbytes)

    def used_and_held_bytes(self) -> tuple[int, int]:
        with self._on_gpu():
            used = sum(pool.used_bytes() for pool in self._both)
            return used, sum(pool.total_bytes() for pool in self._both)

    def release(self) -> None:
        with self._busy, self._on_gpu():
            for pool in self._both:
                pool.free_all_blocks()

    def shrink_if_idle(self) -> None:
        """The garbage collector may call this anywhere, even while this thread holds the lock."""
        if os.getpid() != self._process or self._busy.locked():
            return
        with self._busy, self._on_gpu():
            for pool, kept in (self._small, SLAB_BYTES), (self._large, 0):
                if pool.used_bytes() <= IDLE_BYTES and pool.total_bytes() > kept:
                    pool.free_all_blocks()


class _Block:
    __slots__ = ("_memory", "_pools")

    def __init__(self, memory: Any, pools: Pools) -> None:
        self._memory = memory
        self._pools = pools

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        self._memory = None
        if not is_exiting() and hasattr(self, "_pools"):  # Ctrl-C may have cut `__init__` short
            self._pools.shrink_if_idle()
