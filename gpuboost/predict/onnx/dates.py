"""ISO dates as seconds since 1970, in ONNX, which has no type for dates."""

import numpy as np

from gpuboost.predict.onnx.graph import Tensor

_DAY = r"-(0[1-9]|[12]\d|3[01])"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"
_ZONE = r"(Z|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
_ISO_DATE = rf"\s*\d{{4}}-(0[1-9]|1[0-2])({_DAY}([T ]{_CLOCK}{_ZONE}?)?)?\s*"
_MISSING_DATE = "|NaT|None|nan|<NA>"  # empty, or Python's missing values as text
_DAYS_TO_1970 = 719_468.0  # from 1 March of the year 0


def date_seconds(given: Tensor) -> Tensor:
    """[rows] of the same floats as `predict` reads. Text that is no date fails the run."""
    is_date = _matches(given, _ISO_DATE)
    text, after_space = _split(is_date.where(given, "1970-01"), None, 2)
    date, after_t = _split(text, "T", 2)
    year, month, day = map(_number, _split(date, "-", 3))
    day, months = day.apply("Max", 1.0), year * 12.0 + month
    days = _days_before(months) + day - 1.0
    is_date = is_date.apply("And", days.apply("Less", _days_before(months + 1.0)))

    time, _ = _split(after_t.apply("StringConcat", after_space), "Z", 2)
    time, east = _split(time, "+", 2)
    time, west = _split(time, "-", 2)
    time, fraction = _split(time, ".", 2)
    hours, minutes, seconds = map(_number, _split(time, ":", 3))
    minutes = (days * 24.0 + hours) * 60.0 + minutes - _zone_minutes(east) + _zone_minutes(west)
    # From whole numbers, because reading a decimal point depends on the server's locale.
    ticks = _number(fraction)
    seconds = minutes * 60.0 + seconds + ticks / (_number(fraction, prefix="1") - ticks)

    is_stray = is_date.apply("Or", _matches(given, _MISSING_DATE)).apply("Not")
    fault = f"Column {given.name!r} holds text that is not an ISO date, such as 2026-03-31"
    # ONNX has no assertion, but an index past the end is an error, which quotes the node's name.
    missing = given.graph.add("Gather", [np.nan], is_stray.cast(np.int64), name=fault)
    return is_date.where(seconds, missing)


def _days_before(months: Tensor) -> Tensor:
    """From 1970 to the start of month `12 * year + month`. Years from March end in the leap day."""
    year = (months - 3.0) // 12.0
    month = months - 3.0 - year * 12.0
    leap_days = year // 4.0 - year // 100.0 + year // 400.0
    return year * 365.0 + leap_days + (month * 153.0 + 2.0) // 5.0 - _DAYS_TO_1970


def _zone_minutes(zone: Tensor) -> Tensor:
    """Of an offset written as 05:30, 0530 or 05; 0 for empty text."""
    hours, minutes = _split(zone, ":", 2)
    digits = _number(hours.apply("StringConcat", minutes))
    digits = _matches(zone, r"\d\d").where(digits * 100.0, digits)
    return digits - digits // 100.0 * 40.0


def _matches(text: Tensor, pattern: str) -> Tensor:
    return text.apply("RegexFullMatch", pattern=pattern)


def _number(digits: Tensor, prefix: str = "0") -> Tensor:
    """With the default prefix, empty text is 0."""
    return digits.graph.add("StringConcat", prefix, digits).cast(np.float64)


def _split(text: Tensor, delimiter: str | None, count: int) -> list[Tensor]:
    """The first `count` parts of each text, empty where it has fewer. None splits at spaces."""
    # The result is as wide as its longest row, so one with every part is added for the while.
    padded = text.apply("Concat", [(delimiter or " ").join("0" * count)], axis=0)
    parts = padded.apply("StringSplit", **({"delimiter": delimiter} if delimiter else {}))
    parts = parts.without_last_row()
    return [parts.column(index) for index in range(count)]
