"""Stands in for NCCL, between threads or processes that share a folder."""

import itertools
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

from tests.emulator.memory import contents


class FolderCommunicator:
    """As with NCCL, a sum waits for a lost member until it is aborted, and then ends unfinished.

    A call only adds the sum to `unfinished`. The driver finishes it when it next records an event.
    """

    def __init__(self, folder, rank, count, unfinished):
        self.folder, self.rank, self.count = Path(folder), rank, count
        self.unfinished = unfinished
        self.steps = itertools.count()
        self.aborted = threading.Event()
        self.exchange(np.zeros(1, np.int64))

    def all_reduce(self, array):
        if self.aborted.is_set():
            raise RuntimeError("The communicator has been aborted.")
        self.unfinished.append(lambda: self.exchange(contents(array).view(np.int64)))

    def abort(self):
        self.aborted.set()
        if self.rank == 0:
            shutil.rmtree(self.folder, ignore_errors=True)

    def exchange(self, values):
        step = next(self.steps)
        paths = [self.folder / f"{step}-{rank}" for rank in range(self.count)]
        partial = self.folder / f"partial-{self.rank}"
        with suppress(FileNotFoundError):  # the first member has left, and taken the folder
            values.tofile(partial)
            partial.rename(paths[self.rank])
        while not all(path.exists() for path in paths):
            if self.aborted.wait(0.001):
                return
        values[:] = sum(np.fromfile(path, np.int64) for path in paths)
