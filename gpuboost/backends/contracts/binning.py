"""From raw values to cuts and bins."""

from typing import Protocol


class Binning(Protocol):
    """From raw values to cuts and bins."""
