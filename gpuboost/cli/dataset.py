"""A labelled file, surveyed once and then streamed to the trainer."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpuboost.cli.columns import Reader, read_columns, survey
from gpuboost.cli.files import TableFile, is_named
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.terminal import listed
from gpuboost.cli.trained import Trained, feature_table
from gpuboost.data.copies import FEW_ROWS, copy_groups, hash_rows
from gpuboost.data.input.tables import DenseTable
from gpuboost.data.matrix import DataIter
from gpuboost.model.file_notes import FileNotes, first_year_attribute
from gpuboost.model.schema import CATEGORY, DATE, NUMBER

FEWEST_IDENTIFIERS = 100  # fewer texts may all differ by chance
_ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^(#|index|row[ _.]?(names?|num(ber)?|id)?)$)|[a-z]I[dD]$")
KEPT_BYTES = 128 << 20  # of features in memory; more go to a temporary file


@dataclass(frozen=True)
class Roles:
    """What the user says about columns, by name."""

    target: str
    weight: str | None
    dropped: Sequence[str] = ()
    categorical: Sequence[str] = ()
    task: str | None = None
    time: str | None = None
    group: str | None = None

    def for_scoring(self, target_is_text: bool) -> "Roles":
        """For a file that is read as a model needs it."""
        if target_is_text:
            return Roles(self.target, self.weight, categorical=[self.target])
        return Roles(self.target, self.weight, task="regression")


class Dataset:
    """The target, weights, times and groups are held whole; features only a batch at a time.

    The features are those that `trained` knows, or without it those that the file shows.
    """

    def __init__(
        self, path: Path, roles: Roles, options: ReadOptions, trained: Trained | None = None
    ) -> None:
        given = (roles.target, roles.weight, roles.time, roles.group)
        named = [name for name in given if name is not None]
        known = None if trained is None else trained.open(path, named, options)
        self.file = file = TableFile(path, named, options) if known is None else known.file
        self.target = file.column(roles.target)
        self.weight, self.time, self.group = (
            None if name is None else file.column(name) for name in given[1:]
        )
        self._fields: dict[str, list[Any]] = {file.column(name): [] for name in named}
        if len(self._fields) < len(named):
            raise ValueError("--target, --weight, --time and --group each need their own column.")
        candidates = self._candidates(roles) if known is None else known.kinds
        if not candidates:
            raise ValueError(f"{path} has no column to learn from besides {self.target!r}.")
        if self.target in candidates:
            raise ValueError(f"--target {self.target} is one of the model's features.")
        kinds = self._kinds(roles, candidates)

        batches = file.batches(list(kinds))
        self.layout = known.survey(batches, kinds) if known else survey(file, batches, kinds)
        if self.layout.row_count == 0:
            raise ValueError(f"{path} has no rows below its header.")
        self.features: dict[str, Reader] = (
            known.readers(self.layout) if known else {n: self.layout.columns[n] for n in candidates}
        )
        self._spool = self._converted()
        if known is not None:
            known.warn_of_unseen(self.layout.row_count)
        self._keys = [] if known else self._find_keys()
        self.identifiers = [n for n in self._keys if kinds[n] is None and self._is_identifier(n)]
        for name in self.identifiers:
            del self.features[name]
        if not self.features:
            self._spool.close()
            raise ValueError(f"{path} has only identifiers to learn from: {listed(self._keys)}.")
        self.feature_names = list(trained.schema.display_names if trained else self.features)

    def cells(self, name: str) -> Any:
        """The target, weights, times or groups as the file has them."""
        return pa.concat_arrays(self._fields[name])

    def values(self, name: str) -> Any:
        return self.layout.columns[name].read(self.cells(name))

    def tables(self) -> Iterator[pa.Table]:
        """The features of consecutive rows, and their identifiers."""
        reader = pa.ipc.open_file(self._spool)
        return (pa.table(reader.get_batch(index)) for index in range(reader.num_record_batches))

    def copies(self, rows: NDArray[np.bool_], labels: NDArray[Any]) -> NDArray[np.intp] | None:
        """For each of these rows a code that its copies share, or None if there are no copies.

        Copies are often numbered or stamped anew, and are copies nonetheless.
        """
        weighted = self.weight is not None
        if self.layout.row_count < FEW_ROWS:  # which are judged by their values
            table = pa.concat_tables(self.tables()).drop(self._keys)
            values = np.array([_as_numbers(cells).astype(np.float64) for cells in table])
            return (
                copy_groups(DenseTable(values.T[rows]), labels, weighted) if len(values) else None
            )
        hashes = [
            hash_rows(list(map(_as_numbers, table.drop(self._keys))), np.zeros(len(table), "u8"))
            for table in self.tables()
        ]
        halves = np.concatenate(hashes)[rows].view(np.uint32).reshape(-1, 2)  # exact as floats
        return copy_groups(DenseTable(halves), labels, weighted)

    def attributes(self) -> dict[str, str]:
        """What a model keeps, to read later files as this one was read."""
        columns = {name: self.layout.columns[name] for name in self.features}
        years = {
            first_year_attribute(name): str(column.first_year)
            for name, column in columns.items()
            if column.kind == DATE
        }
        dotted = tuple(name for name, column in columns.items() if column.is_dotted)
        options = self.file.options
        notes = FileNotes(options.missing, dotted, options.keep_totals).attributes()
        return {"target": self.target, **self.layout.choices, **years, **notes}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def _candidates(self, roles: Roles) -> Mapping[str, str | None]:
        """A group is no feature, since the model is to be judged on groups that it never saw."""
        file = self.file
        others = {self.target, self.weight, self.group, *map(file.column, roles.dropped)}
        names = [name for name in file.names if name not in others and is_named(name)]
        return dict.fromkeys(map(file.column, names))

    def _kinds(self, roles: Roles, features: Mapping[str, str | None]) -> dict[str, str | None]:
        """Of every column to read; None where its cells decide."""
        target = NUMBER if roles.task == "regression" else None
        fields = {self.target: target, self.weight: NUMBER, self.time: None, self.group: CATEGORY}
        kinds = {**features, **{name: fields[name] for name in self._fields}}
        marked = map(self.file.column, roles.categorical)
        return kinds | {name: CATEGORY for name in marked if name in kinds}

    def _find_keys(self) -> list[str]:
        """The features whose texts, times or whole numbers differ in every row."""
        first = next(self.tables())
        names = [name for name in self.features if _are_keys(_as_numbers(first[name]))]
        parts = [[_as_numbers(table[name]).copy() for name in names] for table in self.tables()]
        return [n for n, *own in zip(names, *parts, strict=True) if _are_keys(np.concatenate(own))]

    def _is_identifier(self, key: str) -> bool:
        """In a file that is sorted by its target, a row's number would give the target away."""
        kind = self.features[key].kind
        if kind == NUMBER:
            return key != self.time and bool(_ID_NAME.search(key))
        return kind == CATEGORY and self.layout.row_count >= FEWEST_IDENTIFIERS

    def _converted(self) -> IO[bytes]:
        """Binning takes several passes, and text is far slower to read than Arrow's own format."""
        spool = tempfile.SpooledTemporaryFile(KEPT_BYTES)  # noqa: SIM115
        with ExitStack() as stack:
            writer = None
            for batch in self.file.batches(list(self.layout.columns)):
                table = pa.table(read_columns(self.features, batch))
                writer = writer or stack.enter_context(pa.ipc.new_file(spool, table.schema))
                writer.write_table(table)
                for name, parts in self._fields.items():
                    parts.append(batch[name])
        if sum(map(len, self._fields[self.target])) != self.layout.row_count:
            raise ValueError(f"{self.file.path} changed while it was being read.")
        return spool


@dataclass(frozen=True)
class Rows:
    """Some rows of a dataset. Each array has an entry for every row of the file."""

    dataset: Dataset
    chosen: NDArray[np.bool_]
    labels: NDArray[Any]
    weights: NDArray[np.float64] | None

    @property
    def count(self) -> int:
        return int(self.chosen.sum())

    def left_out(self) -> str:
        """For a report, if these are the labelled rows."""
        others = len(self.chosen) - self.count
        return f", {others:,} unlabelled left out" if others else ""

    def among(self, kept: NDArray[np.bool_]) -> "Rows":
        """`kept` has an entry for each chosen row."""
        chosen = self.chosen.copy()
        chosen[self.chosen] = kept
        return replace(self, chosen=chosen)

    def targets(self, rows: slice = slice(None)) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """The labels and weights of the chosen rows."""
        chosen, weights = self.chosen[rows], self.weights
        return self.labels[rows][chosen], None if weights is None else weights[rows][chosen]

    def batches(self) -> Iterator[tuple[Any, slice]]:
        """Tables of the chosen rows' features, each with the file's rows that it is from."""
        dataset, rows = self.dataset, slice(0, 0)
        for table in dataset.tables():
            rows = slice(rows.stop, rows.stop + len(table))
            if self.chosen[rows].any():
                kept = table.filter(self.chosen[rows])
                values = {name: kept[name].combine_chunks() for name in dataset.features}
                yield feature_table(dataset.features, values, dataset.feature_names), rows


class RowsIter(DataIter):
    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self._rows = rows
        self.reset()

    def reset(self) -> None:
        self._batches = self._rows.batches()

    def next(self, input_data: Callable[..., None]) -> bool:
        for table, rows in self._batches:
            labels, weights = self._rows.targets(rows)
            kinds = [reader.kind for reader in self._rows.dataset.features.values()]
            input_data(data=table, feature_types=kinds, label=labels, weight=weights)
            return True
        return False


def _are_keys(numbers: NDArray[Any]) -> bool:
    return bool((numbers == np.floor(numbers)).all() and len(np.unique(numbers)) == len(numbers))


def _as_numbers(cells: Any) -> NDArray[Any]:
    """Equal cells give equal numbers, whichever batch they are in."""
    values: NDArray[Any] = cells.to_numpy()
    if pa.types.is_string(cells.type) or pa.types.is_time(cells.type):
        return np.asarray(pd.util.hash_array(values))
    if pa.types.is_temporal(cells.type):
        return values.view(np.int64)
    return np.asarray(cells.cast(pa.float64(), safe=False))
