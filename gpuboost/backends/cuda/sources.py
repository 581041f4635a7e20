"""The text of each kernel file, as the compiler gets it."""

import re
from functools import cache
from pathlib import Path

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
