"""TreeSHAP. Twin: kernels/shap.cu."""

from gpuboost.backends.cpu.threads import Threads


class CpuShap:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
