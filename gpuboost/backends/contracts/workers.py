"""How the workers of one fit agree. All sums are of integers, so their order cannot matter."""

from typing import Protocol, TypeVar

from gpuboost.backends.contracts.memory import Array

Value = TypeVar("Value")


class Workers(Protocol):
    """Worker `rank` holds the rows that follow those of all lower ranks."""

    rank: int
    count: int

    def all_reduce(self, array: Array) -> None:
        """Replace a backend int64 array with its sum over workers."""

    def gather(self, value: Value) -> list[Value]:
        """Every worker's host value, in rank order."""


class DirectWorkers(Workers, Protocol):
    """Workers whose sums bypass host memory."""

    def connect(self) -> None:
        """Every worker calls this together, before the first sum."""

    def close(self, reason: str) -> None:
        """Give up unfinished sums, so that nothing waits for them. Any thread may call it."""


class Alone:
    """The only worker of a fit."""

    rank = 0
    count = 1

    def all_reduce(self, array: Array) -> None:
        """A sum over one worker is the array itself."""

    def gather(self, value: Value) -> list[Value]:
        return [value]


ALONE: Workers = Alone()
