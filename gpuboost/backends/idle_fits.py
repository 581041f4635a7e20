"""Fits that hold memory between a user's calls, and give it up when other work needs it."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# Enough for the folds of a hand-written cross-validation, which take their rounds in turn.
MOST_OPEN_FITS = 16

_open: dict["Tenancy", None] = {}  # the oldest first


class Tenancy:
    """A fit's hold on its memory. Any thread or finaliser may end it, though not during use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free: Callable[[], None] | None = None
        self._owner: weakref.ref[object] | None = None

    def begin(self, free: Callable[[], None], owner: object) -> None:
        """`free` is called when it ends, which is at the latest when `owner` is dropped."""
        self._free, self._owner = free, weakref.ref(owner, self.end)
        _open[self] = None
        for oldest in list(_open)[:-MOST_OPEN_FITS]:
            oldest.end()

    @contextmanager
    def in_use(self) -> Iterator[bool]:
        """Whether the memory is there. A failure ends the tenancy, as it may leave half a round."""
        if not self._lock.acquire(blocking=False):  # as when an objective calls `predict`
            yield False
            return
        try:
            yield self._free is not None
        except BaseException:
            self._end()
            raise
        finally:
            self._lock.release()

    def end(self, _: object = None) -> None:
        with self.in_use() as is_open:
            if is_open:
                self._end()

    def _end(self) -> None:
        free, self._free, self._owner = self._free, None, None
        _open.pop(self, None)
        if free is not None:
            with suppress(RuntimeError):  # a finaliser may run while a graph is being captured
                free()


def close_idle_fits() -> None:
    """Each opens again, with the same results, at its next round."""
    for each in list(_open):
        each.end()
