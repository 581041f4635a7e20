"""Numbers, names and questions, short enough for a picture."""

import math
import re
from datetime import datetime, timedelta

import numpy as np

from gpuboost.model.calendar import calendar_of
from gpuboost.model.schema import DATE, DURATION, Categories

LINE_WIDTH = 22  # characters: eight boxes of this width fit across a page
_NAME_LINES = 4
_CATEGORY_LINES = 3
_WORD_END = re.compile(r"(?<=[ _./-])|(?<=[a-z])(?=[A-Z])")


def printable(text: object) -> str:
    """One line, with every control character spelt out as Python would."""
    if str(text).isprintable():
        return str(text)
    return "".join(
        letter if letter.isprintable() or letter == "\xa0" else repr(letter)[1:-1]
        for letter in str(text)
    )


def shortened(text: object, length: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    line = printable(text)
    if len(line) <= length:
        return line
    return line[: length // 2] + "…" + line[len(line) - (length - 1) // 2 :]


def name_lines(name: str, width: int = LINE_WIDTH, lines: int = _NAME_LINES) -> list[str]:
    """About `lines` at most, broken between words where the name has any."""
    wrapped = [""]
    for word in _WORD_END.split(shortened(name, width * lines)):
        for start in range(0, len(word), width):
            piece = word[start : start + width]
            if len(wrapped[-1] + piece.rstrip()) > width:
                wrapped.append("")
            wrapped[-1] += piece
    return [line.rstrip() for line in wrapped]


def threshold_text(threshold: float, feature_type: str) -> str:
    try:
        if feature_type == DATE:
            moment = datetime(1970, 1, 1) + timedelta(seconds=threshold)
            return str(moment).removesuffix(" 00:00:00")
        if feature_type == DURATION:
            return "-" * (threshold < 0) + str(timedelta(seconds=abs(threshold)))
    except OverflowError:
        pass  # past the calendar, so shown as seconds
    whole_digits = len(f"{abs(threshold):.0f}")
    short = f"{threshold:.{whole_digits if 6 < whole_digits <= 16 else 6}g}"
    # "x < 1" for 1.000001 would tell the reader the opposite about x = 1.
    looks_exact = float(short) == float(f"{threshold:.3g}") or whole_digits >= 6
    if looks_exact and not math.isclose(float(short), threshold, rel_tol=2.0**-24 / whole_digits):
        return f"{threshold:.12g}"
    return short


def number_question(name: str, threshold: float, feature_type: str) -> list[str]:
    if threshold == -np.inf:
        return _joined(name_lines(name), ["is missing"])
    return _joined(name_lines(name), [f"< {threshold_text(threshold, feature_type)}"])


def category_question(name: str, categories: Categories, category_count: int) -> list[str]:
    """As many categories as fit in a few lines, and how many there are if that is not all."""
    if not categories:
        return _joined(name_lines(name), ["is missing"])
    lines = ["in {"]
    for position, category in enumerate(categories):
        word = shortened(category, LINE_WIDTH - 4) + (
            "," if position + 1 < len(categories) else "}"
        )
        if position == 0:
            lines[0] += word
        elif len(lines[-1]) + 1 + len(word) <= LINE_WIDTH:
            lines[-1] += " " + word
        elif len(lines) < _CATEGORY_LINES:
            lines.append(word)
        else:
            lines[-1] += " …}"
            lines.append(f"{len(categories):,} of {category_count:,} categories")
            break
    return _joined(name_lines(name), lines)


def calendar_question(name: str, codes: list[int], pattern: str) -> list[str] | None:
    """A calendar's categories as a range of one part, such as the weekday; None if they are not."""
    calendar = calendar_of(pattern)
    for part, values in calendar.parts.items():
        low, high = values[codes].min(), values[codes].max()
        if np.count_nonzero((values >= low) & (values <= high)) == len(codes):
            first, last = (calendar.part_text(part, code) for code in (min(codes), max(codes)))
            return _joined(name_lines(name), [f"{part} {first}" + f" to {last}" * (last != first)])
    return None


def _joined(name: list[str], question: list[str]) -> list[str]:
    if len(name) == len(question) == 1 and len(name[0]) + 1 + len(question[0]) <= LINE_WIDTH:
        return [f"{name[0]} {question[0]}"]
    return name + question


def amount_text(amount: float) -> str:
    """Four digits, and all whole ones up to a trillion."""
    return f"{amount:,.0f}" if 1000 <= abs(amount) < 1e12 else f"{amount:.4g}"
