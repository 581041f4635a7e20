"""What the command notes in a model's attributes of how its training file was written."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

FILE_NOTES = "file_notes"  # the attribute that marks a model as the command's


@dataclass(frozen=True)
class FileNotes:
    missing: tuple[str, ...] = ()  # the texts of --missing
    dotted: tuple[str, ...] = ()  # the columns in which 1.234 meant 1234, and no cell had a comma

    @classmethod
    def of(cls, attributes: Mapping[str, str]) -> Self:
        fields = json.loads(attributes.get(FILE_NOTES, "{}"))
        return cls(tuple(fields.get("missing", ())), tuple(fields.get("dotted", ())))

    def attributes(self) -> dict[str, str]:
        return {FILE_NOTES: json.dumps(asdict(self))}


def first_year_attribute(feature_name: str) -> str:
    return f"first_year:{feature_name}"
