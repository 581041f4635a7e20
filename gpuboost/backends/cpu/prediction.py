"""Twin: kernels/prediction.cu."""

from gpuboost.backends.cpu.threads import Threads


class CpuPrediction:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
