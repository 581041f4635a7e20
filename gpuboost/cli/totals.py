"""A spreadsheet's rows of totals, which would train or be predicted as huge outliers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.cli.files import LAST_ROWS, TableFile

FOOTER_ROWS = 3  # such as a total, an average and a count
FEW_TERMS = 3  # in a column of mostly zeros, one value often equals the sum of so few
MANY_TERMS = 20  # and never that of so many
ROUNDING = 5e-3  # how far a total that is shown with fewer digits may be off
_LABEL = re.compile(
    r"(?i)((grand|sub|overall)[ -]?)?(total\w{0,2}|sum|summe|gesamt\w*|average|avg|mean|合计|合計)"
    r"( \(.*\))?:?"
)


@dataclass
class Tally:
    """What is kept of a column of numbers. `ends` holds the same rows as the file's."""

    total: float = 0.0
    count: int = 0
    nonzero_count: int = 0
    ends: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    row_count: int = 0
    group: tuple[float, int] = (0.0, 0)  # the sum and the terms since the last row called a total
    subtotals: dict[int, bool] = field(default_factory=dict)  # whether each such row is that sum

    def add(self, numbers: NDArray[np.float64], total_rows: Sequence[int]) -> None:
        finite = np.isfinite(numbers)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += float(numbers[finite].sum())
            self._add_groups(np.where(finite, numbers, 0), total_rows)
        self.count += int(finite.sum())
        self.nonzero_count += int(np.count_nonzero(numbers[finite]))
        both = np.append(self.ends, np.where(finite, numbers, np.nan))
        self.ends = np.append(both[:1], both[1:][-LAST_ROWS:])

    def _add_groups(self, numbers: NDArray[np.float64], total_rows: Sequence[int]) -> None:
        first, start = self.row_count, 0
        self.row_count += len(numbers)
        ends = [row - first for row in total_rows if first <= row < self.row_count]
        for end in [*ends, len(numbers)]:
            part, (total, terms) = numbers[start:end], self.group
            self.group = total, terms = total + part.sum(), terms + int(np.count_nonzero(part))
            if end < len(numbers):
                if terms > 1 and total:  # a value may well equal one other, or be zero
                    self.subtotals[first + end] = math.isclose(
                        numbers[end], total, rel_tol=ROUNDING
                    )
                self.group, start = (0.0, 0), end + 1

    def summary(self, row: int, body: slice, is_labelled: bool) -> int:
        """How surely a row sums up the others: 0 if not, 1 if it may be chance, and else 2."""
        value = float(self.ends[row])
        outside = [x for x in np.delete(self.ends, body).tolist() if not math.isnan(x)]
        total, count = self.total - sum(outside), self.count - len(outside)
        if is_labelled:  # it may be rounded, and subtotals count each row twice
            return int(any(math.isclose(value * n, total, rel_tol=ROUNDING) for n in (1, 2, count)))
        stands_out = not (abs(self.ends[body]) >= abs(value) / 2).any()
        if stands_out and math.isclose(value, total, rel_tol=1e-5):
            terms = self.nonzero_count - np.count_nonzero(outside)
            return int(terms > FEW_TERMS) + int(terms > MANY_TERMS)
        return 0


def check_no_totals(file: TableFile, tallies: Sequence[Tally], row_count: int) -> None:
    _check_ends(file, tallies, row_count)
    for tally in tallies:
        rows = [row for row, is_sum in tally.subtotals.items() if is_sum]
        if len(rows) > max(1, len(tally.subtotals) / 2):  # one alone may be chance
            raise ValueError(
                f"Rows {rows[0] + 1:,} and {rows[1] + 1:,} below the header of {file.path} are "
                "subtotals of the rows above them; remove every such row."
            )


def _check_ends(file: TableFile, tallies: Sequence[Tally], row_count: int) -> None:
    """Look at the last rows and the first. Any one sign may be chance, so it takes two."""
    if row_count < 3:
        return
    columns, kept = file.ends.columns, len(file.ends)
    for row in [*range(max(2, kept - FOOTER_ROWS), kept), 0]:
        body = slice(0, row) if row else slice(1, kept)
        texts = [_text(cells[row]) for cells in columns]
        place = next((place for place, text in enumerate(texts) if text), 0)
        is_labelled = bool(_LABEL.fullmatch(texts[place])) and (
            texts[place] not in map(_text, columns[place][body])
        )
        summaries = [
            one.summary(row, body, is_labelled) for one in tallies if abs(one.ends[row]) > 0
        ]
        if not (is_labelled or any(summaries)):
            continue
        has_new_gap = any(
            not text and all(map(_text, cells[body]))
            for text, cells in zip(texts, columns, strict=True)
        )
        are_most = 2 * summaries.count(0) < len(summaries)
        if is_labelled + max(summaries, default=0) + has_new_gap + are_most >= 2:
            raise ValueError(
                f"Row {row_count - kept + row + 1 if row else 1:,} below the header of {file.path} "
                "is a total of all others, or their average; remove that row."
            )


def _text(cell: Any) -> str:
    return str(cell).strip() if cell.is_valid else ""
