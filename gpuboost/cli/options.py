"""What a user may say about how a file is written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """None means that the file must show it."""

    separator: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None  # "point" or "comma"
    date_order: str | None = None  # "dmy" or "mdy"
    missing: tuple[str, ...] = ()  # further texts that mean a missing value
    keep_totals: bool = False  # rows that look like totals are data
