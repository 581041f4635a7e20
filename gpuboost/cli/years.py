"""Which hundred years a column's two-digit years stand for, given by the first of them."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gpuboost.data.text.spellings import FIRST_YEAR
from gpuboost.model.file_notes import first_year_attribute
from gpuboost.model.forest import Forest

LATEST_MIDDLE = 2040  # years that centre on 41 are more often past than to come
REAL_YEARS = range(1901, 2099)  # databases write 1900 for unknown, and 2099 or 9999 for never
MANY_DAYS = 20  # of a month
_SHORT_DATE = re.compile(r"(\d\d)[-/.]\d\d?[-/.](\d\d)\b")


def first_year_among(years: Collection[int], are_short: bool) -> int:
    """The hundred around these years. If `are_short`, only their last two digits are known."""
    years = [year for year in years if year in REAL_YEARS] or years
    if not years:
        return FIRST_YEAR
    if are_short:  # they are taken to lie as close together as they can
        starts = sorted(years, key=lambda year: (year - LATEST_MIDDLE + 10) % 100)
        spans = {start: max((year - start) % 100 for year in years) for start in starts}
        first, span = min(spans.items(), key=lambda item: item[1])
        first = LATEST_MIDDLE - (LATEST_MIDDLE - first - span // 2) % 100 - span // 2
        years = (first, first + span)
    return max((min(years) + max(years) + 1) // 2 - 50, max(years) - 99)


def start_with_years(dates: Sequence[str]) -> bool:
    """Whether dates such as 24-01-31 end in the days of a month, and start with few values."""
    parts = [found.groups() for found in map(_SHORT_DATE.match, dates) if found]
    firsts, lasts = ({int(part[end]) for part in parts} for end in (0, 1))
    return (
        len(lasts) >= max(MANY_DAYS, 2 * len(firsts)) and min(lasts) > 0 and 28 <= max(lasts) <= 31
    )


def first_year_of(name: str, feature: int, attributes: Mapping[str, str], forest: Forest) -> int:
    """As the command noted it in training, or else as the model's splits show."""
    if noted := attributes.get(first_year_attribute(name)):
        return int(noted)
    nodes = forest.nodes
    seconds = nodes["threshold"][nodes["feature"] == feature]
    dates = seconds[np.abs(seconds) < 2**37].astype(np.int64).astype("datetime64[s]")
    years = (dates.astype("datetime64[Y]").astype(int) + 1970).tolist()
    if years and min(years) >= FIRST_YEAR and max(years) > LATEST_MIDDLE:
        return FIRST_YEAR  # its training may have read them so
    return min(FIRST_YEAR, first_year_among(years, False))
