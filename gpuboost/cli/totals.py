"""A spreadsheet's row of totals, which would train or be predicted as one huge outlier."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.cli.files import TAIL_ROWS, TableFile

FOOTER_ROWS = 3  # such as a total, an average and a count
FEWEST_ROWS = 3  # above it; one of fewer may be the sum of the others by chance
_LABEL = re.compile(
    r"(?i)((grand|sub|overall)[ -]?)?(total\w{0,2}|sum|summe|gesamt\w*|average|avg|mean|合计|合計)"
    r"( \W?\w+\W?)?:?"
)


@dataclass
class Tally:
    """What is kept of a column of numbers."""

    total: float = 0.0
    count: int = 0
    tail: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))

    def add(self, numbers: NDArray[np.float64]) -> None:
        finite = np.isfinite(numbers)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += float(numbers[finite].sum())
        self.count += int(finite.sum())
        self.tail = np.append(self.tail, np.where(finite, numbers, np.nan)[-TAIL_ROWS:])[
            -TAIL_ROWS:
        ]

    def summary(self, row: int, is_labelled: bool) -> str | None:
        """Whether a row of the tail is the "sum" or the "mean" of the rows above it."""
        value, below = float(self.tail[row]), [x for x in self.tail[row:].tolist() if x == x]
        above, count = self.total - sum(below), self.count - len(below)
        if math.isclose(value, above, rel_tol=1e-3) and (
            is_labelled
            or (count > FEWEST_ROWS and (abs(self.tail[:row]) > abs(value) / 2).sum() == 0)
        ):
            return "sum"
        is_mean = is_labelled and math.isclose(value * count, above, rel_tol=1e-2)
        return "mean" if is_mean else None


def check_no_totals(file: TableFile, tallies: Sequence[Tally], row_count: int) -> None:
    """Any one sign may be chance, so it takes two."""
    if row_count <= FEWEST_ROWS:
        return
    tail = file.tail.columns
    for row in range(max(FEWEST_ROWS, len(file.tail) - FOOTER_ROWS), len(file.tail)):
        texts = [_text(cells[row]) for cells in tail]
        place = next((place for place, text in enumerate(texts) if text), 0)
        is_labelled = bool(_LABEL.fullmatch(texts[place])) and not any(
            _text(cell) == texts[place] for cell in tail[place][:row]
        )
        summaries = [
            tally.summary(row, is_labelled) for tally in tallies if abs(tally.tail[row]) > 0
        ]
        if not is_labelled and "sum" not in summaries:
            continue
        has_new_gap = any(
            not text and all(map(_text, cells[:row][:-1]))
            for text, cells in zip(texts, tail, strict=True)
        )
        mostly = 2 * summaries.count(None) < len(summaries)
        if is_labelled + ("sum" in summaries) + has_new_gap + mostly >= 2:
            raise ValueError(
                f"Row {row_count - len(file.tail) + row + 1:,} below the header of {file.path} is "
                "a total of all others, or their average; remove that row."
            )


def _text(cell: Any) -> str:
    return str(cell).strip() if cell.is_valid else ""
