"""Host tables stream to the GPU through a ring of pinned buffers that several threads fill."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk, HostRows
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Event
from gpuboost.numerics.threads import Task, Threads, pieces

CHUNK_BYTES = 32 << 20
DIRECT_BYTES = 1 << 20  # below this, threads and events cost more than they save
TRIFLING_BYTES = 64 << 10  # not worth asking whether there is room
PINNED_BUFFERS = 3  # one on the bus, and two being filled
DEVICE_BUFFERS = 2  # one on the bus, and one being read by kernels
MAX_FILL_THREADS = 12  # enough to fill the bus
MOST_SMALL_CHUNKS = 1024  # to a table; a chunk is small below DIRECT_BYTES


def chunk_rows(device: Device, row_count: int, row_bytes: int) -> int:
    """How many rows go at once, where a chunk is made while the one before it is still held.

    Chunks shrink when memory is short, but not to a crawl: their allocation had better fail.
    """
    affordable = device.affordable_bytes(DEVICE_BUFFERS * CHUNK_BYTES) // DEVICE_BUFFERS
    least = min(row_count * row_bytes // MOST_SMALL_CHUNKS, DIRECT_BYTES)
    return max(1, max(affordable, least) // row_bytes)


def upload_bytes(table_bytes: int) -> int:
    """When memory is plentiful."""
    return min(table_bytes, DEVICE_BUFFERS * CHUNK_BYTES)


class Uploader:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._threads = Threads(min(MAX_FILL_THREADS, os.cpu_count() or 1))

    def stream(self, table: HostRows, whole: bool) -> Iterator[FeatureChunk]:
        row_bytes = table.feature_count * table.dtype.itemsize
        if not self._goes_directly(table.row_count * row_bytes):
            step = table.row_count
            if not whole:
                step = chunk_rows(self._device, table.row_count, row_bytes)
            yield from self._through_ring(table, min(step, table.row_count))
        elif table.row_count:
            flat = np.empty(table.row_count * table.feature_count, table.dtype)
            table.fill(_as_rows(flat, table), 0)
            yield _as_chunk(self._device.upload(flat), table, 0)

    def _goes_directly(self, nbytes: int) -> bool:
        if nbytes > DIRECT_BYTES:
            return False
        return nbytes <= TRIFLING_BYTES or self._device.affordable_bytes(nbytes) == nbytes

    def _through_ring(self, table: HostRows, step: int) -> Iterator[FeatureChunk]:
        device, width = self._device, table.feature_count
        starts = range(0, table.row_count, step)
        nbytes = step * width * table.dtype.itemsize
        pinned = [device.pinned(nbytes).view(table.dtype) for _ in starts[:PINNED_BUFFERS]]
        buffers = [device.empty(step * width, table.dtype) for _ in starts[:DEVICE_BUFFERS]]
        last_read = [device.record()] * len(buffers)
        fills: list[list[Task[None]]] = []
        uploads: list[Event] = []

        def staged(index: int) -> NDArray[Any]:
            return pinned[index % len(pinned)][: min(step, table.row_count - starts[index]) * width]

        def fill_through(last: int) -> None:
            for index in range(len(fills), min(last + 1, len(starts))):
                if index >= len(pinned):
                    uploads[index - len(pinned)].synchronize()
                out = _as_rows(staged(index), table)
                fills.append(
                    [
                        self._threads.submit(table.fill, out[rows], starts[index] + rows.start)
                        for rows in pieces(*out.shape)
                    ]
                )

        try:
            fill_through(PINNED_BUFFERS - 2)
            for index, start in enumerate(starts):
                for fill in fills[index]:
                    fill.result()
                source, slot = staged(index), index % len(buffers)
                values = buffers[slot][: len(source)]
                uploads.append(device.start_upload(source, values, after=last_read[slot]))
                device.wait(uploads[-1])
                yield _as_chunk(values, table, start)
                last_read[slot] = device.record()
                fill_through(index + PINNED_BUFFERS - 1)
        finally:  # the pinned buffers go back to a pool, so nothing may still be using them
            for fill in chain.from_iterable(fills[-PINNED_BUFFERS:]):
                fill.wait()
            if uploads:
                uploads[-1].synchronize()


def _as_rows(flat: NDArray[Any], table: HostRows) -> NDArray[Any]:
    return flat.reshape((-1, table.feature_count), order="F" if table.column_major else "C")


def _as_chunk(values: Array, table: HostRows, start: int) -> FeatureChunk:
    width = table.feature_count
    rows = values.shape[0] // width
    strides = (1, rows) if table.column_major else (width, 1)
    return FeatureChunk(values, start, rows, width, *strides)
