"""Launch code for kernels/shap.cu."""

from gpuboost.backends.cuda.device import Device


class CudaShap:
    def __init__(self, device: Device) -> None:
        self._device = device
