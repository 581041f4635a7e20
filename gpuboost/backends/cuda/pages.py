"""Bins that stay in pinned host memory and visit the GPU a page at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout, BinPage
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device

PAGE_BUFFERS = 2  # one on the bus, and one being read by kernels
PAGE_COUNT = 16  # so that the buffers take an eighth of the bins at most
MOST_PAGE_BYTES = 128 << 20  # far more time on the bus than it takes to launch its kernels
LEAST_PAGE_ROWS = 1024


def page_rows(row_count: int, row_bytes: int) -> int:
    most = max(MOST_PAGE_BYTES // row_bytes, 1)
    return min(max(-(-row_count // PAGE_COUNT), LEAST_PAGE_ROWS), most, max(row_count, 1))


def buffer_bytes(row_count: int, row_bytes: int) -> int:
    """The device memory that paged bins take during a fit."""
    rows = page_rows(row_count, row_bytes)
    return min(PAGE_BUFFERS, -(-row_count // rows)) * rows * row_bytes


class HostPages:
    """Each page is uint8 [tiles, rows, tile width], as the kernels read it."""

    def __init__(self, device: Device, layout: BinLayout, row_count: int) -> None:
        self.device, self.layout, self.row_count = device, layout, row_count
        row_bytes = layout.tile_count * layout.tile_width
        self.page_rows = page_rows(row_count, row_bytes)
        block = device.pinned(row_count * row_bytes, pooled=False)
        self.tiles: list[NDArray[np.uint8]] = [
            block[first * row_bytes :][: self.page_rows * row_bytes].reshape(
                layout.tile_count, -1, layout.tile_width
            )
            for first in range(0, row_count, self.page_rows)
        ]

    def new_buffer(self) -> Array:
        return self.device.empty(self.tiles[0].size, np.uint8)

    def page_in(self, buffer: Array, index: int) -> BinPage:
        """Page `index`, at the start of a buffer that may not hold it yet."""
        host = self.tiles[index]
        tiles = buffer[: host.size].reshape(host.shape)
        return BinPage(index * self.page_rows, host.shape[1], tiles, None)

    def keep(self, page: BinPage) -> None:
        """Bring a page down after the work enqueued so far. Its buffer may be reused at once."""
        index = page.first_row // self.page_rows
        landed = self.device.start_download(page.tiles, self.tiles[index])
        if index == len(self.tiles) - 1:
            landed.synchronize()

    def take_from(self, tiles: Array) -> None:
        """Fill every page from the device's tiles of all rows."""
        for host, part in self._runs(tiles):
            self.device.start_download(part, host)
        self.device.synchronize()

    def give_to(self, tiles: Array) -> None:
        earlier_work = self.device.record()
        sent = [self.device.start_upload(*run, earlier_work) for run in self._runs(tiles)]
        for event in sent[-1:]:
            event.synchronize()

    def _runs(self, tiles: Array) -> Iterator[tuple[NDArray[np.uint8], Array]]:
        for index, page in enumerate(self.tiles):
            for tile, host in enumerate(page):
                yield host, tiles[tile][index * self.page_rows :][: len(host)]


class PagedBins:
    """Fulfils the `Bins` contract. The host runs ahead, so copies overlap earlier pages' work."""

    resident = False

    def __init__(self, host: HostPages) -> None:
        self._host, self.layout, self.row_count = host, host.layout, host.row_count
        self._buffers = [host.new_buffer() for _ in host.tiles[:PAGE_BUFFERS]]
        self._last_read = [host.device.record()] * len(self._buffers)
        self._turn = 0

    def pages(self) -> Iterator[BinPage]:
        device = self._host.device
        for index, tiles in enumerate(self._host.tiles):
            self._turn = slot = (self._turn + 1) % len(self._buffers)
            page = self._host.page_in(self._buffers[slot], index)
            device.wait(device.start_upload(tiles, page.tiles, after=self._last_read[slot]))
            try:
                yield page
            finally:
                self._last_read[slot] = device.record()
