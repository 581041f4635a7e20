"""CSV, TSV and Parquet files as batches of Arrow columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet

from gpuboost.cli.options import ReadOptions
from gpuboost.cli.terminal import listed
from gpuboost.cli.text_file import TextFile
from gpuboost.data.text.texts import folded
from gpuboost.params import suggestion

Batch: TypeAlias = dict[str, Any]  # an Arrow array by column name

# Arrow reads many batches ahead, so they are small; a wide table's grow, to hold enough rows.
BATCH_BYTES = 4 << 20
COLUMNS_PER_BATCH = 500
PARSED_BYTES = 64 << 20  # so much text is kept from the survey for the reading that follows
_OTHER_FORMATS = {b"PK\x03\x04": "a workbook or a zip file", b"\xd0\xcf\x11\xe0": "a workbook"}


class TableFile:
    """`expected` names columns, which tell the header from any titles above it."""

    def __init__(self, path: Path, expected: Sequence[str], options: ReadOptions) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}.")
        self.path, self.options = path, options
        with path.open("rb") as file:
            magic = file.read(4)
        if other := _OTHER_FORMATS.get(magic):
            raise ValueError(f"{path} is {other}; save the table as CSV or Parquet.")
        self._text = text = None if magic == b"PAR1" else TextFile(path, expected, options)
        self.is_text = text is not None
        self.names: list[str] = text.names if text else pyarrow.parquet.read_schema(path).names
        self.separator = text.separator if text else ""
        self._parsed: dict[bool, list[Any]] = {}  # by whether empty rows are kept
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
        """At least these columns of the rows, in order. Empty rows at the end are never kept."""
        size = BATCH_BYTES * min(1 + len(self.names) // COLUMNS_PER_BATCH, 16)
        try:
            read = (
                self._texts(size, keep_empty_rows) if self.is_text else self._parquet(size, columns)
            )
            for batch in filter(len, read):
                yield dict(zip(batch.schema.names, batch.columns, strict=True))
        except pa.ArrowInvalid as error:
            raise ValueError(f"Cannot read {self.path}: {error}") from None

    def _texts(self, size: int, keep_empty_rows: bool) -> Iterator[Any]:
        assert self._text is not None
        if kept := self._parsed.pop(keep_empty_rows, []):
            yield from kept
            return
        used = 0
        for batch in self._text.batches(size, keep_empty_rows):
            used += batch.get_total_buffer_size()
            kept = [*kept, batch] if used <= PARSED_BYTES else []
            yield batch
        self._parsed[keep_empty_rows] = kept

    def _parquet(self, size: int, columns: Sequence[str]) -> Iterator[Any]:
        with pyarrow.parquet.ParquetFile(self.path) as file:
            yield from file.iter_batches(max(1, size // (8 * len(columns))), columns=list(columns))


def is_named(name: str) -> bool:
    """pandas and R save their row numbers in a column without a name."""
    return bool(name) and not name.startswith(("Unnamed: ", "__index_level_"))
