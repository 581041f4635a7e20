"""UBJSON, the binary twin of JSON that XGBoost saves by default.

PyPI has no maintained library: py-ubjson's last release is from 2020, and bjdata decodes
big-endian arrays wrongly.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBERS = {
    marker.encode(): np.dtype(f">{code}")
    for marker, code in zip("iUIlLdD", ("i1", "u1", "i2", "i4", "i8", "f4", "f8"), strict=True)
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_MARKERS = {dtype.str[1:]: marker for marker, dtype in _NUMBERS.items()} | {"b1": b"U"}
_whole_number = struct.Struct(">cq").pack


@dataclass(frozen=True)
class Objects:
    """A list of objects that have the same keys, held by key, which is far quicker to write."""

    count: int
    arrays: Mapping[str, tuple[NDArray[Any], NDArray[np.int64]]]  # all entries, and their starts
    others: Mapping[str, Sequence[Any]]  # a value for each object

    def to_list(self) -> list[dict[str, Any]]:
        objects = [{key: own[at] for key, own in self.others.items()} for at in range(self.count)]
        for key, (entries, starts) in self.arrays.items():
            for each, (start, end) in zip(objects, itertools.pairwise(starts), strict=True):
                each[key] = entries[start:end]
        return objects


def dumps(value: Any) -> bytes:
    return b"".join(pieces_of(value))


def pieces_of(value: Any) -> list[Any]:
    """Bytes to be joined. Keys are in a fixed order, and lengths have the 64 bits XGBoost needs."""
    if isinstance(value, str):
        return [b"S", _text(value)]
    if isinstance(value, int):
        return [_whole_number(b"L", value)]
    if isinstance(value, dict):
        members = ([_text(key), *pieces_of(value[key])] for key in sorted(value))
        return [b"{", *itertools.chain.from_iterable(members), b"}"]
    if isinstance(value, np.ndarray):
        return [_array_opening(value) + _length(len(value)), _big_endian(value)]
    if isinstance(value, Objects):
        return [b"[#", _length(value.count), *_objects(value)]
    return [b"[#", _length(len(value)), *itertools.chain.from_iterable(map(pieces_of, value))]


def _objects(objects: Objects) -> Iterator[bytes]:
    columns: list[Iterable[Any]] = [[b"{"] * objects.count]
    for key, (entries, starts) in sorted(objects.arrays.items()):
        opening, content = _text(key) + _array_opening(entries), _big_endian(entries)
        sizes, bounds = np.diff(starts).tolist(), (starts * entries.itemsize).tolist()
        openings = {size: opening + _length(size) for size in set(sizes)}
        columns.append([openings[size] for size in sizes])
        columns.append(map(content.__getitem__, map(slice, bounds, bounds[1:])))
    for key, values in sorted(objects.others.items()):
        values, name = list(values), _text(key)
        distinct = {id(value): value for value in values}
        written = {at: b"".join([name, *pieces_of(value)]) for at, value in distinct.items()}
        columns.append([written[id(value)] for value in values])
    columns.append([b"}"] * objects.count)
    return map(b"".join, zip(*columns, strict=True))


def _length(count: int) -> bytes:
    return _whole_number(b"L", count)


def _text(text: str) -> bytes:
    content = text.encode()
    return _whole_number(b"L", len(content)) + content


def _array_opening(array: NDArray[Any]) -> bytes:
    return b"[$" + _MARKERS[array.dtype.str[1:]] + b"#"


def _big_endian(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array, array.dtype.newbyteorder(">")).view(np.uint8).data


def value_at(content: bytes, position: int) -> Any:
    """The value that starts there. What follows it is not read."""
    reader = _Reader(content, position)
    return reader.value(reader.take(1))


def loads(content: bytes) -> Any:
    """The value in `content`. Lists of one number type come back as NumPy arrays."""
    reader = _Reader(content)
    value = reader.value(reader.take(1))
    if reader.position != len(content):
        raise ValueError(f"extra data from byte {reader.position}")
    return value


class _Reader:
    def __init__(self, content: bytes, position: int = 0) -> None:
        self.content = content
        self.position = position

    def advance(self, count: int) -> int:
        start, self.position = self.position, self.position + count
        if self.position > len(self.content):
            raise ValueError("the data ends early")
        return start

    def take(self, count: int) -> bytes:
        return self.content[self.advance(count) : self.position]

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
        dtype = _NUMBERS[marker]
        return np.frombuffer(self.content, dtype, count, self.advance(count * dtype.itemsize))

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
