"""Work that is repeated, as a graph."""

from collections.abc import Callable

from gpuboost.backends.protocol import Backend

Work = Callable[[], None]


class Replayed:
    """Runs eagerly once, which loads the kernels, and is captured if it is ever run again."""

    def __init__(self, backend: Backend, work: Work) -> None:
        self._backend, self._work = backend, work
        self._calls = 0

    def __call__(self) -> None:
        if self._calls == 1:
            self._work = self._backend.capture(self._work)
        self._calls += 1
        self._work()
