"""Device arrays as host code sees them: an address, a shape and a type, but no contents."""

import math
import operator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from gpuboost.backends.contracts.memory import Shape


def as_shape(shape: Shape) -> tuple[int, ...]:
    if isinstance(shape, tuple | list):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


class DeviceArray:
    """C-contiguous device memory, which stays allocated for as long as `owner` is referenced."""

    __slots__ = ("dtype", "nbytes", "owner", "pointer", "shape", "size")
    __array_ufunc__ = None

    def __init__(
        self, pointer: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object
    ) -> None:
        self.pointer = pointer
        self.shape = shape
        self.dtype = dtype
        self.owner = owner
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "DeviceArray":
        """A view of part of the leading axis."""
        inner = self.shape[1:]
        if isinstance(index, slice):
            start, stop, step = index.indices(self.shape[0])
            if step != 1:
                raise TypeError("A slice of a device array must be contiguous.")
            shape = (max(stop - start, 0), *inner)
        elif inner:
            start, shape = range(self.shape[0])[index], inner
        else:
            self._refuse()
        pointer = self.pointer + start * math.prod(inner) * self.dtype.itemsize
        return DeviceArray(pointer, shape, self.dtype, self.owner)

    def reshape(self, shape: Shape, *more: int) -> "DeviceArray":
        lengths = as_shape(shape) + as_shape(more)
        if -1 in lengths:
            rest = self.size // max(-math.prod(lengths), 1)
            lengths = tuple(rest if length == -1 else length for length in lengths)
        if math.prod(lengths) != self.size:
            raise ValueError(f"Cannot reshape a device array from {self.shape} to {lengths}.")
        return DeviceArray(self.pointer, lengths, self.dtype, self.owner)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        """The same bytes as another type. As in NumPy, the last axis takes up the difference."""
        target = np.dtype(dtype)
        length, remainder = divmod(self.shape[-1] * self.dtype.itemsize, target.itemsize)
        if remainder:
            raise ValueError(f"Cannot view {self!r} as {target}.")
        return DeviceArray(self.pointer, (*self.shape[:-1], length), target, self.owner)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}, {self.shape})"

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("The host cannot read a device array; download it first.")

    __array__ = __bool__ = __iter__ = __reduce__ = _refuse
