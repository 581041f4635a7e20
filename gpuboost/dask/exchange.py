"""Workers that agree through the connections that Dask keeps between them."""

import asyncio
import concurrent.futures
import itertools
import pickle
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from distributed.protocol import Serialize, to_serialize

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Value
from gpuboost.backends.protocol import Backend

HANDLER = "gpuboost_meet"
POLL_SECONDS = 0.05
LEAST_SHARE_CELLS = 1 << 15  # below this, one more message costs more than it saves


class Meeting:
    """One step's contributions to one worker: values to list, or arrays to add up."""

    def __init__(self, count: int) -> None:
        self._parts: dict[int, Any] = {}
        self._count = count
        self.result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def add(self, rank: int, part: Any) -> None:
        self._parts[rank] = part
        if len(self._parts) == self._count:
            parts = [self._parts[rank] for rank in range(self._count)]
            self.result.set_result(parts if isinstance(part, bytes) else sum(parts))


# By fit and rank of the host, then by step. A worker's event loop alone touches its meetings.
_meetings: dict[str, dict[int, Meeting]] = {}


async def meet(host: str, step: int, rank: int, count: int, part: Any) -> Any:
    """The result once all have come; None if the host's fit has not begun, or has ended."""
    meetings = _meetings.get(host)
    if meetings is None:
        return None
    if step not in meetings:
        meetings[step] = Meeting(count)
    meeting = meetings[step]
    meeting.add(rank, part)
    result = await asyncio.shield(meeting.result)
    meetings.pop(step, None)
    return to_serialize(result) if isinstance(result, np.ndarray) else result


def add_handler(dask_worker: Any) -> str:
    """Returns the worker's id, which one that is restarted at its address does not share."""
    dask_worker.handlers[HANDLER] = meet
    return str(dask_worker.id)


class DaskWorkers:
    """Fulfils the `Workers` contract. Each worker adds up a share of an array for all."""

    def __init__(self, worker: Any, fit: str, addresses: Sequence[str], backend: Backend) -> None:
        self.rank, self.count = addresses.index(worker.address), len(addresses)
        self._worker, self._fit, self._addresses, self._backend = worker, fit, addresses, backend
        self._loop: asyncio.AbstractEventLoop = worker.loop.asyncio_loop
        self._steps = itertools.count()
        self._closed = threading.Event()
        self._reason = ""
        _meetings[self._host(self.rank)] = {}

    def all_reduce(self, array: Array) -> None:
        if self.count == 1 or not array.nbytes:
            return
        backend = self._backend
        values = (backend.download(array) if backend.on_gpu else array).reshape(-1)
        hosts = min(max(len(values) // LEAST_SHARE_CELLS, 1), self.count)
        sums = self._exchange([to_serialize(share) for share in np.array_split(values, hosts)])
        backend.upload(np.concatenate(sums).reshape(array.shape), array)

    def gather(self, value: Value) -> list[Value]:
        self._check_open()
        if self.count == 1:
            return [value]
        (pickles,) = self._exchange([pickle.dumps(value, pickle.HIGHEST_PROTOCOL)])
        return [pickle.loads(each) for each in pickles]

    def close(self, reason: str) -> None:
        """End every wait of this worker. Any thread may call it."""
        self._reason = self._reason or reason
        self._closed.set()
        meetings = _meetings.pop(self._host(self.rank), {})

        def dismiss() -> None:
            for meeting in meetings.values():
                if not meeting.result.done():
                    meeting.result.set_result(None)

        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(dismiss)

    def _exchange(self, parts: list[Any]) -> list[Any]:
        """Give part i to worker i, and return what each makes of all workers' parts."""
        step = next(self._steps)

        async def visit_all() -> list[Any]:
            return await asyncio.gather(*(self._visit(*visit, step) for visit in enumerate(parts)))

        visits = asyncio.run_coroutine_threadsafe(visit_all(), self._loop)
        try:
            while not concurrent.futures.wait([visits], POLL_SECONDS).done:
                self._check_open()
            return visits.result()
        finally:
            visits.cancel()

    async def _visit(self, host: int, part: Any, step: int) -> Any:
        address = self._addresses[host]
        call = getattr(self._worker.rpc(address), HANDLER)
        if host == self.rank:
            call, part = meet, getattr(part, "data", part)
        message = {"host": self._host(host), "step": step, "rank": self.rank, "count": self.count}
        try:
            # If the host's fit has failed, its own error is the one to report: wait to be closed.
            while (result := await call(**message, part=part)) is None:
                await asyncio.sleep(POLL_SECONDS)
        except OSError as error:
            raise lost_worker(address) from error
        return result.data if isinstance(result, Serialize) else result  # unsent, or in-process

    def _host(self, rank: int) -> str:
        return f"{self._fit}-{rank}"

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise ConnectionError(self._reason)


def lost_worker(address: str) -> ConnectionError:
    return ConnectionError(
        f"The worker at {address} was lost, so the fit has ended. To be able to resume, train "
        "with a TrainingCheckPoint callback, and pass its latest file as xgb_model."
    )
