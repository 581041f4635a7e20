"""Where bins are kept: the one place that chooses their layouts and their memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.binning import Binner
from gpuboost.backends.contracts.bins import TILE_COLUMNS, BinLayout, BinPage
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.protocol import Backend

ALWAYS_COPIED_BYTES = 64 << 20  # not worth asking the driver about
COPY_SHARE = 4  # the column copy is taken if tiles and copy leave three quarters of what is free


class BinStore:
    """One page in a backend's memory. Fulfils the `Bins` contract once it has been written."""

    resident = True

    def __init__(self, backend: Backend, layout: BinLayout, row_count: int) -> None:
        self.backend, self.layout, self.row_count = backend, layout, row_count
        tiles = columns = None
        if not backend.on_gpu or _has_room_for_copy(backend, layout, row_count):
            columns = backend.empty((layout.column_count, row_count), np.uint8)
        if backend.on_gpu:
            tiles = backend.empty((layout.tile_count, row_count, TILE_COLUMNS), np.uint8)
        self._page = BinPage(0, row_count, tiles, columns)

    def pages(self) -> Iterator[BinPage]:
        yield self._page

    def write(self, binner: Binner, chunk: FeatureChunk, first_row: int) -> None:
        """Bin a chunk. Chunks come in the order of their rows."""
        binner.write(chunk, self._page, first_row)

    def place(self, columns: NDArray[np.uint8]) -> None:
        """Take all bins from a host array [columns, rows]."""
        self.backend.binning.place(columns, self._page)

    def host_columns(self) -> NDArray[np.uint8]:
        """All bins [columns, rows], not to be written to."""
        page, backend = self._page, self.backend
        if page.columns is not None:
            return backend.download(page.columns) if backend.on_gpu else page.columns
        tiles = backend.download(page.tiles).transpose(0, 2, 1)
        return tiles.reshape(len(tiles) * TILE_COLUMNS, -1)[: self.layout.column_count]


def allocate_bins(backend: Backend, layout: BinLayout, row_count: int) -> BinStore:
    return BinStore(backend, layout, row_count)


def store_columns(backend: Backend, layout: BinLayout, columns: NDArray[np.uint8]) -> BinStore:
    store = allocate_bins(backend, layout, columns.shape[1])
    store.place(columns)
    return store


def _has_room_for_copy(backend: Backend, layout: BinLayout, row_count: int) -> bool:
    both = row_count * (layout.column_count + layout.tile_count * TILE_COLUMNS)
    return both <= ALWAYS_COPIED_BYTES or both * COPY_SHARE <= backend.free_bytes()
