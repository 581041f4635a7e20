"""From raw values to bins. Twin: kernels/binning.cu."""

from gpuboost.backends.cpu.threads import Threads


class CpuBinning:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
