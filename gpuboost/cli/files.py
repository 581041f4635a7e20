"""CSV, TSV and Parquet files as batches of Arrow columns. A CSV's cells all come as text."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from gpuboost.cli.header import Header, find_header
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.terminal import listed
from gpuboost.data.text.texts import folded
from gpuboost.params import suggestion

Batch: TypeAlias = dict[str, Any]  # an Arrow array by column name

# Arrow reads many batches ahead, so they are small; a wide table's grow, to hold enough rows.
BATCH_BYTES = 4 << 20
COLUMNS_PER_BATCH = 500
HEADER_WITHIN_LINES = 100
LONGEST_CELL = 64 << 20
ROW_LIKE_SEPARATORS = 8  # with fewer, the lines of a quoted text may look like rows by chance
LAST_ROWS = 100
MOST_TOTAL_ROWS = 100  # enough to tell whether they are subtotals
_TOTAL_WORD = r"(?i)(^|\PL)((sub|zwischen|teil)?(totals?|totale|summe|ergebnis)|sum|gesamt)(\PL|$)"
_OTHER_FORMATS = {b"PK\x03\x04": "a workbook or a zip file", b"\xd0\xcf\x11\xe0": "a workbook"}


class TableFile:
    """`expected` names columns, which tell the header from any titles above it."""

    def __init__(self, path: Path, expected: Sequence[str], options: ReadOptions) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}.")
        self.path = path
        self.options = options
        with path.open("rb") as file:
            magic = file.read(4)
        if magic in _OTHER_FORMATS:
            raise ValueError(
                f"{path} is {_OTHER_FORMATS[magic]}; save the table as CSV or Parquet."
            )
        self._header = header = None if magic == b"PAR1" else self._find_header(expected)
        self.is_text = header is not None
        self.names: list[str] = header.names if header else pyarrow.parquet.read_schema(path).names
        self.separator = header.separator if header and len(self.names) > 1 else ""
        self.ends: Any = None  # a table of the first row and the last rows that were read
        self.total_rows: list[int] = []  # those read so far with a word such as "Total" in a cell
        self._quotes_checked = False
        self._by_folded: dict[str, list[str]] = {}
        for name in self.names:
            self._by_folded.setdefault(folded(name), []).append(name)

    def has(self, name: str) -> bool:
        return folded(name) in self._by_folded

    def column(self, name: str) -> str:
        """The file's spelling of a column's name."""
        alike = self._by_folded.get(folded(name), [])
        matches = [match for match in alike if match == name] or alike
        if len(matches) > 1:
            raise ValueError(f"{self.path} has {len(matches)} columns named {name!r}; rename one.")
        if not matches:
            hint = suggestion(name, self.names) or f" Its columns are {listed(self.names)}."
            raise ValueError(f"{self.path} has no column {name!r}.{hint}")
        return matches[0]

    def place(self, row: int) -> str:
        return f"row {row + 1:,} below the header of {self.path}"

    def batches(self, columns: Sequence[str], keep_empty_rows: bool = False) -> Iterator[Batch]:
        """These columns of the rows, in order. Empty rows at the end are never kept."""
        self.ends, self.total_rows, first_row = None, [], 0
        try:
            for batch in self._text(keep_empty_rows) if self.is_text else self._parquet(columns):
                if len(batch):
                    self._keep_ends(pa.table(batch))
                    self._note_total_rows(batch, first_row)
                    first_row += len(batch)
                    by_name = dict(zip(batch.schema.names, batch.columns, strict=True))
                    yield {name: by_name[name] for name in columns}
        except (UnicodeError, pa.ArrowInvalid) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise self._encoding_error() from None
            self._check_quotes()
            raise ValueError(f"Cannot read {self.path}: {error}") from None

    def _keep_ends(self, table: Any) -> None:
        if self.ends is not None:
            table = pa.concat_tables([self.ends, table])
        self.ends = pa.concat_tables([table[:1], table[1:][-LAST_ROWS:]])

    def _note_total_rows(self, batch: Any, first_row: int) -> None:
        if self.is_text and (room := MOST_TOTAL_ROWS - len(self.total_rows)):
            rows: set[int] = set()
            for cells in filter(_may_have_words, batch.columns):
                found = pc.indices_nonzero(pc.match_substring_regex(cells, _TOTAL_WORD))
                rows.update(found[:room].to_pylist())
            self.total_rows += [first_row + row for row in sorted(rows)[:room]]

    def _batch_bytes(self) -> int:
        return BATCH_BYTES * min(1 + len(self.names) // COLUMNS_PER_BATCH, 16)

    def _parquet(self, columns: Sequence[str]) -> Iterator[Any]:
        row_count = max(1, self._batch_bytes() // (8 * len(columns)))
        with pyarrow.parquet.ParquetFile(self.path) as file:
            yield from file.iter_batches(row_count, columns=list(columns))

    def _text(self, keep_empty_rows: bool) -> Iterator[Any]:
        waiting: list[Any] = []  # empty rows that no other has followed yet
        for batch in self._parsed():
            if not self._quotes_checked and any(map(_has_line_break, batch.columns)):
                self._check_quotes()
            if self.separator:  # files that were joined repeat their header
                batch = _without(batch, _rows_equal_to(batch, self.names))
            empty = _rows_equal_to(batch, [""] * len(self.names))
            if not keep_empty_rows:
                yield _without(batch, empty)
                continue
            if not self.separator:  # "" is a cell wherever it stands
                empty = batch[0].is_null().to_numpy(zero_copy_only=False)
            if end := np.flatnonzero(~empty).max(initial=-1) + 1:
                yield from [*waiting, batch[:end]]
                waiting = []
            waiting += [batch[end:]] if end < len(batch) else []

    def _parsed(self) -> Iterator[Any]:
        """In a file of one column, an empty line is an empty cell."""
        header = self._header
        assert header is not None
        with self._lines() as lines:
            if next(itertools.islice(lines, header.last_line, None), None) is None:
                return  # Arrow cannot skip a last line
        blank = header.separator + ' \t"'
        with pyarrow.csv.open_csv(
            self.path,
            pyarrow.csv.ReadOptions(
                column_names=self.names,
                skip_rows=header.last_line,
                block_size=self._batch_bytes(),
                encoding=self.options.encoding,
                use_threads=False,  # so that errors carry the row's number
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=bool(self.separator),
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.string()),
                null_values=[""],
                strings_can_be_null=not self.separator,
                quoted_strings_can_be_null=False,
            ),
        ) as reader:
            yield from reader

    def _check_quotes(self) -> None:
        """Arrow lets a stray quote take the lines below it into one cell."""
        if self._header is None or self._quotes_checked:
            return
        self._quotes_checked = True
        separator, gaps = self._header.separator, len(self.names) - 1
        with self._lines() as text:
            lines, copies = itertools.tee(itertools.islice(text, self._header.last_line, None))
            reader = csv.reader(lines, delimiter=separator, strict=True)
            while True:
                start, is_broken = reader.line_num, False
                try:
                    next(reader)
                except StopIteration:
                    return
                except csv.Error as error:
                    is_broken = reader.line_num > start + 1 or "expected after" not in str(error)
                counts = [
                    c.count(separator) for c in itertools.islice(copies, reader.line_num - start)
                ]
                are_rows = len(counts) > 2 and set(counts) == {gaps}
                if is_broken or (are_rows and sum(counts) > ROW_LIKE_SEPARATORS):
                    raise ValueError(
                        f"Line {self._header.last_line + start + 1:,} of {self.path} opens a quote "
                        '(") that its cell does not close. Close it or remove it.'
                    )

    def _lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self.path), self.options.encoding)

    def _find_header(self, expected: Sequence[str]) -> Header:
        try:
            with self._lines() as text:
                lines = [
                    one.lstrip("\ufeff") for one in itertools.islice(text, HEADER_WITHIN_LINES)
                ]
        except UnicodeError:
            raise self._encoding_error() from None
        if lines and "\0" in lines[0]:
            raise self._encoding_error()
        if not any(map(str.strip, lines)):
            raise ValueError(f"{self.path} is empty.")
        csv.field_size_limit(LONGEST_CELL)
        return find_header(lines, expected, self.options.separator)

    def _encoding_error(self) -> ValueError:
        return ValueError(
            f"{self.path} is not {self.options.encoding} text. Name its encoding with --encoding, "
            "such as cp1252 or utf-16."
        )


def is_named(name: str) -> bool:
    """pandas and R save their row numbers in a column without a name."""
    return bool(name) and not name.startswith(("Unnamed: ", "__index_level_"))


def _has_line_break(cells: Any) -> bool:
    letters = cells.buffers()[2].to_pybytes()
    return b"\n" in letters or b"\r" in letters


def _may_have_words(cells: Any) -> bool:
    """It spares columns of numbers a search: digits and signs come before "F", as does "E"."""
    return bool(np.frombuffer(cells.buffers()[2], np.uint8).max(initial=0) >= ord("F"))


def _rows_equal_to(batch: Any, texts: Sequence[str]) -> NDArray[np.bool_]:
    equal = np.ones(len(batch), bool)
    for place, text in enumerate(texts):
        same = pc.equal(pc.utf8_trim(batch[place], " \t\r\n\xa0\ufeff"), text).fill_null(True)
        equal &= same.to_numpy(zero_copy_only=False)
        if not equal.any():
            break
    return equal


def _without(batch: Any, rows: NDArray[np.bool_]) -> Any:
    return batch.filter(~rows) if rows.any() else batch
