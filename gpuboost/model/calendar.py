"""A date as a category: its place in the calendar, whatever its year.

A split on the weekday or the month is then a set of categories of the date's own column.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

DAY_SECONDS, HOUR_SECONDS = 86_400, 3_600
CYCLE_DAYS = 146_097  # 400 years, after which dates and weekdays repeat
_SIZES = {"%m": 12, "%d": 31, "%u": 7, "%H": 24}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


@dataclass(frozen=True)
class Calendar:
    """Categories are named by the `strftime` pattern, in UTC. `%u` is 1 on a Monday."""

    pattern: str

    @cached_property
    def fields(self) -> dict[str, NDArray[np.intp]]:
        """Each category's month, weekday and so on, counted from 0, by directive."""
        names = [name for name in _SIZES if name in self.pattern]
        grid = np.indices([_SIZES[name] for name in names]).reshape(len(names), -1)
        return dict(zip(names, grid, strict=True))

    @cached_property
    def categories(self) -> tuple[str, ...]:
        texts = [self.pattern] * len(self.fields["%m"])
        for name, values in self.fields.items():
            digits = [f"{n + (name != '%H'):0{1 if name == '%u' else 2}}" for n in values.tolist()]
            texts = [text.replace(name, each) for text, each in zip(texts, digits, strict=True)]
        return tuple(texts)

    @property
    def has_hours(self) -> bool:
        return "%H" in self.pattern

    @cached_property
    def parts(self) -> dict[str, NDArray[np.uint8]]:
        """Each part that trees may split on, as a category table: its entries start at 1."""
        month, weekday = self.fields["%m"], self.fields["%u"]
        if self.has_hours:
            found = {"weekday": weekday, "month": month, "hour": self.fields["%H"]}
        else:
            day = self.fields["%d"]
            # In steps of two days, since an entry is a byte.
            found = {"weekday": weekday, "day of year": month * 16 + day // 2, "day of month": day}
        return {name: (values + 1).astype(np.uint8) for name, values in found.items()}

    def part_text(self, part: str, code: int) -> str:
        """One part of a category, for a reader."""
        if part == "weekday":
            return _WEEKDAYS[self.fields["%u"][code]]
        if part == "day of year":
            return self.categories[code][: len("12-31")]
        return str(self.parts[part][code] - (part == "hour"))

    @cached_property
    def day_codes(self) -> NDArray[np.int16]:
        """[CYCLE_DAYS]: the category of each midnight, from 1 January 1970 on."""
        days = np.arange(CYCLE_DAYS)
        months = days.astype("M8[D]").astype("M8[M]")
        values = {
            "%m": months.astype(np.int64) % 12,
            "%d": days - months.astype("M8[D]").astype(np.int64),
            "%u": (days + 3) % 7,
            "%H": 0 * days,
        }
        sizes = [_SIZES[name] for name in self.fields]
        codes = np.ravel_multi_index([values[name] for name in self.fields], sizes)
        return np.asarray(codes, np.int16)

    def codes(self, seconds: NDArray[np.float64]) -> NDArray[np.int16]:
        """The category of each date; -1 where it is missing."""
        is_known = np.isfinite(seconds)
        hours = np.floor(np.where(is_known, seconds, 0.0) / HOUR_SECONDS) % (24 * CYCLE_DAYS)
        days, hour = np.divmod(hours.astype(np.int64), 24)
        return np.where(is_known, self.day_codes[days] + hour * self.has_hours, -1).astype(np.int16)


DAYS, HOURS = "%m-%d %u", "%m %u %H"


@cache
def calendar_of(pattern: str) -> Calendar:
    if pattern not in (DAYS, HOURS):
        raise ValueError(f"a calendar's pattern must be {DAYS!r} or {HOURS!r}")
    return Calendar(pattern)
