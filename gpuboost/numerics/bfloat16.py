"""bfloat16, the upper half of a float32. NumPy lacks it; torch and ml_dtypes each have theirs."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # stands for it in device arrays


def is_bfloat16(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.type.__name__ == "bfloat16"
    return str(dtype) == "torch.bfloat16"


def as_bits(array: Any) -> Any:
    """A view that CuPy and NumPy can take, which they cannot of a bfloat16 tensor."""
    torch = sys.modules.get("torch")
    return array.view(torch.int16) if torch and torch.is_tensor(array) else array


def widened(bits: NDArray[Any]) -> NDArray[np.float32]:
    """The numbers whose bits a host array of any 2-byte type holds."""
    wide = bits.view(np.uint16).astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def rounded(number: float) -> float:
    """The nearest bfloat16, with ties to even."""
    if number != number:
        return number
    with np.errstate(over="ignore"):
        bits = int(np.float32(number).view(np.uint32))
    return float(widened(np.array([(bits + 0x7FFF + (bits >> 16 & 1)) >> 16], np.uint16))[0])
