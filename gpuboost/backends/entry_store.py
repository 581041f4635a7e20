"""Where the bins of a sparse table are kept: by stored entry, and never in pages."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout, BinPage
from gpuboost.backends.contracts.entries import KEY_BIN_MASK, KEY_RANK_SHIFT, Entries
from gpuboost.backends.cuda.entries import entries_bytes as entries_bytes
from gpuboost.backends.host_memory import check_host_room
from gpuboost.backends.protocol import Backend
from gpuboost.backends.storage import BinStore, Placement


class EntryStore(BinStore):
    """It is whole from the start, and `entries` is its copy on the host."""

    def __init__(self, backend: Backend, layout: BinLayout, entries: Entries) -> None:
        self.backend, self.layout, self.entries = backend, layout, entries
        self.row_count = len(entries.row_starts) - 1
        placed = backend.growth.place_entries(layout, entries)
        self._bins = BinPage(0, self.row_count, None, None, placed)

    @property
    def placement(self) -> Placement:
        return Placement.FAST

    @property
    def device_bytes(self) -> int:
        return entries_bytes(self.row_count, self.layout.column_count, len(self.entries.keys))

    def shrink(self, placement: Placement) -> None:
        """There is no smaller form."""

    def host_columns(self) -> NDArray[np.uint8]:
        shape, entries = (self.layout.column_count, self.row_count), self.entries
        check_host_room(
            shape[0] * shape[1],
            f"With categories, a sparse table has a bin for each of {shape[1]:,} x {shape[0]:,} "
            "cells, which",
            "One-hot encode the categories, or pass them as numbers.",
        )
        columns = np.empty(shape, np.uint8)
        columns[:] = (entries.absent_keys & KEY_BIN_MASK)[:, None]
        rows = np.arange(self.row_count).repeat(np.diff(entries.row_starts))
        stored = self.layout.by_rank[entries.keys >> KEY_RANK_SHIFT], rows
        columns[stored] = entries.keys & KEY_BIN_MASK
        return columns
