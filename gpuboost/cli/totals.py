"""A spreadsheet's rows of totals, which would train or be predicted as huge outliers.

A total is known by arithmetic: it is larger than the rows that it sums, and equal to their sum.
Evidence is counted in bits, each of which halves the chance that an ordinary row would do as well.
Arrays are [columns, rows].
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuboost.cli.files import Batch, TableFile
from gpuboost.data.text.spellings import UnreadableError, read_spelled
from gpuboost.data.text.texts import MISSING_NUMBERS, present

SURE_BITS = 8
GAP_BITS = 4  # for an empty cell where every other row has a value
LABEL_BITS = 6  # for each subtotal with a word that its terms lack
INNER_PRICE = 2  # for each total among the rows, since a series such as 1, 2, 4, 7 sums up too
ROUNDING = 5e-3  # how far a total that is shown with fewer digits may be off
KEPT_CELLS = 2 << 20
FOOTER_ROWS = 3  # such as a total, an average and a count
MOST_SUBTOTALS = 50  # enough to tell
MOST_SKIPPED = 2  # a higher total, or a group of one row and its subtotal, may come first
BLOCK_ROWS = 1000
_WORD = (
    r"((sub|zwischen|teil)?(total\w{0,2}|summe|ergebnis)|sum|gesamt\w*|average|avg|mean|合[计計])"
)
_LABEL = rf"(?i)^\s*{_WORD}(\PL|$)|\PL{_WORD}\W*$"
_EMPTY, _LABELLED, _NEW = 1, 2, 3


@dataclass(frozen=True)
class _Sheet:
    rows: NDArray[np.intp]  # in the file
    numbers: NDArray[np.float64]  # 0 for a cell that holds none
    marks: NDArray[np.int8]  # _EMPTY, _LABELLED, _NEW to a model, or 0

    def __getitem__(self, part: Any) -> "_Sheet":
        return _Sheet(self.rows[part], self.numbers[:, part], self.marks[:, part])

    @classmethod
    def joined(cls, sheets: list[Self]) -> Self:
        return cls(*map(np.hstack, zip(*(vars(one).values() for one in sheets), strict=True)))

    def has_mark(self, mark: int, suspects: list[int], others: "_Sheet") -> bool:
        """Whether in some column the suspects all have it, and the others never."""
        in_all = (self.marks[:, suspects] == mark).all(axis=1)
        return not (others.marks[in_all] == mark).any(axis=1).all()


class Totals:
    """Keeps a file's first rows, its last rows, and the sum of each column.

    For a file that a model is to read, `known` has the categories of each of its text features.
    """

    def __init__(self, file: TableFile, known: Mapping[str, Sequence[str]] | None = None) -> None:
        self._file, self._has_model = file, known is not None
        self._known = {
            name: _plain(pa.array(own, pa.string())) for name, own in (known or {}).items()
        }
        self._is_known = np.zeros(0, bool)
        self._kept: list[_Sheet] = []
        self._sums = self._counts = np.zeros(1)
        self.row_count = 0

    def add(self, batch: Batch, numbers: Mapping[str, Any]) -> None:
        """`numbers` has an entry for each column that was read: its numbers, or None."""
        length = len(next(iter(batch.values())))
        values, marks = np.zeros((len(batch), length)), np.zeros((len(batch), length), np.int8)
        is_past = self.row_count * len(batch) > KEPT_CELLS
        kept = slice(-FOOTER_ROWS if is_past else 0, None)
        self._is_known = np.array([name in self._known for name in batch])
        for place, (name, cells) in enumerate(batch.items()):
            own = numbers[name] if name in numbers else self._numbers(cells)
            if own is None:
                marks[place, kept] = _marks(cells[kept], self._known.get(name))
            else:
                values[place] = own.to_numpy(zero_copy_only=False)
        gaps = ~np.isfinite(values)
        values[gaps], marks[gaps] = 0, _EMPTY
        with np.errstate(all="ignore"):
            self._sums = self._sums + values.sum(axis=1)
        self._counts = self._counts + length - gaps.sum(axis=1)
        sheet = _Sheet(self.row_count + np.arange(length), values, marks)
        self._kept.append(_Sheet.joined([sheet[kept]]))  # a copy, which frees the rest
        self.row_count += length

    @np.errstate(all="ignore")
    def check(self) -> None:
        file = self._file
        if self.row_count < 3 or file.options.keep_totals:
            return
        sheet = _Sheet.joined(self._kept)
        steps = _steps(sheet.numbers)
        cure = "Pass --keep-totals if that is data."
        # A pivot table has its subtotals above their rows.
        if rows := self._subtotals(sheet, steps) or self._subtotals(sheet[::-1], steps):
            raise ValueError(
                f"Rows {rows[0] + 1:,} and {rows[1] + 1:,} below the header of {file.path} are "
                f"subtotals of the rows next to them; remove every such row. {cure}"
            )
        if (row := self._grand_total(sheet, steps)) is not None:
            raise ValueError(
                f"Row {row + 1:,} below the header of {file.path} is a total of all others, or "
                f"their average; remove that row. {cure}"
            )

    def _numbers(self, cells: Any) -> Any:
        """A column that the model does not need may be the only one that is summed."""
        with suppress(UnreadableError):
            spelling = "comma" if self._file.separator == ";" else "point"
            return read_spelled(present(cells, MISSING_NUMBERS), spelling)

    def _grand_total(self, sheet: _Sheet, steps: NDArray[np.float64]) -> int | None:
        """Among the last rows, the first, and the one that is half the sum in most columns."""
        places = np.arange(len(sheet.rows))
        footer = places[2:][-FOOTER_ROWS:].tolist()
        largest = abs(sheet.numbers).argmax(axis=1)
        are_halves = _is_close(sheet.numbers[np.arange(len(largest)), largest], self._sums / 2)
        half = int(np.bincount(largest, are_halves).argmax())
        for place in dict.fromkeys([*footer, 0, half]):
            values, rest = (
                sheet.numbers[:, place],
                sheet[place : None if place in footer else place + 1],
            )
            sums = self._sums - rest.numbers.sum(axis=1)
            if not (_is_close(values, np.stack([sums, sums / 2])).any() or _LABELLED in rest.marks):
                continue
            terms = sheet[:place] if place in footer else sheet[places != place]
            counts = self._counts - (rest.marks != _EMPTY).sum(axis=1)
            tops = abs(terms.numbers).max(axis=1)
            # Subtotals count each row twice.
            bits = np.maximum(*(_bits(values, sums / n, tops, counts, steps) for n in (1, 2)))
            has_gap = sheet.has_mark(_EMPTY, [place], terms)
            are_close = _is_close(values, sums / counts) | _is_close(values, sums / 2)
            are_averages = 2 * are_close[values != 0].sum() > np.count_nonzero(values)
            is_end = place in (0, *footer)
            if is_end and sheet.has_mark(_LABELLED, [place], terms):
                is_total = bits.any() or has_gap or are_averages
            else:
                evidence = _evidence(bits, values) + GAP_BITS * has_gap
                is_total = evidence - INNER_PRICE * (not is_end) >= self._needed(
                    sheet[[place]], has_gap
                )
            if is_total:
                return int(sheet.rows[place])
        return None

    def _subtotals(self, sheet: _Sheet, steps: NDArray[np.float64]) -> list[int]:
        """From the top, rows that each sum those since the last, all in the same columns."""
        found: list[int] = []
        summed: list[int] = []
        columns, bits, start = np.arange(len(steps)), np.zeros(len(steps)), 0
        while len(found) < MOST_SUBTOTALS:
            numbers = sheet.numbers[columns, start : start + _reach(sheet.numbers[:, start:])]
            runs = [_run(numbers[:, skip:], steps[columns]) for skip in range(MOST_SKIPPED + 1)]
            skip = int(np.argmax([run_bits.sum() for _, run_bits in runs]))
            length, run_bits = runs[skip]
            if not run_bits.any():
                break
            found.append(start + skip + length)
            summed += range(start + skip, found[-1])
            start = found[-1] + 1
            bits[columns] = np.where(run_bits > 0, bits[columns] + run_bits, 0)
            columns = columns[run_bits > 0]
        if len(found) < 2:
            return []
        has_gap, has_label = (
            sheet.has_mark(one, found, sheet[summed]) for one in (_EMPTY, _LABELLED)
        )
        evidence = _evidence(bits, sheet.numbers[:, found[0]]) + GAP_BITS * has_gap
        evidence += (LABEL_BITS * has_label - INNER_PRICE) * len(found)
        evidence -= np.log2(1 + len(sheet.rows) - start)  # real ones go on to the end
        is_sure = evidence >= self._needed(sheet[found], has_gap or has_label)
        return sorted(sheet.rows[found].tolist()) if is_sure else []

    def _needed(self, suspects: _Sheet, stand_out: bool) -> float:
        """A model reads many small files, and rows of categories that it knows are its data."""
        if stand_out or not self._has_model:
            return SURE_BITS
        if not self._known:
            return 2 * SURE_BITS
        return SURE_BITS if suspects.marks[self._is_known].any(axis=0).all() else np.inf


def _reach(numbers: NDArray[np.float64]) -> int:
    """How many rows to search for the first subtotal: that of a long group towers over it."""
    starts = np.arange(MOST_SKIPPED, numbers.shape[1], BLOCK_ROWS)
    highs, lows, sums = (f.reduceat(numbers, starts, 1) for f in (np.maximum, np.minimum, np.add))
    tops, sums = np.maximum(highs, -lows), abs(sums.cumsum(axis=1)[:, :-1])
    towers = tops[:, 1:] > np.maximum(2 * np.maximum.accumulate(tops, axis=1)[:, :-1], sums / 2)
    last = np.flatnonzero((towers & (sums > 0)).any(axis=0)).max(initial=-1)
    return MOST_SKIPPED + BLOCK_ROWS * (int(last) + 2)


def _run(numbers: NDArray[np.float64], steps: NDArray[np.float64]) -> tuple[int, NDArray[Any]]:
    """The row that most surely sums all those above it, and its bits by column."""
    values, above = numbers[:, 1:], numbers[:, :-1]
    sums = above.cumsum(axis=1)
    rows = np.flatnonzero(_is_close(values, sums).any(axis=0))
    if not len(rows):
        return 0, np.zeros(len(steps))
    tops = np.maximum.accumulate(abs(above[:, : rows[-1] + 1]), axis=1)
    bits = _bits(values[:, rows], sums[:, rows], tops[:, rows], rows + 1, steps[:, None])
    best = bits.sum(axis=0).argmax()
    return int(rows[best]) + 1, bits[:, best]


def _is_close(values: NDArray[Any], sums: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(abs(values - sums) < ROUNDING * abs(values))


def _bits(values: Any, sums: Any, tops: Any, counts: Any, steps: Any) -> NDArray[np.float64]:
    """How finely a value hits the sum of `counts` terms, or 0 if it does not.

    Its room for that is its distance from the largest term. Terms of both signs may have a smaller
    sum, but any of their rows may hit such a sum by chance.
    """
    room, error = abs(values) - tops, abs(values - sums)
    bits = np.log2(np.maximum(room, -room / counts) / np.maximum(error, steps))
    return np.where(_is_close(values, sums) & (abs(room) > 2 * error), bits.clip(0.1), 0)


def _evidence(bits: NDArray[np.float64], row: NDArray[np.float64]) -> float:
    """Of the best columns, less the ways to choose them. Proportional columns count once."""
    best = np.unique(bits[bits > 0].round(6))[::-1]
    taken = np.arange(len(best))
    ways = np.log2((np.count_nonzero(row) - taken) / (taken + 1))
    return float((best - ways).cumsum().max(initial=-np.inf))


def _steps(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """The usual distance between neighbouring values of each column, among its first rows."""
    gaps = np.diff(np.sort(np.pad(numbers[:, :1000], ((0, 0), (1, 0)))))
    middles = ((gaps == 0).sum(axis=1) + gaps.shape[1] - 1) // 2
    return np.asarray(np.sort(gaps)[np.arange(len(gaps)), middles])


def _marks(cells: Any, known: Any) -> NDArray[Any]:
    coded = cells.cast(pa.string()).fill_null("").dictionary_encode()
    texts = _plain(coded.dictionary)
    is_empty, is_label = (np.asarray(pc.match_substring_regex(texts, p)) for p in ("^$", _LABEL))
    marks = np.select([is_empty, is_label], [_EMPTY, _LABELLED], 0 if known is None else _NEW)
    if known is not None:
        marks[np.asarray(pc.is_in(texts, known))] = 0  # a grade may be called "Average"
    return np.asarray(marks[coded.indices])


def _plain(texts: Any) -> Any:
    return pc.utf8_lower(pc.utf8_trim_whitespace(texts))
