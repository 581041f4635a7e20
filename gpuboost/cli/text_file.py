"""The rows of a CSV or TSV file. Its cells all come as text."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, tee
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gpuboost.cli.header import find_header
from gpuboost.cli.options import ReadOptions

HEADER_WITHIN_LINES = 100
LONGEST_CELL = 64 << 20
ROW_LIKE_SEPARATORS = 8  # with fewer, the lines of a quoted text may look like rows by chance


class TextFile:
    def __init__(self, path: Path, expected: Sequence[str], options: ReadOptions) -> None:
        self._path, self._encoding = path, options.encoding
        with self._opened() as text:
            lines = [line.lstrip("\ufeff") for line in islice(text, HEADER_WITHIN_LINES)]
            if lines and "\0" in lines[0]:
                raise UnicodeError
        if not any(map(str.strip, lines)):
            raise ValueError(f"{path} is empty.")
        csv.field_size_limit(LONGEST_CELL)
        self._header = header = find_header(lines, expected, options.separator)
        self.names = header.names
        self.separator = header.separator if len(header.names) > 1 else ""
        self._quotes_checked = False
        self._is_spaced = bool(self.separator) and f'{self.separator} "' in "".join(lines)

    def batches(self, size: int, keep_empty_rows: bool) -> Iterator[Any]:
        waiting: list[Any] = []  # empty rows that no other has followed yet
        for batch in self._parsed(size):
            if any(map(_has_line_break, batch.columns)):
                self._check_quotes()
            if self._is_spaced:  # to Arrow, quotes after a space are part of the text
                unquoted = [
                    pc.replace_substring_regex(c, '^ "(.*)"$', r"\1") for c in batch.columns
                ]
                batch = pa.record_batch(unquoted, self.names)
            if self.separator:  # files that were joined repeat their header
                batch = _without(batch, _rows_equal_to(batch, self.names))
            empty = _rows_equal_to(batch, [""] * len(self.names))
            if not keep_empty_rows:
                yield _without(batch, empty)
                continue
            if not self.separator:  # "" is a cell wherever it stands
                empty = np.asarray(batch[0].is_null())
            if end := np.flatnonzero(~empty).max(initial=-1) + 1:
                yield from [*waiting, batch[:end]]
                waiting = []
            waiting.append(batch[end:])

    def _parsed(self, size: int) -> Iterator[Any]:
        """In a file of one column, an empty line is an empty cell."""
        header, blank = self._header, self._header.separator + ' \t"'
        reading = pyarrow.csv.ReadOptions(
            column_names=self.names,
            skip_rows=header.last_line,
            block_size=size,
            encoding=self._encoding,
            use_threads=False,  # so that errors carry the row's number
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=bool(self.separator),
            invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self.names, pa.string()),
            null_values=[""],
            strings_can_be_null=not self.separator,
            quoted_strings_can_be_null=False,
        )
        with self._opened() as text:
            if not any(islice(text, header.last_line, None)):
                return  # Arrow cannot skip a last line
            try:
                with pyarrow.csv.open_csv(self._path, reading, parsing, converting) as reader:
                    yield from reader
            except pa.ArrowInvalid:
                self._check_quotes()  # which finds a wrong encoding too
                raise

    def _check_quotes(self) -> None:
        """Arrow lets a stray quote take the lines below it into one cell."""
        if self._quotes_checked:
            return
        self._quotes_checked = True
        header, gaps = self._header, len(self.names) - 1
        with self._opened() as text:
            lines, copies = tee(islice(text, header.last_line, None))
            reader = csv.reader(lines, delimiter=header.separator, strict=True)
            while True:
                start, is_broken = reader.line_num, False
                try:
                    next(reader)
                except StopIteration:
                    return
                except csv.Error as error:
                    is_broken = reader.line_num > start + 1 or "expected after" not in str(error)
                counts = [
                    c.count(header.separator) for c in islice(copies, reader.line_num - start)
                ]
                are_rows = len(counts) > 2 and set(counts) == {gaps}
                if is_broken or (are_rows and sum(counts) > ROW_LIKE_SEPARATORS):
                    raise ValueError(
                        f"Line {header.last_line + start + 1:,} of {self._path} opens a quote "
                        '(") that its cell does not close. Close it or remove it.'
                    )

    @contextmanager
    def _opened(self) -> Iterator[io.TextIOWrapper]:
        try:
            with io.TextIOWrapper(pa.input_stream(self._path), self._encoding) as text:
                yield text
        except UnicodeError:
            raise ValueError(
                f"{self._path} is not {self._encoding} text. Name its encoding with --encoding, "
                "such as cp1252 or utf-16."
            ) from None


def _has_line_break(cells: Any) -> bool:
    letters = cells.buffers()[2].to_pybytes()
    return b"\n" in letters or b"\r" in letters


def _rows_equal_to(batch: Any, texts: Sequence[str]) -> NDArray[np.bool_]:
    equal = np.ones(len(batch), bool)
    for place, text in enumerate(texts):
        trimmed = pc.utf8_trim(batch[place], " \t\r\n\xa0\ufeff")
        equal &= np.asarray(pc.equal(trimmed, text).fill_null(True))
        if not equal.any():
            break
    return equal


def _without(batch: Any, rows: NDArray[np.bool_]) -> Any:
    return batch.filter(~rows) if rows.any() else batch
