"""Workers that sum device arrays from GPU to GPU."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Value, Workers
from gpuboost.backends.cuda.device import Device
from gpuboost.backends.cuda.driver import Communicator


class NcclWorkers:
    """Fulfils the `Workers` contract after `connect`. Host values go the way of `hosts`."""

    def __init__(self, device: Device, hosts: Workers) -> None:
        self.rank, self.count = hosts.rank, hosts.count
        self._device, self._hosts = device, hosts
        self._communicator: Future[Communicator] = Future()
        self._closed = threading.Lock()  # taken once, by whoever closes
        self._reason = "The workers' fit has ended."

    def connect(self) -> None:
        """Every worker calls this together, each on a GPU of its own."""
        driver = self._device.driver
        group = self.gather(driver.new_group() if self.rank == 0 else None)[0]

        def join() -> None:
            with suppress(InvalidStateError):  # closed meanwhile
                try:
                    self._communicator.set_result(driver.join_group(group, self.rank, self.count))
                except Exception as error:
                    self._communicator.set_exception(error)

        # NCCL would wait here for a lost worker forever, in a call that cannot be interrupted.
        threading.Thread(target=join, daemon=True).start()
        self._communicator.result()

    def all_reduce(self, array: Array) -> None:
        self._check_open()
        self._device.all_reduce(self._communicator.result(), array)

    def gather(self, value: Value) -> list[Value]:
        self._check_open()
        return self._hosts.gather(value)

    def close(self, reason: str | None = None) -> None:
        """Give up unfinished sums, so that nothing waits for them. Any thread may call it."""
        self._reason = reason or self._reason
        if not self._closed.acquire(blocking=False):
            return
        with suppress(InvalidStateError):
            self._communicator.set_exception(ConnectionError(self._reason))
        if self._communicator.exception() is None:
            self._communicator.result().abort()

    def _check_open(self) -> None:
        if self._closed.locked():
            raise ConnectionError(self._reason)
