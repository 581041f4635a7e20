"""Threads for the NumPy twins, whose large array operations release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count)  # starts its threads on first use

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in order. `function` must not call `map` itself."""
        if self.count == 1 or len(items) <= 1:
            return [function(item) for item in items]
        return list(self._pool.map(function, items))
