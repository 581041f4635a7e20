"""Launch code for kernels/prediction.cu."""

from gpuboost.backends.cuda.device import Device


class CudaPrediction:
    def __init__(self, device: Device) -> None:
        self._device = device
