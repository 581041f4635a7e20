"""Files that the command writes: whole or not at all, and never over one of its inputs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpuboost.model.atomic import atomic_path

_PLAIN_NUMBER = r"^[+-]?[\d.,]*([eE][+-]?\d+)?$"


def new_file(path: Path, inputs: Sequence[Path]) -> AbstractContextManager[Path]:
    check_not_an_input(path, inputs)
    return atomic_path(path)


def check_not_an_input(path: Path, inputs: Sequence[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is an input of this command; write to another file.")


def write_tables(tables: Iterator[pa.Table], path: Path | None) -> None:
    """As Parquet, TSV or CSV, by the extension; as CSV to standard output if there is no path."""
    suffix = "" if path is None else path.suffix.lower()
    with ExitStack() as stack:
        writer = None
        for table in tables:
            if suffix != ".parquet":
                table = _safe_in_spreadsheets(table)
            if writer is None:
                writer = stack.enter_context(_open_writer(path, suffix, table.schema, stack))
            writer.write_table(table)


def _open_writer(path: Path | None, suffix: str, schema: pa.Schema, stack: ExitStack) -> Any:
    if suffix == ".parquet":
        return pyarrow.parquet.ParquetWriter(path, schema)
    sink = sys.stdout.buffer if path is None else stack.enter_context(pa.output_stream(path))
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    return pyarrow.csv.CSVWriter(sink, schema, write_options=options)


def _safe_in_spreadsheets(table: pa.Table) -> pa.Table:
    texts = (pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary)
    columns = [
        _as_text(column) if any(test(column.type) for test in texts) else column
        for column in table.columns
    ]
    return pa.table(columns, names=_as_text(pa.array(table.column_names)).to_pylist())


def _as_text(cells: Any) -> Any:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    cells = pc.cast(cells, pa.string())
    guarded = pc.replace_substring_regex(cells, r"^(\s*[=+\-@]|[\t\r])", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(cells, _PLAIN_NUMBER), cells, guarded)
