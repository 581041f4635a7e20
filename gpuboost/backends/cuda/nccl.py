"""Workers that sum device arrays from GPU to GPU.

NCCL forbids aborting a communicator while a thread is inside one of its calls, and CuPy makes only
blocking communicators, whose calls may wait for a lost worker forever. So one thread makes all the
calls in turn, the abort last, and the fit waits for that thread only while the group is open.
"""

import socket
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Value, Workers
from gpuboost.backends.cuda.device import Device
from gpuboost.backends.cuda.driver import Communicator, Event

# Two groups on one stream could each wait for the other, so a second fit sums through the hosts.
_in_use = threading.Lock()


def can_use_nccl(device: Device, hosts: Workers, stack: ExitStack) -> bool:
    is_free = _in_use.acquire(blocking=False)
    if is_free:
        stack.callback(_in_use.release)
    gpus = hosts.gather((socket.gethostname(), device.driver.group_address()))
    obstacle = None
    if any(address is None for _, address in gpus):
        obstacle = "NCCL cannot be loaded on every worker: install nvidia-nccl-cu12 or -cu13"
    elif len(set(gpus)) < len(gpus):
        obstacle = "several workers share a GPU: give each its own with CUDA_VISIBLE_DEVICES"
    if obstacle and hosts.rank == 0:
        warnings.warn(f"Summing through host memory, which is slower, as {obstacle}.", stacklevel=1)
    return all(hosts.gather(is_free)) and obstacle is None


class NcclWorkers:
    """Fulfils the `DirectWorkers` contract. Host values go the way of `hosts`."""

    _communicator: Communicator

    def __init__(self, device: Device, hosts: Workers) -> None:
        self.rank, self.count = hosts.rank, hosts.count
        self._device, self._hosts = device, hosts
        self._calls: SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = SimpleQueue()
        self._last_call: Future[None] = Future()
        self._last_call.set_result(None)
        self._last_sum: Event | None = None
        self._closed_because: str | None = None
        self._lock = threading.Lock()  # so that no call is queued behind the abort
        self._caller = threading.Thread(target=self._make_calls, daemon=True)
        self._caller.start()

    def connect(self) -> None:
        driver = self._device.driver
        group = self.gather(driver.new_group() if self.rank == 0 else None)[0]

        def join() -> None:
            self._communicator = driver.join_group(group, self.rank, self.count)

        self._call(join)

    def all_reduce(self, array: Array) -> None:
        # Behind an unfinished sum the stream could fill up and block the next call, and with it
        # the abort that ends that sum. The kernels enqueued since keep the GPU busy meanwhile.
        if self._last_sum is not None:
            self._last_sum.synchronize()
        self._call(lambda: self._device.all_reduce(self._communicator, array))
        self._last_sum = self._device.record()

    def gather(self, value: Value) -> list[Value]:
        self._check_open()
        return self._hosts.gather(value)

    def close(self, reason: str = "The workers' fit has ended.") -> None:
        with self._lock:
            if self._closed_because is not None:
                return
            self._closed_because = reason
            self._calls.put(None)
        try:
            self._last_call.set_exception(ConnectionError(reason))
        except InvalidStateError:  # it has returned, so nothing holds the abort up
            self._caller.join()

    def _call(self, call: Callable[[], None]) -> None:
        with self._lock:
            self._check_open()
            self._last_call = Future()
            self._calls.put((call, self._last_call))
        self._last_call.result()

    def _make_calls(self) -> None:
        for call, outcome in iter(self._calls.get, None):
            with suppress(InvalidStateError):  # closed meanwhile
                try:
                    call()
                except Exception as error:
                    outcome.set_exception(error)
                else:
                    outcome.set_result(None)
        if hasattr(self, "_communicator"):
            self._communicator.abort()

    def _check_open(self) -> None:
        if self._closed_because is not None:
            raise ConnectionError(self._closed_because)
