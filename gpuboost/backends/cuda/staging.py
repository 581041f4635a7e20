"""Large transfers. CUDA passes pageable memory through one thread, at a fraction of bus speed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.driver import Driver
from gpuboost.numerics.threads import Threads

Bytes = NDArray[np.uint8]

PIECE_BYTES = 2 << 20
LEAST_STAGED_BYTES = 4 * PIECE_BYTES
LANES = 8  # threads, each with a piece of pinned memory


def convert(source: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """Numbers too large for `out` become infinite, for the reader to refuse."""
    with np.errstate(over="ignore", under="ignore"):
        np.copyto(out, source)
    return out


class Staging:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._threads = Threads(LANES)

    def upload(self, host: NDArray[Any], out: DeviceArray) -> None:
        """`host` is converted if it has a wider type."""
        earlier_work = self._driver.record()
        types = None if host.dtype == out.dtype else (host.dtype, out.dtype)

        def move(source: Bytes, pinned: Bytes, target: DeviceArray) -> None:
            if types is None:
                pinned[:] = source
            else:
                convert(source.view(types[0]), pinned.view(types[1]))
            self._driver.start_upload(pinned, target, earlier_work).synchronize()

        self._in_pieces(host, out, move)

    def download(self, array: DeviceArray, host: NDArray[Any]) -> None:
        def move(target: Bytes, pinned: Bytes, source: DeviceArray) -> None:
            self._driver.start_download(source, pinned).synchronize()
            target[:] = pinned

        self._in_pieces(host, array, move)

    def _in_pieces(
        self,
        host: NDArray[Any],
        array: DeviceArray,
        move: Callable[[Bytes, Bytes, DeviceArray], None],
    ) -> None:
        host_bytes = host.reshape(-1).view(np.uint8)
        device_bytes = array.reshape(-1).view(np.uint8)
        ratio = host.nbytes // array.nbytes

        def run_lane(starts: NDArray[np.int64]) -> None:
            pinned = self._driver.pinned(PIECE_BYTES)
            for start in starts.tolist():
                part = host_bytes[start : start + PIECE_BYTES]
                size = len(part) // ratio
                move(part, pinned[:size], device_bytes[start // ratio :][:size])

        starts = np.arange(0, host.nbytes, PIECE_BYTES)
        self._threads.map(run_lane, np.array_split(starts, min(LANES, len(starts))))
