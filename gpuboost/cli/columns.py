"""Which type of feature each column is. Every cell has a say, and nothing is guessed."""

import itertools
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.files import Batch, TableFile
from gpuboost.cli.spellings import LOOKS_MEASURED, SPELLINGS, SPELLINGS_OF, Cells
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER

MISSING_TEXTS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
# Among texts these may be a level like any other.
MISSING_NUMBERS = (*MISSING_TEXTS, "none", "nat", "n.a.", "?", ".", "-", "--", "\u2013", "\u2014")
FIRST_TRY_CELLS = 16  # most spellings fail at once, and some are slow
SAMPLED_CELLS = 2000
FEWEST_IDENTIFIERS = 100  # fewer texts may all differ by chance

# The option that chooses between two spellings of which a file uses one.
_RIVALS = {"decimal": ("point", "comma"), "date_order": ("dmy", "mdy")}
_WANTED = {NUMBER: "a number", DATE: "a date", DURATION: "a time such as 13:05"}
_KIND_OF = {spelling: kind for kind, names in SPELLINGS_OF.items() for spelling in names}

_pool = ThreadPoolExecutor(pa.cpu_count())  # Arrow's functions release the GIL


@dataclass(frozen=True)
class Column:
    """How to turn one column of a file into a feature."""

    kind: str  # a feature type of the schema
    spelling: str | None  # None for a category, and for a column that the file has typed
    missing: tuple[str, ...]
    is_identifier: bool = False  # text that differs in every row

    def read(self, cells: Cells) -> Cells:
        if self.spelling is not None:
            return SPELLINGS[self.spelling](_present(cells, MISSING_NUMBERS + self.missing))
        if self.kind == CATEGORY:
            return _present(cells, MISSING_TEXTS + self.missing)
        return cells


class _Survey:
    """The spellings that can read all of one column so far."""

    def __init__(self, name: str, kind: str | None, file: TableFile) -> None:
        self.name = name
        self.kind = kind
        self.file = file
        self.is_typed = False
        self.fitting = [spelling for spelling in SPELLINGS if kind in (None, _KIND_OF[spelling])]
        for option, rivals in _RIVALS.items():
            if chosen := getattr(file.options, option):
                self.fitting = [one for one in self.fitting if one == chosen or one not in rivals]
        self.disputed: dict[str, str] = {}  # by option: a cell that its rivals read differently
        self.obstacle = (-1, "")  # the row and the cell that ended the most lasting spelling
        self.sample: list[str] = []  # of the batch that no spelling could read
        self.was_readable = False

    def add(self, cells: Cells, first_row: int) -> None:
        if not self.file.is_text and self.kind != CATEGORY:
            self._take_type(cells.type)
        if self.is_typed or not self.fitting:
            return
        cells = _present(cells, MISSING_NUMBERS + self.file.options.missing)
        values = cells.drop_null()
        if len(values) == 0:
            return
        read = {name: self._try(name, values, cells, first_row) for name in self.fitting}
        self.fitting = [name for name in self.fitting if read[name] is not None]
        for option, (first, second) in _RIVALS.items():
            if {first, second} <= set(self.fitting) and not read[first].equals(read[second]):
                differing = values.filter(pc.not_equal(read[first], read[second]))
                self.disputed.setdefault(option, differing[0].as_py())
        if self.fitting:
            self.was_readable = True
        else:
            self.sample = values[:SAMPLED_CELLS].to_pylist()

    def conclude(self, choices: Mapping[str, str]) -> Column:
        missing = self.file.options.missing
        if self.kind == CATEGORY or self.is_typed:
            return Column(self.kind or CATEGORY, None, missing)
        if not self.fitting:
            self._check_is_text()
            all_differ = len(set(self.sample)) == len(self.sample) >= FEWEST_IDENTIFIERS
            return Column(CATEGORY, None, missing, all_differ)
        spelling = self.fitting[0]
        for option, cell in self.disputed.items():
            if set(_RIVALS[option]) <= set(self.fitting):
                spelling = choices.get(option) or self._settle(option, cell)
        return Column(_KIND_OF[spelling], spelling, missing)

    def _try(self, spelling: str, values: Cells, cells: Cells, first_row: int) -> Cells:
        """The values in this spelling, or None if one is not."""
        for part in (values[:FIRST_TRY_CELLS], values):
            read = SPELLINGS[spelling](part)
            if read.null_count:
                unread = part.filter(read.is_null())[0]
                row = first_row + pc.index(cells, unread).as_py() + 1
                self.obstacle = max(self.obstacle, (row, unread.as_py()))
                return None
        return read

    def _take_type(self, arrow_type: pa.DataType) -> None:
        """Parquet's columns have types. Its text is parsed only if a model needs numbers there."""
        kind = _kind_of_type(arrow_type)
        if kind == CATEGORY and self.kind is not None:
            return
        if kind is None or self.kind not in (None, kind):
            cure = (
                f"the model needs {_WANTED[self.kind]}" if self.kind else "leave it out with --drop"
            )
            raise ValueError(f"Column {self.name!r} holds {arrow_type}; {cure}.")
        self.kind, self.is_typed = kind, True

    def _check_is_text(self) -> None:
        row, cell = self.obstacle
        place = f"Column {self.name!r} has {cell[:60]!r} in row {row:,} below the header"
        if self.kind is not None:
            raise ValueError(
                f"{place}, where {_WANTED[self.kind]} is needed. "
                "Correct it, or pass --missing with that text."
            )
        distinct = set(self.sample)
        measured = sum(bool(LOOKS_MEASURED.fullmatch(text[:60])) for text in distinct)
        if self.was_readable or 2 * measured > len(distinct):
            raise ValueError(
                f"{place}, which cannot be read, though the column seems to hold numbers or dates. "
                "Correct it, or pass --missing with that text, or --categorical or --drop with the "
                "column."
            )

    def _settle(self, option: str, cell: str) -> str:
        if option == "decimal" and "," not in cell and self.file.separator != ";":
            return "point"  # only a file with semicolons suggests that 1.234 is a thousand
        flag = "--" + option.replace("_", "-")
        raise ValueError(
            f"Column {self.name!r} has {cell!r}, which can be read in two ways. "
            f"Pass {flag} {_RIVALS[option][0]} or {flag} {_RIVALS[option][1]}."
        )


@dataclass(frozen=True)
class Layout:
    columns: dict[str, Column]
    row_count: int
    choices: dict[str, str]  # by option: the decimal mark and the date order, where they showed


def survey(
    file: TableFile,
    batches: Iterable[Batch],
    kinds: Mapping[str, str | None],
    earlier_choices: Mapping[str, str] | None = None,
) -> Layout:
    """Decide how to read the columns in `kinds`; one whose kind is None gets the kind it shows.

    A column that can be read in two ways follows the file's other columns, else `earlier_choices`.
    """
    surveys = [_Survey(name, kind, file) for name, kind in kinds.items()]
    row_count = 0
    for batch in batches:
        cells = [batch[name] for name in kinds]
        list(_pool.map(_Survey.add, surveys, cells, itertools.repeat(row_count)))
        row_count += len(next(iter(batch.values())))
    choices = {}
    for option, rivals in _RIVALS.items():
        fitting = (set(rivals) & set(column.fitting) for column in surveys if not column.is_typed)
        shown = {spellings.pop() for spellings in fitting if len(spellings) == 1}
        if len(shown) == 1:
            choices[option] = shown.pop()
        elif not shown and earlier_choices and earlier_choices.get(option) in rivals:
            choices[option] = earlier_choices[option]
    return Layout({column.name: column.conclude(choices) for column in surveys}, row_count, choices)


def read_columns(columns: Mapping[str, Column], batch: Batch) -> Batch:
    read = _pool.map(Column.read, columns.values(), [batch[name] for name in columns])
    return dict(zip(columns, read, strict=True))


def _present(cells: Cells, missing: tuple[str, ...]) -> Cells:
    """Trimmed text, with null for the texts that mean a missing value."""
    text = pc.utf8_trim_whitespace(pc.cast(cells, pa.string()))
    markers = pc.ascii_lower(pa.array(missing))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), markers), None, text)


def _kind_of_type(arrow_type: pa.DataType) -> str | None:
    types = pa.types
    tests = {
        CATEGORY: (
            types.is_string,
            types.is_large_string,
            types.is_string_view,
            types.is_dictionary,
        ),
        NUMBER: (
            types.is_integer,
            types.is_floating,
            types.is_decimal,
            types.is_boolean,
            types.is_null,
        ),
        DATE: (types.is_date, types.is_timestamp),
        DURATION: (types.is_duration, types.is_time),
    }
    return next((kind for kind in tests if any(test(arrow_type) for test in tests[kind])), None)
