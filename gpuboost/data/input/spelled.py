"""Columns of text that are dates or decimals: which spelling they have, and their values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.input.columns import CodedColumn, Measure, array_column, iso_date, object_column
from gpuboost.model.schema import DATE, NUMBER, SPELLINGS_OF, Category

ANY_SPELLING = "any"  # all of them read the texts alike, as for "Mar 31, 2026"
TEXTS_INSPECTED = 200
FEW_DECIMALS = 20  # as many versions or sizes are

_DECIMAL = re.compile(r"\D*\d*[.,]\d[\d.,' ]*(e[-+]?\d+)?\D*", re.IGNORECASE)
_CAST_ID = re.compile(r"\d+\.0")  # a missing value made floats of the column
_PADDED = re.compile(r"(.*[.,]\d+?)0+")
# Any year will do in a whole ISO date, but 4711-02 is a part's number.
_YEAR = re.compile(r"(?<!\d)(1[6-9]|2[01])\d\d|\d{4}-\d\d-\d\d|/\d\d?/\d\d\b")
_ZERO_FIRST = re.compile(r"\s*0\d")  # a code, such as 008.45
_WHOLE_YEAR = r"^[^:]*\d{4}"  # two digits leave the century open
_MAYBE_DATE = re.compile(r"[^:]*\d{4}\W+\w|[^:]*\w\W*\d{4}|\d\d?/\d\d?/\d\d")


def kind_suggested(categories: Sequence[Category]) -> str | None:
    """A quick look at a few of them. Whole numbers may well be ids, and suggest nothing."""
    some = [text for text in _some(categories) if isinstance(text, str) and re.search(r"\d", text)]
    if 2 * sum(map(_is_date, filter(_YEAR.search, some))) > len(some):
        return DATE
    decimals = list(filter(_DECIMAL.fullmatch, some))
    is_many = len(decimals) > max(FEW_DECIMALS, len(_some(categories)) // 2)
    are_codes = any(map(_ZERO_FIRST.match, some)) or all(map(_CAST_ID.fullmatch, decimals))
    return NUMBER if is_many and not are_codes else None


def stays_categories(column: CodedColumn) -> bool:
    """A categorical dtype settles that 250.1 is a code, but dates are dates in any dtype."""
    if column.is_marked or not (column.is_categorical and column.categories):
        return column.is_marked
    return kind_suggested(column.categories) != DATE


def merged_codes(categories: Sequence[Category], kind: str) -> list[str]:
    """Two texts that would become one number, as the versions 1.1 and 1.10 would; or none."""
    texts = {text for text in categories if isinstance(text, str)} if kind == NUMBER else set()
    for text in sorted(text for text in texts if text.endswith("0")):
        if (padded := _PADDED.fullmatch(text)) and padded[1] in texts and padded[1].strip("0.,"):
            return [padded[1], text]
    return []


def spelling_of(categories: Sequence[Category], kind: str) -> str | None:
    """How to read all of them as this kind. None if there is no way, or two that differ."""
    if _iso_dates(categories, kind) is not None:
        return ANY_SPELLING
    readings = _readings(categories, kind)
    if _agreed(readings) is None:
        return None
    return next(iter(readings)) if len(readings) == 1 else ANY_SPELLING


def spelled_values(
    categories: Sequence[Category], kind: str, spelling: str
) -> NDArray[np.float64] | None:
    """Numbers or seconds, with NaN for a text such as "" or "n/a". None as for `spelling_of`."""
    if (seconds := _iso_dates(categories, kind)) is not None:
        return seconds
    return _agreed(_readings(categories, kind, spelling))


def obstacle(categories: Sequence[Category], kind: str, spelling: str = ANY_SPELLING) -> str:
    """Why `spelled_values` gives None, to follow "the column holds"."""
    if len(_readings(categories, kind, spelling)) > 1:
        which = "day and month" if kind == DATE else "decimal mark and separator of thousands"
        return f"text such as {categories[-1]!r}, whose {which} could be either way round"
    # The shortest run that cannot be read ends with the text to blame.
    readable, unreadable = 0, len(categories)
    while unreadable - readable > 1:
        middle = (readable + unreadable) // 2
        if _readings(categories[:middle], kind, spelling):
            readable = middle
        else:
            unreadable = middle
    return f"values such as {categories[readable]!r}"


def is_mostly(categories: Sequence[Category], kind: str) -> bool:
    """Whether over half of them, and more than a few, can be read as this kind one by one."""
    from gpuboost.data.text.spellings import SPELLINGS  # Arrow is slow to import

    some, readers = _some(categories), [SPELLINGS[each][1] for each in SPELLINGS_OF[kind]]
    count = sum(any(read(str(text).strip()) is not None for read in readers) for text in some)
    return count > max(FEW_DECIMALS, len(some) // 2)


def _some(categories: Sequence[Category]) -> Sequence[Category]:
    return categories[:: len(categories) // TEXTS_INSPECTED + 1]


def _is_date(text: str) -> bool:
    if iso_date(text) or not _MAYBE_DATE.match(text):
        return bool(iso_date(text))
    from gpuboost.data.text.spellings import date  # Arrow is slow to import

    return any(date(text.strip(), day_first) for day_first in (True, False))


def _iso_dates(categories: Sequence[Category], kind: str) -> NDArray[np.float64] | None:
    """The usual case, which needs no Arrow."""
    if kind != DATE:
        return None
    dates = []
    for category in categories:
        dates.append(iso_date(category))
        if dates[-1] is None and category != "":
            return None
    column = object_column("", dates)
    return column.values if isinstance(column, Measure) else np.full(len(dates), np.nan)


def _readings(
    categories: Sequence[Category], kind: str, spelling: str = ANY_SPELLING
) -> dict[str, NDArray[np.float64]]:
    """The values under each spelling that reads them all."""
    import pyarrow as pa  # slow to import
    import pyarrow.compute as pc

    from gpuboost.data.text.spellings import UnreadableError, read_spelled
    from gpuboost.data.text.texts import MISSING_NUMBERS, present

    readings: dict[str, Any] = {}
    if not all(isinstance(category, str) for category in categories):
        return readings
    encoded = [str(text).encode(errors="replace") for text in categories]  # a lone surrogate
    texts = present(pa.array(encoded, pa.string()), MISSING_NUMBERS)
    if kind == DATE and pc.match_substring_regex(texts, _WHOLE_YEAR).false_count:
        return readings
    for each in SPELLINGS_OF.get(kind, ()):
        if spelling in (each, ANY_SPELLING):
            with suppress(UnreadableError):
                column = array_column("", read_spelled(texts, each).to_numpy(False))
                assert isinstance(column, Measure)
                readings[each] = column.values
    return readings


def _agreed(readings: dict[str, NDArray[np.float64]]) -> NDArray[np.float64] | None:
    if not readings:
        return None
    first, *others = readings.values()
    return first if all(np.array_equal(first, each, equal_nan=True) for each in others) else None
