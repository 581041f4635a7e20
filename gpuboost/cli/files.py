"""CSV, TSV and Parquet files as batches of Arrow columns. A CSV's cells all come as text."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpuboost.cli.options import ReadOptions
from gpuboost.cli.terminal import listed
from gpuboost.params import suggestion

Batch: TypeAlias = dict[str, Any]  # an Arrow array by column name

# Arrow reads many batches ahead, so they are small; a wide table's grow, to hold enough rows.
BATCH_BYTES = 4 << 20
COLUMNS_PER_BATCH = 500
HEADER_WITHIN_LINES = 100
SEPARATORS = "\t;,|"  # in this order of trust: a name often holds a comma, and seldom a tab
SNIFFED_LETTERS = 2000
_OTHER_FORMATS = {b"PK\x03\x04": "a workbook or a zip file", b"\xd0\xcf\x11\xe0": "a workbook"}


def folded(name: str) -> str:
    """A name without what a spreadsheet or a person may change: case, and spaces around words."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True)
class _Header:
    names: list[str]
    separator: str
    last_line: int
    ends_file: bool  # with no line break after it, which Arrow cannot skip


class TableFile:
    """The header is the widest row that holds one of `expected`, so a title may stand above it."""

    def __init__(self, path: Path, expected: Sequence[str], options: ReadOptions) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}.")
        self.path = path
        self.options = options
        self.blank_rows = 0  # those with separators but no value
        with path.open("rb") as file:
            magic = file.read(4)
        if magic in _OTHER_FORMATS:
            raise ValueError(
                f"{path} is {_OTHER_FORMATS[magic]}; save the table as CSV or Parquet."
            )
        self._header = None if magic == b"PAR1" else self._find_header(expected)
        self.is_text = self._header is not None
        self.separator = self._header.separator if self._header else None
        self.names: list[str] = (
            self._header.names if self._header else pyarrow.parquet.read_schema(path).names
        )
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

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """These columns of every row in order, but for blank rows. No batch is empty."""
        read = self._text_batches if self.is_text else self._parquet_batches
        try:
            yield from read(columns)
        except UnicodeError:
            raise self._encoding_error() from None
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise self._encoding_error() from None
            raise ValueError(f"Cannot read {self.path}: {error}") from None

    def _batch_bytes(self) -> int:
        return BATCH_BYTES * min(1 + len(self.names) // COLUMNS_PER_BATCH, 16)

    def _parquet_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        row_count = max(1, self._batch_bytes() // (8 * len(columns)))
        with pyarrow.parquet.ParquetFile(self.path) as file:
            for batch in file.iter_batches(row_count, columns=list(columns)):
                yield {name: batch[name] for name in columns}

    def _text_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        assert self._header is not None
        places = [str(place) for place in range(len(self.names))]
        place_of = dict(zip(self.names, places, strict=True))
        blank = self._header.separator + ' \t"'
        self.blank_rows = 0
        if self._header.ends_file:
            return
        with pyarrow.csv.open_csv(
            self.path,
            pyarrow.csv.ReadOptions(
                column_names=places,
                skip_rows=self._header.last_line,
                block_size=self._batch_bytes(),
                encoding=self.options.encoding,
                use_threads=False,  # so that errors carry the row's number
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._header.separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        ) as reader:
            for batch in reader:
                filled = _without_blank_rows(batch)
                self.blank_rows += len(batch) - len(filled)
                if len(filled):
                    yield {name: filled[place_of[name]] for name in columns}

    def _find_header(self, expected: Sequence[str]) -> _Header:
        try:
            with io.TextIOWrapper(pa.input_stream(self.path), self.options.encoding) as text:
                lines = [
                    line.lstrip("\ufeff") for line in itertools.islice(text, HEADER_WITHIN_LINES)
                ]
        except UnicodeError:
            raise self._encoding_error() from None
        if lines and "\0" in lines[0]:
            raise self._encoding_error()
        rows = [self._as_header(lines, start) for start, line in enumerate(lines) if line.strip()]
        if not rows:
            raise ValueError(f"{self.path} is empty.")
        wanted = {folded(name) for name in expected}
        naming = [row for row in rows if not wanted.isdisjoint(map(folded, row.names))]
        return max(naming, key=lambda row: sum(map(bool, row.names)), default=rows[0])

    def _as_header(self, lines: list[str], start: int) -> _Header:
        sniffer = csv.Sniffer()
        sniffer.preferred = list(SEPARATORS)
        try:
            sample = lines[start][:SNIFFED_LETTERS]
            separator = self.options.separator or sniffer.sniff(sample, SEPARATORS).delimiter
        except csv.Error:  # a single column
            separator = "\t"
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=separator != " ")
        try:
            names = [name.strip() for name in next(reader)]
        except csv.Error:  # a cell too long for any name
            names = []
        last_line = start + reader.line_num
        return _Header(names, separator, last_line, not lines[last_line - 1].endswith("\n"))

    def _encoding_error(self) -> ValueError:
        return ValueError(
            f"{self.path} is not {self.options.encoding} text. Name its encoding with --encoding, "
            "such as cp1252 or utf-16."
        )


def _without_blank_rows(batch: Any) -> Any:
    def is_blank(cells: Any) -> Any:
        return pc.equal(pc.utf8_trim_whitespace(cells), "")

    if not pc.any(is_blank(batch[0])).as_py():
        return batch
    return batch.filter(pc.invert(reduce(pc.and_, map(is_blank, batch.columns))))
