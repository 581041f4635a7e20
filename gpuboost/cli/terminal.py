"""Lines for a person to read. Names from a file cannot move the cursor or break a line."""

import os
import sys
from typing import TextIO


def printable(text: object) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def say(line: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    _write(printable(line).encode(encoding, "backslashreplace").decode(encoding), sys.stdout)


def show_table(rows: list[list[str]]) -> None:
    """After an empty line; names to the left, and the other columns to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    say()
    for name, *cells in rows:
        say("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))


def note(kind: str, message: object) -> None:
    """One line on standard error, such as "error: ..."."""
    _write(f"{kind}: {printable(' '.join(str(message).split()))}", sys.stderr)


def _write(line: str, stream: TextIO) -> None:
    """The work goes on when nobody reads about it any more, as after `| head`."""
    try:
        print(line, file=stream, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def listed(items: list[str], limit: int = 8) -> str:
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
