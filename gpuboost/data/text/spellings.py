"""The ways in which cells spell numbers and dates. Each reads one text, or gives None."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.model.schema import DATE, DURATION, NUMBER

Cells: TypeAlias = Any  # an Arrow array

FIRST_YEAR = 1969  # of the hundred that two digits stand for, as in POSIX
PROBED_CELLS = 4  # most wrong spellings fail at once

_CURRENCY = re.compile(
    r"\s?(?:[A-Z]{1,2}(?=\$))?[$¢-¥֏؋৳฿៛\u20a0-\u20c0﷼\uffe0\uffe1\uffe5\uffe6]\s?"
)
_GROUPINGS = {".": re.compile(r"[,'\u2019\s]"), ",": re.compile(r"[.'\u2019\s]")}
_NUMBERS = {  # the mark in 9.902E+02 is no separator of thousands
    mark: re.compile(
        rf"[+-]?((([1-9][0-9]{{0,2}}({group.pattern}[0-9]{{3}})+(?!e)|[0-9]+)([{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(e[+-]?[0-9]+|%)?|inf|infinity|nan)",
        re.IGNORECASE,
    )
    for mark, group in _GROUPINGS.items()
}
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    name[:letters]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for letters in (3, 4, None)
}
_PART = r"(\d{1,4}(?!\d)|[a-z]{3,9}(?![a-z]))(?:st|nd|rd|th)?[\s,./年月日년월일-]*"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}{_PART}(?:{_PART})?"
    r"(?:t?(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d+))?)?\s?([ap]m)?\s?(z|[+-]\d\d:?\d\d)?)?(?: utc| gmt)?"
)
_MONTH_ALONE = re.compile(r"\d{4}(-\d\d|[ -][A-Za-z]+|年\d\d?月)")
_MONTH_FIRST = re.compile(r"\d\d/(19|20)\d\d")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T\d")
_CLOCK = re.compile(
    r"(?:(-?\d{1,6}) days?,? \+?)?(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?([ap]m)?"
)


class UnreadableError(ValueError):
    """Its argument is the first text that a spelling cannot read."""


def number(text: str, mark: str) -> float | None:
    """With `mark` before the decimals, and perhaps thousands, a currency's sign or a percent."""
    text, is_money = _CURRENCY.subn("", text.replace("\u2212", "-"), 1)
    if is_money and text.strip() == "-":  # zero, in a spreadsheet's accounting format
        return 0.0
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if text.endswith("%"):
        text = text[:-1].rstrip() + "%"
    if not _NUMBERS[mark].fullmatch(text):
        return None
    return float(_GROUPINGS[mark].sub("", text).replace(mark, ".").replace("%", "e-2"))


def date(text: str, day_first: bool, first_year: int = FIRST_YEAR) -> datetime | None:
    """ISO 8601, or a day, month and year in digits or words, perhaps with a time. In UTC."""
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(_as_iso(text, day_first, first_year))
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return None


def _as_iso(text: str, day_first: bool, first_year: int) -> str:
    if _ISO_DAY.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text).isoformat()
    match = _DATE.fullmatch(text.lower())
    if match is None:
        return ""
    first, second, third, hour, minute, seconds, fraction, half, zone = match.groups("")
    if not third and ((first in MONTHS and len(second) == 4) or _MONTH_FIRST.fullmatch(text)):
        year, month, day = second, first, "1"
    elif len(first) == 4 and first.isdigit() and (third or _MONTH_ALONE.fullmatch(text)):
        year, month, day = first, second, third or "1"
    elif second in MONTHS or (day_first and first not in MONTHS):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if len(year) == 2:
        year = f"{first_year + (int(year) - first_year) % 100:04}"
    time = f"{_hour(hour, half):02}:{minute:0>2}:{seconds:0>2}.{fraction:0<6}{zone.upper()}"
    return f"{year}-{MONTHS.get(month, month):0>2}-{day:0>2}T{time}"


def _hour(hour: str, half: str) -> int:
    count = int(hour or 0)
    return count % 12 + 12 * (half == "pm") if half and count <= 12 else count


def clock_time(text: str) -> timedelta | None:
    """Hours and minutes, and perhaps days and seconds."""
    if match := _CLOCK.fullmatch(text.lower()):
        days, hour, minutes, seconds, half = match.groups("")
        return timedelta(
            int(days or 0), float(seconds or 0), minutes=int(minutes), hours=_hour(hour, half)
        )
    return None


SPELLINGS: dict[str, tuple[str, Callable[..., Any]]] = {  # the type of feature, and the reader
    "point": (NUMBER, partial(number, mark=".")),
    "comma": (NUMBER, partial(number, mark=",")),
    "boolean": (NUMBER, lambda text: {"false": 0.0, "true": 1.0}.get(text.lower())),
    "dmy": (DATE, partial(date, day_first=True)),
    "mdy": (DATE, partial(date, day_first=False)),
    "clock": (DURATION, clock_time),
}
_TYPES = {NUMBER: pa.float64(), DATE: pa.timestamp("us"), DURATION: pa.duration("us")}


def read_spelled(cells: Cells, spelling: str, first_year: int = FIRST_YEAR) -> Cells:
    """The values of trimmed texts, or an UnreadableError. Nulls stay."""
    kind, reader = SPELLINGS[spelling]
    if kind == DATE:
        reader = partial(reader, first_year=first_year)

    def read(text: str) -> Any:
        if (value := reader(text)) is None:
            raise UnreadableError(text)
        return value

    for text in filter(None, cells[:PROBED_CELLS].to_pylist()):
        read(text)
    # Arrow reads plain numbers and ISO dates many times faster.
    with suppress(pa.ArrowInvalid):
        if spelling == "point" or kind == DATE:
            return _cast(cells, kind)
        if spelling == "comma" and not pc.match_substring(cells, ".").true_count:
            return _cast(pc.replace_substring(cells, ",", "."), kind)
    coded = cells.dictionary_encode()
    values = [read(text) for text in coded.dictionary.to_pylist()]
    return pa.array(values, _TYPES[kind]).take(coded.indices)


def _cast(cells: Cells, kind: str) -> Cells:
    cells[:PROBED_CELLS].cast(_TYPES[kind])  # a cast that fails is slow in every cell
    return cells.cast(_TYPES[kind])
