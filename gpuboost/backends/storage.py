"""Where bins are kept: on a GPU with or without their column copy, or on the host in pages."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout, Binner, BinPage, Bins, tiled_row_bytes
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.pages import HostPages, PagedBins, buffer_bytes
from gpuboost.backends.protocol import Backend

LEAST_FIT_BYTES_PER_ROW = 21  # a margin, gradients, a node and a place in a list


class Placement(IntEnum):
    """A GPU's layouts, from the smallest to the fastest."""

    PAGED = 0
    TIGHT = 1  # tiles alone
    FAST = 2  # tiles, and the column copy


def placed_bytes(placement: Placement, row_count: int, column_count: int) -> int:
    """The device memory that bins take during a fit."""
    row_bytes = tiled_row_bytes(column_count)
    if placement == Placement.PAGED:
        return buffer_bytes(row_count, row_bytes)
    return row_count * (row_bytes + column_count * (placement == Placement.FAST))


@dataclass(frozen=True, eq=False)
class ResidentBins:
    """Fulfils the `Bins` contract with one page."""

    layout: BinLayout
    row_count: int
    page: BinPage
    resident = True

    def pages(self) -> Iterator[BinPage]:
        yield self.page


class BinStore:
    """Fulfils the `Bins` contract once it has been written.

    A GPU's store may be moved to make room, so a fit reads it through `held`, which cannot change.
    """

    def __init__(self, backend: Backend, layout: BinLayout, row_count: int) -> None:
        self.backend, self.layout, self.row_count = backend, layout, row_count
        self._bins: BinPage | HostPages
        self._buffer: Array = None  # for the page that is being written
        placement = _first_placement(backend, layout, row_count)
        if placement == Placement.PAGED:
            self._bins = self._new_pages()
            return
        tiles = self._new_tiles() if backend.on_gpu else None
        shape = layout.column_count, row_count
        columns = backend.empty(shape, np.uint8) if placement == Placement.FAST else None
        self._bins = BinPage(0, row_count, tiles, columns)

    @property
    def placement(self) -> Placement:
        bins = self._bins
        if isinstance(bins, HostPages):
            return Placement.PAGED
        return Placement.TIGHT if bins.columns is None else Placement.FAST

    @property
    def resident(self) -> bool:
        return self.placement != Placement.PAGED

    @property
    def device_bytes(self) -> int:
        shape = self.row_count, self.layout.column_count
        return placed_bytes(self.placement, *shape) if self.resident else 0

    @property
    def column_copy(self) -> Array | None:
        """The bins [columns, rows] on the backend, if the placement has them so."""
        bins = self._bins
        return bins.columns if isinstance(bins, BinPage) else None

    def pages(self) -> Iterator[BinPage]:
        return self.held().pages()

    def held(self) -> Bins:
        bins = self._bins
        if isinstance(bins, HostPages):
            return PagedBins(bins)
        return ResidentBins(self.layout, self.row_count, bins)

    def write(self, binner: Binner, chunk: FeatureChunk, first_row: int) -> None:
        """Bin a chunk. Chunks come in the order of their rows."""
        for page, rows in self._filling(range(first_row, first_row + chunk.row_count)):
            part = chunk
            if len(rows) < chunk.row_count:
                values = chunk.values[(rows.start - first_row) * chunk.row_stride :]
                part = replace(chunk, values=values, row_count=len(rows))
            binner.write(part, page, rows.start)

    def place(self, columns: NDArray[np.uint8]) -> None:
        """Take all bins from a host array [columns, rows]."""
        for page, rows in self._filling(range(self.row_count)):
            self.backend.binning.place(columns[:, rows.start : rows.stop], page)

    def place_from_column_copy(self) -> None:
        """Take all bins from `column_copy`, once it has been written."""
        if self.backend.on_gpu:
            for page, _ in self._filling(range(self.row_count)):
                _gpu(self.backend).categories.fill_tiles(page)

    def host_columns(self) -> NDArray[np.uint8]:
        """All bins [columns, rows], not to be written to."""
        bins, backend = self._bins, self.backend
        if isinstance(bins, BinPage) and bins.columns is not None:
            return backend.download(bins.columns) if backend.on_gpu else bins.columns
        pages = bins.tiles if isinstance(bins, HostPages) else [backend.download(bins.tiles)]
        width = self.layout.tile_width
        columns = np.empty((self.layout.tile_count, width, self.row_count), np.uint8)
        np.concatenate([tiles.transpose(0, 2, 1) for tiles in pages], axis=2, out=columns)
        return columns.reshape(len(columns) * width, -1)[: self.layout.column_count]

    def shrink(self, placement: Placement) -> None:
        """Take no more device memory than `placement` does."""
        bins = self._bins
        if isinstance(bins, HostPages) or placement == Placement.FAST or not self.device_bytes:
            return
        self._bins = replace(bins, columns=None)
        if placement == Placement.PAGED:
            pages = self._new_pages()
            pages.take_from(bins.tiles)
            self._bins = pages

    def bring_back(self) -> None:
        """Move paged bins to the device. The column copy is not worth making again."""
        bins = self._bins
        if isinstance(bins, HostPages):
            tiles = self._new_tiles()
            bins.give_to(tiles)
            self._bins = BinPage(0, self.row_count, tiles, None)

    def _filling(self, rows: range) -> Iterator[tuple[BinPage, range]]:
        """The pages in which to write these rows, each with its share of them."""
        bins = self._bins
        if isinstance(bins, BinPage):
            yield bins, rows
        else:
            for index in range(rows.start // bins.page_rows, -(-rows.stop // bins.page_rows)):
                if self._buffer is None:
                    self._buffer = bins.new_buffer()
                page = bins.page_in(self._buffer, index)
                end = page.first_row + page.row_count
                yield page, range(max(rows.start, page.first_row), min(rows.stop, end))
                if rows.stop >= end:
                    bins.keep(page)
        if rows.stop == self.row_count and self.backend.on_gpu:
            self._buffer = None
            with _moving:
                _gpu(self.backend).stores.add(self)

    def _new_tiles(self) -> Array:
        shape = self.layout.tile_count, self.row_count, self.layout.tile_width
        return self.backend.empty(shape, np.uint8)

    def _new_pages(self) -> HostPages:
        return HostPages(_gpu(self.backend).device, self.layout, self.row_count)


_moving = threading.RLock()


def _gpu(backend: Backend) -> CudaBackend:
    assert isinstance(backend, CudaBackend)
    return backend


def store_columns(backend: Backend, layout: BinLayout, columns: NDArray[np.uint8]) -> BinStore:
    store = BinStore(backend, layout, columns.shape[1])
    store.place(columns)
    return store


def movable_bytes(backend: Backend) -> int:
    """The device memory that `make_room` could free."""
    with _moving:
        return sum(int(store.device_bytes) for store in _gpu(backend).stores)


def make_room(backend: Backend, nbytes: int, spared: Collection[Bins] = ()) -> None:
    """Until this much is free, drop matrices' column copies and then move bins to the host."""
    with _moving:
        stores = [each for each in _gpu(backend).stores if each not in spared]
        stores.sort(key=lambda store: -store.device_bytes)
        for placement in (Placement.TIGHT, Placement.PAGED):
            for store in stores:
                if backend.free_bytes(nbytes) >= nbytes:
                    return
                store.shrink(placement)


def _first_placement(backend: Backend, layout: BinLayout, row_count: int) -> Placement:
    """The fastest that leaves room for the smallest fit. The plan of a fit has the last word."""
    if not (backend.on_gpu and row_count and layout.column_count):
        return Placement.FAST
    fit_bytes = row_count * LEAST_FIT_BYTES_PER_ROW
    wanted = placed_bytes(Placement.FAST, row_count, layout.column_count) + fit_bytes
    room = backend.free_bytes(wanted) - fit_bytes
    for placement in (Placement.FAST, Placement.TIGHT):
        if placed_bytes(placement, row_count, layout.column_count) <= room:
            return placement
    return Placement.PAGED
