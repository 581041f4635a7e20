"""Chooses a fit's layout from its shape and the GPU's free memory, before its arrays exist."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuboost.backends import storage
from gpuboost.backends.contracts.bins import Bins
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.protocol import Backend
from gpuboost.backends.storage import BinStore, Placement
from gpuboost.boosting.memory_estimate import FitMemory, FitShape, Width, result_bytes
from gpuboost.boosting.result_buffer import RESULT_BYTES

FEWEST_BINS = 2


@dataclass(frozen=True)
class Budget:
    """What the arrays that can do with less may take. The defaults are the CPU's."""

    histogram_bytes: int = 256 << 20  # past this, nodes go in batches and lose the subtraction
    result_bytes: int = RESULT_BYTES


class MemoryPlan:
    """Made when only the labels are on the backend. It refuses a fit that cannot have room."""

    def __init__(self, backend: Backend, shape: FitShape, targets: Sequence[Targets]) -> None:
        self._backend, self._shape, self._targets = backend, shape, targets
        if not backend.on_gpu:
            return
        narrowest = Width.of_numbers(shape.feature_count, FEWEST_BINS)  # no bin is made yet
        least = FitMemory(shape, narrowest, Placement.PAGED).total
        if least > (free := backend.free_bytes(least)):
            if least > (available := free + storage.movable_bytes(backend)):
                widest = Width.of_numbers(shape.feature_count, shape.params.max_bin)
                raise self._refusal(FitMemory(shape, widest, Placement.PAGED), available)
            storage.make_room(backend, least)

    def settle(self, bins: Sequence[Bins]) -> tuple[list[Bins], Budget]:
        """Lay out the training bins and then the evaluation sets', once the loss is bound."""
        backend, layout = self._backend, bins[0].layout
        stores = [each for each in bins if isinstance(each, BinStore)]
        assert len(stores) == len(bins)
        if not backend.on_gpu:
            return [store.held() for store in stores], Budget()
        cells = backend.growth.histogram_cells(layout)
        width = Width(layout.column_count, cells, int(layout.unordered.sum()))
        chosen = fast = FitMemory(self._shape, width, Placement.FAST)
        held = _held_bytes(fast, stores)
        available = backend.free_bytes(fast.total - held) + held
        if fast.total > available:
            chosen = self._fastest_with_room(width)
            for store in stores:
                store.shrink(chosen.placement)
            # Other matrices' bins make way for as many histograms as are of use.
            wanted = chosen.total - chosen.capacity.histogram_bytes + fast.capacity.histogram_bytes
            storage.make_room(backend, wanted - _held_bytes(chosen, stores), spared=stores)
            available = backend.free_bytes() + _held_bytes(chosen, stores)
        if chosen.placement != Placement.PAGED:
            for store in stores:
                store.bring_back()
        budget = Budget(chosen.histogram_budget(available), result_bytes(chosen.placement))
        return [store.held() for store in stores], budget

    def _fastest_with_room(self, width: Width) -> FitMemory:
        available = self._backend.free_bytes() + storage.movable_bytes(self._backend)
        for placement in reversed(Placement):
            estimate = FitMemory(self._shape, width, placement)
            if estimate.total <= available + estimate.loss:
                return estimate
        raise self._refusal(estimate, available + estimate.loss)

    def _refusal(self, paged: FitMemory, available: int) -> MemoryError:
        fields = [(t.labels, t.weights, t.base_margin, t.membership) for t in self._targets]
        labels = sum(array.nbytes for each in fields for array in each if array is not None)
        needed, free = (labels + paged.total) / 1e6, (labels + available) / 1e6
        return MemoryError(
            f"This fit needs {needed:,.1f} MB on {self._backend.name}, even with its bins paged "
            f"from host memory, and {free:,.1f} MB are free. Free other arrays on the GPU, or "
            "use fewer rows, evaluation rows or folds. To get the same model as it is, spread "
            'the rows over several GPUs with gpuboost.dask, or pass device="cpu".'
        )


def _held_bytes(estimate: FitMemory, stores: list[BinStore]) -> int:
    """The part of a fit that is already allocated."""
    return estimate.loss + sum(store.device_bytes for store in set(stores))
