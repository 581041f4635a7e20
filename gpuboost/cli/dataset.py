"""A labelled file, surveyed once and then streamed to the trainer."""

import io
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuboost.cli.columns import Column, read_columns, survey
from gpuboost.cli.files import Batch, TableFile, is_named
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.texts import in_one_case
from gpuboost.cli.years import attribute_name
from gpuboost.data.copies import copy_groups, hash_rows
from gpuboost.data.input.tables import DenseTable
from gpuboost.data.matrix import DataIter
from gpuboost.model.schema import CATEGORY, DATE, NUMBER

MOST_INFERRED_CLASSES = 10
# Up to this size a file stays in memory. A larger one is read again, into a temporary file.
KEPT_BYTES = 128 << 20


@dataclass(frozen=True)
class Roles:
    """What the user says about columns, by name."""

    target: str
    weight: str | None
    dropped: Sequence[str]
    categorical: Sequence[str]
    task: str | None


class Dataset:
    """Labels and weights are held whole; features only a batch at a time."""

    def __init__(self, path: Path, roles: Roles, options: ReadOptions) -> None:
        self.file = file = TableFile(path, [roles.target], options)
        self.target = file.column(roles.target)
        weight = None if roles.weight is None else file.column(roles.weight)
        self._row_fields = [name for name in (self.target, weight) if name is not None]
        others = {*self._row_fields, *map(file.column, roles.dropped)}
        kinds: dict[str, str | None] = {
            file.column(name): None for name in file.names if name not in others and is_named(name)
        }
        candidates = list(kinds)
        kinds[self.target] = NUMBER if roles.task == "regression" else None
        kinds |= dict.fromkeys(self._row_fields[1:], NUMBER)
        kinds |= {name: CATEGORY for name in map(file.column, roles.categorical) if name in kinds}

        self._fields: dict[str, list[Any]] = {name: [] for name in self._row_fields}
        self._kept: list[Batch] | None = []
        self.layout = survey(file, self._first_pass(list(kinds)), kinds)
        if self.layout.row_count == 0:
            raise ValueError(f"{path} has no rows below its header.")
        columns = self.layout.columns
        self.identifiers = [name for name in candidates if columns[name].is_identifier]
        self.features = {
            name: columns[name] for name in candidates if not columns[name].is_identifier
        }
        if not self.features:
            raise ValueError(f"{path} has no column to learn from besides {self.target!r}.")
        self.labels = self._read_labels(roles.task)
        self.weights = None if weight is None else self._whole(weight, columns[weight])
        self._spool = self._converted()
        self._fields, self._kept = {}, None

    def tables(self) -> Iterator[pa.Table]:
        """The features of consecutive rows."""
        reader = pa.ipc.open_file(self._spool)
        return (pa.table(reader.get_batch(index)) for index in range(reader.num_record_batches))

    def copies(self, rows: NDArray[np.bool_], labels: NDArray[Any]) -> NDArray[np.intp] | None:
        """For each of these rows a code that its copies share, or None if there are no copies."""
        ids = self._whole_number_ids()
        hashes = [
            hash_rows(list(map(_as_numbers, table.drop(ids))), np.zeros(len(table), np.uint64))
            for table in self.tables()
        ]
        halves = np.concatenate(hashes)[rows].view(np.uint32).reshape(-1, 2)  # exact as floats
        return copy_groups(DenseTable(halves), labels)

    def attributes(self) -> dict[str, str]:
        """What a model keeps, to read later files as this one was read."""
        years = {
            attribute_name(name): str(column.first_year)
            for name, column in self.features.items()
            if column.kind == DATE
        }
        return {"target": self.target, **self.layout.choices, **years}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def _whole_number_ids(self) -> list[str]:
        """Copies of a row are often numbered anew, and are copies nonetheless."""
        first = next(self.tables())
        numeric = [name for name, column in self.features.items() if column.kind == NUMBER]
        names = [name for name in numeric if _are_ids(first[name])]
        whole = pa.concat_tables(table.select(names) for table in self.tables())
        return [name for name in names if _are_ids(whole[name])]

    def _converted(self) -> IO[bytes]:
        """Binning takes several passes, and text is far slower to read than Arrow's own format."""
        batches = self._kept or self.file.batches(list(self.features))
        tables = (pa.table(read_columns(self.features, batch)) for batch in batches)
        first = next(tables)
        spool = io.BytesIO() if self._kept else tempfile.TemporaryFile()  # noqa: SIM115
        row_count = 0
        with pa.ipc.new_file(spool, first.schema) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)
                row_count += len(table)
        if row_count != self.layout.row_count:
            raise ValueError(f"{self.file.path} changed while it was being read.")
        return spool

    def _first_pass(self, names: list[str]) -> Iterator[Batch]:
        size = 0
        for batch in self.file.batches(names):
            for name, parts in self._fields.items():
                parts.append(batch[name])
            size += sum(cells.nbytes for cells in batch.values())
            if self._kept is None or size > KEPT_BYTES:
                self._kept = None
            else:
                self._kept.append(batch)
            yield batch

    def _whole(self, name: str, column: Column) -> Any:
        return pa.concat_arrays([column.read(cells) for cells in self._fields[name]])

    def _read_labels(self, task: str | None) -> Any:
        """Classes are kept as they are written: "TRUE" and "007" come back as such."""
        column = self.layout.columns[self.target]
        if column.kind not in (NUMBER, CATEGORY):
            raise ValueError(
                f"The target {self.target!r} holds {column.kind}s, not numbers or classes."
            )
        if column.spelling is None and column.kind == NUMBER:
            return self._whole(self.target, column)
        if column.kind == CATEGORY:
            return in_one_case(self._whole(self.target, column))
        texts = self._whole(self.target, Column(CATEGORY, None, column.missing))
        is_padded = pc.any(pc.match_substring_regex(texts, r"^0\d+$")).as_py()
        are_few = task is not None or pc.count_distinct(texts).as_py() <= MOST_INFERRED_CLASSES
        if task != "regression" and (column.spelling == "boolean" or (is_padded and are_few)):
            return in_one_case(texts)
        return self._whole(self.target, column)


class ChosenRows(DataIter):
    """The rows of a dataset that a mask selects."""

    def __init__(
        self, dataset: Dataset, chosen: NDArray[np.bool_], fields: dict[str, NDArray[Any]]
    ) -> None:
        super().__init__()
        self._dataset = dataset
        self._chosen = chosen
        self._fields = fields  # label and weight, for every row of the file
        self.reset()

    def reset(self) -> None:
        self._tables = self._dataset.tables()
        self._first_row = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        for table in self._tables:
            rows = slice(self._first_row, self._first_row + len(table))
            self._first_row = rows.stop
            chosen = self._chosen[rows]
            if chosen.any():
                fields = {name: values[rows][chosen] for name, values in self._fields.items()}
                columns = zip(self._dataset.features.items(), table.filter(chosen), strict=True)
                data = {name: one.marked(cells.combine_chunks()) for (name, one), cells in columns}
                kinds = [column.kind for column in self._dataset.features.values()]
                input_data(data=pa.table(data), feature_types=kinds, **fields)
                return True
        return False


def _are_ids(cells: Any) -> bool:
    numbers = _as_numbers(cells)
    return bool((numbers == np.floor(numbers)).all() and len(np.unique(numbers)) == len(numbers))


def _as_numbers(cells: Any) -> NDArray[Any]:
    """Equal cells give equal numbers, whichever batch they are in."""
    values: NDArray[Any] = cells.to_numpy()
    if pa.types.is_string(cells.type) or pa.types.is_time(cells.type):
        return np.asarray(pd.util.hash_array(values))
    if pa.types.is_temporal(cells.type):
        return values.view(np.int64)
    return np.asarray(cells.cast(pa.float64(), safe=False))
