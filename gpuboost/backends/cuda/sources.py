"""The text of each kernel file, and checks of arguments against it, which CuPy and CUDA omit."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.backends.cuda.arrays import DeviceArray

COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")  # fused operations would round unlike NumPy's

_PACKAGE = Path(__file__).parents[2]
# A wheel has the folder inside the package, and a checkout has it alongside.
KERNEL_FOLDER = next(
    folder for folder in (_PACKAGE / "kernels", _PACKAGE.parent / "kernels") if folder.is_dir()
)

Defines = tuple[tuple[str, str], ...]

_INCLUDE = re.compile(r'\s*#include "([^"]+)"')


def kernel_files() -> list[str]:
    return sorted(path.stem for path in KERNEL_FOLDER.glob("*.cu"))


@cache
def kernel_source(file: str, defines: Defines = ()) -> str:
    """`kernels/<file>.cu` with its headers pasted in, because CuPy's cache cannot see into them."""
    macros = [f"#define {name} {value}" for name, value in defines]
    return "\n".join([*macros, *_expanded_lines(f"{file}.cu", set()), ""])


def _expanded_lines(name: str, seen: set[str]) -> list[str]:
    if name in seen:
        return []
    seen.add(name)
    lines = [f'#line 1 "{name}"']
    text = (KERNEL_FOLDER / name).read_text(encoding="utf-8")
    for number, line in enumerate(text.splitlines(), start=1):
        if include := _INCLUDE.match(line):
            lines += [*_expanded_lines(include[1], seen), f'#line {number + 1} "{name}"']
        else:
            lines.append("" if line == "#pragma once" else line)
    return lines


# A pointer is passed as a Python int, and a number as the NumPy scalar of its declared type.
Value = int | np.generic

PLAIN_TYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "signed char": np.dtype(np.int8),
    "unsigned char": np.dtype(np.uint8),
    "short": np.dtype(np.int16),
    "unsigned short": np.dtype(np.uint16),
    "int": np.dtype(np.int32),
    "unsigned": np.dtype(np.uint32),
    "unsigned int": np.dtype(np.uint32),
    "long long": np.dtype(np.int64),
    "unsigned long long": np.dtype(np.uint64),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(
    r'extern "C"\s+__global__\s+void\s+(?:__launch_bounds__\((?:[^()]|\([^()]*\))*\)\s*)?'
    r"(\w+)\s*\(([^)]*)\)"
)
_QUALIFIER = re.compile(r"\b(?:const|volatile|__restrict__)\b|\*")


class Signature:
    def __init__(self, name: str, declarations: Sequence[str], aliases: dict[str, str]) -> None:
        self.name = name
        self.declarations = declarations
        self._converters = [_converter(declaration, aliases) for declaration in declarations]

    def convert(self, arguments: Sequence[Any]) -> tuple[Value, ...]:
        if len(arguments) != len(self._converters):
            raise TypeError(
                f"{self.name} takes {len(self._converters)} arguments, not {len(arguments)}."
            )
        return tuple(map(operator.call, self._converters, arguments))


@cache
def read_signatures(source: str) -> dict[str, Signature]:
    """The signature of every kernel in `source`, by name."""
    code = _COMMENT.sub("", source)
    aliases = _type_aliases(code)
    return {
        name: Signature(
            name, [" ".join(p.split()) for p in listed.split(",") if p.strip()], aliases
        )
        for name, listed in _KERNEL.findall(code)
    }


def _type_aliases(code: str) -> dict[str, str]:
    """What each typedef, enum and macro stands for. A name declared in two ways is left out."""
    declared = {(name, meaning) for meaning, name in re.findall(r"typedef ([\w ]+) (\w+);", code)}
    declared |= set(re.findall(r"using (\w+) = ([\w ]+);", code))
    enums = re.findall(r"enum (?:class )?(\w+)(?: : (\w+))?\s*\{", code)
    declared |= {(name, base or "int") for name, base in enums}
    names = [name for name, _ in declared]
    aliases = {name: meaning for name, meaning in declared if names.count(name) == 1}
    # A macro's first definition wins: the launch code's precedes the file's default.
    return aliases | dict(reversed(re.findall(r"#define (\w+) ([\w ]*\w)", code)))


def _converter(declaration: str, aliases: dict[str, str]) -> Callable[[Any], Value]:
    type_name = " ".join(_QUALIFIER.sub(" ", declaration).split()[:-1])
    while type_name in aliases:
        type_name = aliases[type_name]
    dtype = PLAIN_TYPES.get(type_name)
    if "*" in declaration:
        return _pointer_converter(declaration, dtype)
    if dtype is None:
        raise TypeError(f"`{declaration}` is neither a pointer nor a number.")
    return _number_converter(declaration, dtype)


def _pointer_converter(declaration: str, dtype: np.dtype[Any] | None) -> Callable[[Any], Value]:
    """Pointers to void, vectors and structs (no `dtype`) take an array of any type."""
    alike = np.dtype(np.bool_) if dtype == np.uint8 else dtype

    def convert(array: Any) -> int:
        if type(array) is DeviceArray:
            if dtype is None or array.dtype == dtype or array.dtype == alike:
                return array.pointer
        elif array is None:
            return 0
        raise TypeError(f"`{declaration}` cannot take {array!r}.")

    return convert


def _number_converter(declaration: str, dtype: np.dtype[Any]) -> Callable[[Any], Value]:
    scalar: Callable[[Any], Value] = dtype.type
    exact = float if dtype.kind == "f" else int
    accepted: Any = (exact, int, np.integer, np.floating if exact is float else np.bool_)

    def convert(number: Any) -> Value:
        if not isinstance(number, accepted):
            raise TypeError(f"`{declaration}` cannot take {number!r}.")
        return scalar(exact(number))  # NumPy checks the range of a Python int, but not of its own

    return convert
