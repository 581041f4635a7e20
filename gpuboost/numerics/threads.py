"""Threads for large array operations, which release the GIL.

`concurrent.futures` takes and frees its locks in Python code, so a Ctrl-C can leave one held and
hang the next fit. Here the calling thread only touches queues and locks that are written in C.
"""

import _thread
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

PIECE_CELLS = 1 << 19  # enough work to be worth a thread

Item = TypeVar("Item")
Result = TypeVar("Result")


class Task(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self._work: Callable[[], Result] | None = work
        self._results: list[Result] = []
        self._errors: list[BaseException] = []
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        work, self._work = self._work, None
        try:
            if work is not None:
                self._results.append(work())
        except BaseException as error:
            self._errors.append(error)
        del work  # the waiting thread counts on its arrays being let go
        self._unfinished.release()

    def cancel(self) -> None:
        """It will do nothing, unless it has begun."""
        self._work = None

    def wait(self) -> None:
        with self._unfinished:
            pass

    def result(self) -> Result:
        """To be asked for once."""
        self.wait()
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._started = 0
        weakref.finalize(self, self._tasks.put, None)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Task[Result]:
        if self._started < self.count:
            _thread.start_new_thread(_serve, (self._tasks,))  # `Thread.start` waits on a condition
            self._started += 1
        task = Task(partial(function, *arguments))
        self._tasks.put(task)
        return task

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in order. `function` must not call `map` itself."""
        if self.count == 1 or len(items) <= 1:
            return [function(item) for item in items]
        tasks = [self.submit(function, item) for item in items]
        try:
            return [task.result() for task in tasks]
        except BaseException:
            for task in tasks:
                task.cancel()
            for task in tasks:
                task.wait()
            raise


def _serve(tasks: SimpleQueue[Task[Any] | None]) -> None:
    while (task := tasks.get()) is not None:
        task.run()
        del task  # and with it a result that nobody took
    tasks.put(None)  # for the next thread


def pieces(row_count: int, feature_count: int) -> list[slice]:
    """Runs of rows for threads to fill."""
    step = max(1, PIECE_CELLS // max(1, feature_count))
    return [slice(start, start + step) for start in range(0, row_count, step)]
