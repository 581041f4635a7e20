"""A reader for UBJSON, the binary twin of JSON that XGBoost saves by default.

PyPI has no maintained reader: py-ubjson's last release is from 2020, and bjdata decodes
big-endian arrays wrongly.
"""

from typing import Any

import numpy as np

_NUMBERS = {
    marker.encode(): np.dtype(f">{code}")
    for marker, code in zip("iUIlLdD", ("i1", "u1", "i2", "i4", "i8", "f4", "f8"), strict=True)
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(content: bytes) -> Any:
    """The value in `content`. Lists of one number type come back as NumPy arrays."""
    reader = _Reader(content)
    value = reader.value(reader.take(1))
    if reader.position != len(content):
        raise ValueError(f"extra data from byte {reader.position}")
    return value


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.position = 0

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self.content):
            raise ValueError("the data ends early")
        return self.content[start : self.position]

    def skips(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def value(self, marker: bytes) -> Any:
        if marker in _NUMBERS:
            return self.numbers(marker, 1).item()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self.text()
        if marker in b"[{":
            return self.container(is_object=marker == b"{")
        raise ValueError(f"unknown marker {marker!r} before byte {self.position}")

    def numbers(self, marker: bytes, count: int) -> Any:
        return np.frombuffer(self.take(count * _NUMBERS[marker].itemsize), _NUMBERS[marker])

    def length(self) -> int:
        marker = self.take(1)
        length = self.value(marker) if marker in b"iUIlL" else -1
        if not 0 <= length <= len(self.content):
            raise ValueError(f"impossible length before byte {self.position}")
        return int(length)

    def text(self) -> str:
        return self.take(self.length()).decode()

    def container(self, is_object: bool) -> Any:
        if not is_object and self.skips(b"$"):
            marker = self.take(1)
            if marker not in _NUMBERS or not self.skips(b"#"):
                raise ValueError(f"malformed array before byte {self.position}")
            return self.numbers(marker, self.length())
        count = self.length() if self.skips(b"#") else None
        items: list[Any] = []
        while len(items) != count:
            if count is None and self.skips(b"}" if is_object else b"]"):
                break
            key = self.text() if is_object else None
            items.append((key, self.value(self.take(1))))
        return dict(items) if is_object else [item for _, item in items]
