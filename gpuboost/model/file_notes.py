"""What the command notes in a model's attributes of how its training file was written."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

FILE_NOTES = "file_notes"  # the attribute that marks a model as the command's


@dataclass(frozen=True)
class FileNotes:
    missing: tuple[str, ...] = ()  # the texts of --missing
    dotted: tuple[str, ...] = ()  # the columns in which 1.234 meant 1234, and no cell had a comma
    keep_totals: bool = False  # its rows that looked like totals were data

    @classmethod
    def of(cls, attributes: Mapping[str, str]) -> Self:
        fields = json.loads(attributes.get(FILE_NOTES, "{}"))
        missing, dotted = (tuple(fields.get(name, ())) for name in ("missing", "dotted"))
        return cls(missing, dotted, bool(fields.get("keep_totals")))

    def attributes(self) -> dict[str, str]:
        return {FILE_NOTES: json.dumps(asdict(self))}


def numbers_among(missing: tuple[str, ...]) -> tuple[float, ...]:
    """A text of --missing that is a number stands for that number, however a cell spells it."""
    numbers = []
    for text in missing:
        with suppress(ValueError):
            numbers.append(float(text))
    return tuple(number for number in numbers if not math.isnan(number))


def first_year_attribute(feature_name: str) -> str:
    return f"first_year:{feature_name}"
