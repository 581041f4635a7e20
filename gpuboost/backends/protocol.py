"""What the layers above may ask of a backend."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

from gpuboost.backends.contracts.bins import Binning
from gpuboost.backends.contracts.categories import CategoryRows
from gpuboost.backends.contracts.growth import Growth
from gpuboost.backends.contracts.leaves import Leaves
from gpuboost.backends.contracts.memory import Array, Memory
from gpuboost.backends.contracts.metrics import Metrics
from gpuboost.backends.contracts.objectives import Objectives
from gpuboost.backends.contracts.prediction import Prediction
from gpuboost.backends.contracts.sampling import Sampling
from gpuboost.backends.contracts.shap import Shap
from gpuboost.backends.contracts.workers import DirectWorkers, Workers


@dataclass(frozen=True, eq=False)
class StridedArray:
    """A user's array: element `index` is `array[offset + sum(index * strides)]`."""

    array: Array  # 1-D, from the element with the lowest address to that with the highest
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; they may be zero or negative
    offset: int = 0

    @property
    def contiguous(self) -> bool:
        """Whether `array.reshape(shape)` is the user's array."""
        step = 1
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if length > 1 and stride != step:
                return 0 in self.shape
            step *= length
        return True


class Backend(Memory, Protocol):
    """One object serves all threads of a process, so its stages keep no state between calls."""

    @property
    def name(self) -> str:
        """As the `device` parameter spells it: "cpu" or "cuda:N"."""

    @property
    def on_gpu(self) -> bool: ...

    @property
    def binning(self) -> Binning: ...

    @property
    def categories(self) -> CategoryRows: ...

    @property
    def growth(self) -> Growth: ...

    @property
    def sampling(self) -> Sampling: ...

    @property
    def leaves(self) -> Leaves: ...

    @property
    def objectives(self) -> Objectives: ...

    @property
    def metrics(self) -> Metrics: ...

    @property
    def prediction(self) -> Prediction: ...

    @property
    def shap(self) -> Shap: ...

    def import_array(self, user_array: Any) -> StridedArray:
        """A user's device array, as it is after the work that they have enqueued on it.

        A GPU reads it where it lies, and the CPU takes a copy.
        """

    def export_array(self, array: Array, like: Any) -> Any:
        """`array` for the user: on a GPU a copy, in torch if `like` is a tensor, else in CuPy."""

    def direct_workers(self, hosts: Workers, stack: ExitStack) -> DirectWorkers | None:
        """A faster way to sum than through `hosts`, if all have one. It ends with `stack`."""

    def free_bytes(self, enough: float = math.inf) -> int:
        """About how much more can be allocated.

        Unless `enough` is free already, CuPy and torch first give back what they merely cache.
        """

    def affordable_bytes(self, wanted: int) -> int:
        """The memory to give to work that can go in smaller steps: less when little is free."""
