"""The ways in which cells spell numbers and dates. Each gives null for a cell it cannot read."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.model.schema import DATE, DURATION, NUMBER

Cells: TypeAlias = Any  # an Arrow array

# Cells that a person would take for a quantity or a date, whether or not we can read them.
LOOKS_MEASURED = re.compile(
    r"(\W{0,3}|[A-Z]{3} )\d[\d\s.,'\u2019/:-]*([eE][+-]?\d+)?(\W{0,3}|\s\w{1,4}\W?|[kKM])"
    r"|.{0,20}\b(19|20)\d\d\b(?<=[\s,./-]\d{4})[\d\s:,APMapm]*"
    r"|\d{4}-\d\d-\d\d[T ].*"
    r"|(?i:\d{0,2}[ -]?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[ -]?\d{2,4}[\d\s:]*)"
)

_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_MONTHS = ("%b %Y", "%B %Y")
_ASIDES = r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? | (UTC|GMT)$"
_STAMP = pa.timestamp("us")


def numbers(cells: Cells, mark: str, grouping: str) -> Cells:
    """With `mark` before the decimals, and perhaps thousands, a currency's sign or a percent."""
    if not pc.any(pc.match_substring(cells, grouping)).as_py():
        try:
            return pc.cast(_with_point(cells, mark), pa.float64())
        except pa.ArrowInvalid:
            pass
    groups = rf"[{grouping}'\x{{2019}} \x{{a0}}\x{{202f}}]"
    cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.replace_substring_regex(cells, r"\p{Z}?\p{Sc}\p{Z}?", "", max_replacements=1)
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1")
    cells = pc.replace_substring_regex(cells, r"\p{Z}?%$", "e-2")
    whole = rf"([1-9]\d{{0,2}}({groups}\d{{3}})+|\d+)"
    number = rf"(?i)^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    cells = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
    cells = pc.replace_substring_regex(cells, groups, "")
    return pc.cast(_with_point(cells, mark), pa.float64())


def booleans(cells: Cells) -> Cells:
    positions = pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"]))
    return pc.cast(positions, pa.float64())


def dates(cells: Cells, day_and_month: str) -> Cells:
    """ISO 8601, dates with the month's name, and numeric ones in this order. Zones become UTC."""
    import pandas as pd

    coded = pc.dictionary_encode(cells)
    texts = pd.Series(coded.dictionary.to_pylist(), dtype=object)
    texts = texts.str.replace(_ASIDES, "", regex=True)
    texts = texts.str.replace(r"^(\d\d?)([A-Za-z]{3})(?=\d)", r"\1 \2 ", regex=True)
    iso = texts.where(texts.str.match(r"\d{4}-\d\d"))
    stamps = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    unread = texts[stamps.isna() & texts.str.match(r"\w+[\s,./-]+\w+")]
    unread = unread.str.replace(r"(?<!:\d\d)\.\s*|[\s,/-]+", " ", regex=True)
    for date in (*_PLAIN_DATES, f"{day_and_month} %Y", f"{day_and_month} %y", *_MONTHS):
        for time in _TIMES:
            if unread.empty:
                break
            if bool(time) and not unread.str.contains(":").any():
                continue
            read = pd.to_datetime(unread, format=date + time, utc=True, errors="coerce").dropna()
            stamps[read.index] = read.dt.as_unit("us")
            unread = unread.drop(read.index)
    return pa.array(stamps).cast(_STAMP).take(coded.indices)


def clock_times(cells: Cells) -> Cells:
    """Hours and minutes, and perhaps seconds."""
    parts = pc.extract_regex(cells, r"^(?P<h>\d{1,6}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?$")
    seconds = pa.scalar(0)
    for name in "hms":
        digits = pc.utf8_lpad(pc.struct_field(parts, name), 1, "0")
        seconds = pc.add(pc.multiply(seconds, 60), pc.cast(digits, pa.int64()))
    return pc.cast(seconds, pa.duration("s"))


def _with_point(cells: Cells, mark: str) -> Cells:
    return cells if mark == "." else pc.replace_substring(cells, mark, ".")


SPELLINGS: dict[str, Callable[[Cells], Cells]] = {
    "point": partial(numbers, mark=".", grouping=","),
    "comma": partial(numbers, mark=",", grouping="."),
    "boolean": booleans,
    "dmy": partial(dates, day_and_month="%d %m"),
    "mdy": partial(dates, day_and_month="%m %d"),
    "clock": clock_times,
}
SPELLINGS_OF = {NUMBER: ("point", "comma", "boolean"), DATE: ("dmy", "mdy"), DURATION: ("clock",)}
