"""Where the table starts in a text file, and what separates its cells."""

import csv
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from gpuboost.data.text.texts import folded

SEPARATORS = "\t;,|"  # in this order of trust: a name often holds a comma, and seldom a tab
_NUMBER = re.compile(r"[+-]?\d[\d.,]*")


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    last_line: int
    merit: tuple[int, float]  # how many expected names it holds; the share of rows as wide as it


def find_header(lines: list[str], expected: Sequence[str], separator: str | None) -> Header:
    """Among a file's first lines, of which at least one is not blank."""
    wanted = {folded(name) for name in expected}
    used = [one for one in SEPARATORS if one == "\t" or any(one in line for line in lines)]
    headers = [_header(lines, wanted, one) for one in separator or used]
    return max(headers, key=lambda header: header.merit)


def _header(lines: list[str], wanted: set[str], separator: str) -> Header:
    """The first row that is too full for a title, unless a row of names fits `wanted` better."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    numbered = [(reader.line_num, list(map(str.strip, row))) for row in reader]
    rows = {line: row for line, row in numbered if any(row)} or {1: [""]}
    filled = {line: len(row) - row.count("") for line, row in rows.items()}
    usual = statistics.median(filled.values())
    first = next(line for line in rows if 2 * filled[line] > usual or not usual)

    def holds_values(row: list[str]) -> bool:
        return any(map(_NUMBER.fullmatch, row)) or any(
            cell and cell == above
            for line, other in rows.items()
            if line >= first and other != row
            for cell, above in zip(row, other, strict=False)
        )

    def fit(line: int) -> tuple[int, int]:
        named = len(wanted.intersection(map(folded, rows[line])))
        return named, filled[line] if named else line == first

    last_line = max(
        (line for line in rows if line == first or not holds_values(rows[line])), key=fit
    )
    below = [row for line, row in rows.items() if line > last_line]
    names = _lined_up(rows[last_line], below, separator)
    as_wide = statistics.mean(len(row) == len(names) for row in [names, *below])
    return Header(names, separator, last_line, (fit(last_line)[0], as_wide * (len(names) > 1)))


def _lined_up(names: list[str], rows: list[list[str]], separator: str) -> list[str]:
    """Only the header, or only the rows, may end in a separator. R names no row numbers."""
    widths = {len(row) for row in rows}
    if len(names) > 1 and widths == {len(names) + 1}:
        if not any(row[-1] for row in rows):
            return [*names, ""]
        # Between commas, the extra cell may be the decimals of a number.
        if separator != "," and all(row[0] == str(n) for n, row in enumerate(rows, 1)):
            return ["", *names]
    return names[:-1] if widths == {len(names) - 1} and not names[-1] else names
