"""Launches kernels/binning.cu."""

from gpuboost.backends.cuda.device import Device


class CudaBinning:
    def __init__(self, device: Device) -> None:
        self._device = device
