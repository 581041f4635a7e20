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

    def __init__(self, make_pool: Callable[[], Any], gpu: AbstractContextManager[Any]) -> None:
        self._small, self._large = self._both = make_pool(), make_pool()
        self._gpu = gpu
        self._process = os.getpid()
        self._busy = threading.Lock()
        self.frozen = threading.Lock()  # held during a capture, which forbids freeing

    def allocate(self, nbytes: int) -> tuple[int, object]:
        memory = self.malloc(nbytes)
        return memory.ptr, _Block(memory, self)

    def malloc(self, nbytes: int) -> Any:
        pool = self._small if nbytes <= LARGEST_SMALL_ARRAY else self._large
        try:
            with self._busy:
                if pool is self._small and pool.free_bytes() < nbytes:
                    pool.malloc(SLAB_BYTES)  # returns to the pool at once, to be split
                return pool.malloc(nbytes)
        except MemoryError:
            self.release()
            with self._busy:
                return pool.malloc(nbytes)

    def used_and_held_bytes(self) -> tuple[int, int]:
        with self._gpu:
            used = sum(pool.used_bytes() for pool in self._both)
            return used, sum(pool.total_bytes() for pool in self._both)

    def release(self) -> None:
        with self.frozen, self._busy, self._gpu:
            for pool in self._both:
                pool.free_all_blocks()

    def shrink_if_idle(self) -> None:
        """The garbage collector may call this anywhere, so it waits for no lock."""
        forked = os.getpid() != self._process
        if forked or self._busy.locked() or not self.frozen.acquire(blocking=False):
            return
        try:
            with self._gpu:
                for pool, kept in (self._small, SLAB_BYTES), (self._large, 0):
                    if pool.used_bytes() <= IDLE_BYTES and pool.total_bytes() > kept:
                        pool.free_all_blocks()
        finally:
            self.frozen.release()


class _Block:
    __slots__ = ("_memory", "_pools")

    def __init__(self, memory: Any, pools: Pools) -> None:
        self._memory = memory
        self._pools = pools

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        del self._memory
        if not is_exiting():
            self._pools.shrink_if_idle()
