"""Which type of feature each column is, and how its cells are spelled. Every cell has a say."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.files import Batch, TableFile
from gpuboost.cli.totals import Totals
from gpuboost.cli.years import first_year_among, start_with_years
from gpuboost.data.input.spelled import kind_suggested, merged_codes
from gpuboost.data.text.categories import KnownCategories
from gpuboost.data.text.spellings import FIRST_YEAR, SPELLINGS, Cells, UnreadableError, read_spelled
from gpuboost.data.text.texts import MISSING_NUMBERS, MISSING_TEXTS, present, seems_measured
from gpuboost.model.file_notes import numbers_among
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER

SAMPLED_CELLS = 500
THREADED_ROWS = 1000

# The option that chooses between two spellings of which a file uses one.
_RIVALS = {"decimal": ("point", "comma"), "date_order": ("dmy", "mdy")}
_WANTED = {
    NUMBER: "a number",
    DATE: "a date",
    DURATION: "a time such as 13:05",
}
_ARROW_KINDS = [
    (kind, getattr(pa.types, f"is_{name}"))
    for kind, names in {
        CATEGORY: ("string", "large_string", "string_view", "dictionary"),
        NUMBER: ("integer", "floating", "decimal", "boolean", "null"),
        DATE: ("date", "timestamp"),
        DURATION: ("duration", "time"),
    }.items()
    for name in names
]

_pool = ThreadPoolExecutor(pa.cpu_count())


@dataclass(frozen=True)
class Column:
    """How to turn one column of a file into a feature."""

    kind: str  # a feature type of the schema
    spelling: str | None = None  # None for a category, and for a column that the file has typed
    missing: tuple[str, ...] = ()
    first_year: int = FIRST_YEAR  # of the hundred that two digits stand for
    missing_numbers: tuple[float, ...] = ()
    is_dotted: bool = False  # its 1.234 means 1234, and no cell has a comma
    order: tuple[str, ...] = ()  # the categories of a category that the file calls ordered

    def read(self, cells: Cells) -> Cells:
        if self.spelling is not None:
            cells = read_spelled(present(cells, self.missing), self.spelling, self.first_year)
        if self.kind == NUMBER and self.missing_numbers:
            numbers = cells.cast(pa.float64(), safe=False)
            for marker in self.missing_numbers:
                cells = pc.if_else(pc.equal(numbers, marker), None, cells)
        return present(cells, self.missing) if self.kind == CATEGORY else cells

    def marked(self, values: Cells) -> Cells:
        """What `read` gave, in a type that the library takes for this kind."""
        if self.order:
            categories = pa.array(self.order)
            return pa.DictionaryArray.from_arrays(
                pc.index_in(values, categories), categories, ordered=True
            )
        return values.dictionary_encode() if self.kind == CATEGORY else values


Reader: TypeAlias = Column | KnownCategories


class _Survey:
    """The spellings that can read all of one column so far. With none left, it is a category."""

    def __init__(self, name: str, kind: str | None, file: TableFile) -> None:
        self.name, self.file = name, file
        self.is_free = kind is None  # its cells decide its kind
        self.is_typed = False  # Parquet holds its values, and not their text
        self.missing = MISSING_NUMBERS + file.options.missing
        self.fitting = list(SPELLINGS)
        self._settle(kind)
        for option, rivals in _RIVALS.items():
            if chosen := getattr(file.options, option):
                self.fitting = [one for one in self.fitting if one == chosen or one not in rivals]
        self.disputed: dict[str, str] = {}  # by option: a cell that its rivals read differently
        self.obstacle = (-1, "")  # the row and the cell that ended the most lasting spelling
        self.samples: list[Cells] = []
        self.years: set[int] = set()
        self.order: dict[str, None] = {}
        self.has_empty_cells = False

    def add(self, cells: Cells, first_row: int) -> Cells | None:
        """Returns the cells' values, if they are numbers."""
        if not self.file.is_text:
            self._take_type(cells)
        kind, values = (self.kind, cells) if self.is_typed else self._read(cells, first_row)
        if kind == DATE:
            self.years.update(pc.year(values.drop_null()).unique().to_pylist())
        numbers = values.cast(pa.float64(), safe=False) if kind == NUMBER else None
        if self.is_free and numbers is not None and _merges_ids(cells, numbers):
            self._settle(CATEGORY)
            self.is_typed, self.obstacle = False, (-1, "")
        return numbers

    def conclude(self, choices: Mapping[str, str]) -> Column:
        if not (self.is_typed or self.fitting) or not (self.kind or self.file.is_text):
            return self._category()
        numbers = numbers_among(self.file.options.missing)
        are_short = bool(self.years) and self.shows(r"^(?!.*\d{4})")
        first_year = first_year_among(self.years, are_short)
        if self.kind and self.is_typed:
            return Column(self.kind, first_year=first_year, missing_numbers=numbers)
        spelling = self.fitting[0]
        for option, (first, second) in _RIVALS.items():
            if self.is_torn(option) and not (spelling := choices[option]):
                flag = "--" + option.replace("_", "-")
                raise ValueError(
                    f"Column {self.name!r} of {self.file.path} has {self.disputed[option]!r}, "
                    f"which can be read in two ways. Pass {flag} {first} or {flag} {second}."
                )
        if are_short and not self.file.options.date_order and start_with_years(self.sample):
            raise ValueError(
                f"The dates of column {self.name!r} seem to start with a year of two digits. Write "
                "it with four, or pass --date-order if it comes last."
            )
        is_dotted = spelling == "comma" and self.shows(r"\.") and not self.shows(",")
        kind = SPELLINGS[spelling][0]
        return Column(kind, spelling, self.missing, first_year, numbers, is_dotted)

    @cached_property
    def sample(self) -> list[str]:
        texts = [text for part in self.samples for text in part.drop_null().to_pylist()]
        return [*texts, *self.disputed.values()]

    def shows(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, self.sample))

    def is_torn(self, option: str) -> bool:
        """Whether both of an option's spellings read the column, and differently."""
        return option in self.disputed and set(_RIVALS[option]) <= set(self.fitting)

    def _settle(self, kind: str | None) -> None:
        self.kind = kind
        self.fitting = [one for one in self.fitting if kind in (None, SPELLINGS[one][0])]

    def _read(self, cells: Cells, first_row: int) -> tuple[str, Cells]:
        """Try each spelling that still fits, and return the likeliest one's kind and values."""
        texts = present(cells, self.missing)
        step = (first_row + len(texts)) // SAMPLED_CELLS + 1
        self.samples.append(texts.take(np.arange(0, len(texts), step)))
        if texts.null_count and self.file.is_text:
            self.has_empty_cells |= pc.equal(cells, "").true_count > 0
        if texts.null_count == len(texts):
            return NUMBER, pa.nulls(len(texts))
        read: dict[str, Cells] = {}
        for spelling in self.fitting:
            if read and {spelling, *read} not in map(set, _RIVALS.values()):
                break  # only rivals read the same cells
            try:
                read[spelling] = read_spelled(texts, spelling)
            except UnreadableError as error:
                if not read:
                    row = first_row + pc.index(texts, error.args[0]).as_py()
                    self.obstacle = max(self.obstacle, (row, error.args[0]))
        self.fitting = list(read)
        for option, (first, second) in _RIVALS.items():
            if {first, second} <= read.keys() and not read[first].equals(read[second]):
                differing = texts.filter(pc.not_equal(read[first], read[second]))
                self.disputed.setdefault(option, differing[0].as_py())
        if not read:
            return CATEGORY, texts
        likely = "comma" if "comma" in read and self.file.separator == ";" else self.fitting[0]
        return SPELLINGS[likely][0], read[likely]

    def _take_type(self, cells: Cells) -> None:
        """Parquet's text has the kind that the library would give it, or that a model needs."""
        kind = next((kind for kind, test in _ARROW_KINDS if test(cells.type)), None)
        has_values = cells.null_count < len(cells)
        if getattr(cells.type, "ordered", False):
            self.order |= dict.fromkeys(present(cells.dictionary, ("",)).drop_null().to_pylist())
        if self.kind is None and (kind != CATEGORY or pa.types.is_dictionary(cells.type)):
            self._settle(kind)
        elif self.kind is None and has_values:
            texts = cells.unique().to_pylist()
            suggested = kind_suggested(texts)
            self._settle(suggested if suggested and not merged_codes(texts, suggested) else kind)
        self.is_typed = kind == self.kind != CATEGORY
        is_castable = self.is_typed or CATEGORY in (kind, self.kind) or (kind and not has_values)
        if not is_castable:
            needs = _WANTED.get(self.kind or "")
            cure = f"the model needs {needs}" if needs else "leave it out with --drop"
            raise ValueError(f"Column {self.name!r} holds {cells.type}; {cure}.")

    def _category(self) -> Column:
        sample, (row, cell) = self.sample, self.obstacle
        place = f"Column {self.name!r} has {cell[:60]!r} in {self.file.place(row)}"
        if self.kind in _WANTED:
            raise ValueError(
                f"{place}, where {_WANTED[self.kind]} is needed. "
                "Correct it, or pass --missing with that text."
            )
        if row >= 0 and seems_measured([*sample, cell] if cell not in sample else sample):
            raise ValueError(
                f"{place}, which cannot be read, though the column seems to hold numbers or dates. "
                "Correct it, or pass --missing with that text, or --categorical or --drop with the "
                "column."
            )
        missing: tuple[str, ...] = MISSING_TEXTS if self.file.is_text else ("",)
        if self.has_empty_cells and all(re.fullmatch("[A-Z]{2}", text) for text in sample):
            missing = tuple(text for text in missing if text != "na")  # such as Namibia
        return Column(CATEGORY, None, missing + self.file.options.missing, order=tuple(self.order))


@dataclass(frozen=True)
class Layout:
    columns: dict[str, Column]
    row_count: int
    choices: dict[str, str]  # the separator, and the decimal mark and date order where known


def survey(
    file: TableFile,
    batches: Iterable[Batch],
    kinds: Mapping[str, str | None],
    trained: Mapping[str, str] | None = None,
    known: Mapping[str, Sequence[str]] | None = None,
) -> Layout:
    """Decide how to read the columns in `kinds`; one whose kind is None gets the kind it shows.

    `trained` holds the choices that were made for the training file, and `known` its categories.
    """
    surveys = [_Survey(name, kind, file) for name, kind in kinds.items()]
    totals = Totals(file, known)
    for batch in batches:
        cells = [batch[name] for name in kinds]
        numbers = _mapper(cells)(_Survey.add, surveys, cells, itertools.repeat(totals.row_count))
        totals.add(batch, dict(zip(kinds, numbers, strict=True)))
    totals.check()
    choices = {option: _choose(option, surveys, file, trained or {}) for option in _RIVALS}
    columns = {column.name: column.conclude(choices) for column in surveys}
    shown = {option: choice for option, choice in choices.items() if choice}
    return Layout(columns, totals.row_count, {**shown, "separator": file.separator})


def _choose(
    option: str, surveys: list[_Survey], file: TableFile, trained: Mapping[str, str]
) -> str:
    """The spelling for columns that fit both rivals, or "" if nothing shows it.

    The file's other columns come first. Training counts only if its file was of the same sort:
    semicolons stand between cells where commas stand before decimals.
    """
    rivals = set(_RIVALS[option])
    fitting = [rivals.intersection(column.fitting) for column in surveys if not column.is_typed]
    shown = {min(spellings) for spellings in fitting if len(spellings) == 1}
    if len(shown) == 1:
        return shown.pop()
    earlier = trained[option] if not shown and trained.get(option) in rivals else ""
    separator, earlier_separator = file.separator, trained.get("separator")
    if earlier and separator == earlier_separator:
        return earlier
    if option == "date_order":
        is_foreign = separator and earlier_separator and ";" in (separator, earlier_separator)
        return "" if is_foreign else earlier
    torn = [column for column in surveys if column.is_torn(option)]
    marks = {"comma" if column.shows(",") else "point" for column in torn}
    usual = {";": "comma", ",": "point"}.get(separator, earlier or "point")
    # Whatever pads decimals, as in 12.500, would not write 987 without any.
    are_thousands = any(c.shows(r"[.,]\d\d0$") and c.shows(r"^-?[1-9]\d*$") for c in torn)
    if marks == {usual} and not are_thousands:
        return usual
    return earlier if earlier_separator is None else ""


def _merges_ids(cells: Cells, numbers: Cells) -> bool:
    """Whether whole numbers are too long for floats to tell apart."""
    if not (abs(numbers.to_numpy(zero_copy_only=False)) >= 2**53).any():
        return False
    texts = present(cells, MISSING_NUMBERS)
    are_whole = not pc.ascii_is_decimal(pc.utf8_ltrim(texts, "-")).false_count
    return are_whole and len(texts.unique()) > len(numbers.unique())


def read_columns(readers: Mapping[str, Reader], batch: Batch) -> Batch:
    cells = [batch[name] for name in readers]
    read = _mapper(cells)(lambda reader, own: reader.read(own), readers.values(), cells)
    return dict(zip(readers, read, strict=True))


def _mapper(cells: list[Cells]) -> Callable[..., Iterable[Any]]:
    """Arrow's functions release the GIL, but short columns are not worth a thread."""
    return _pool.map if len(cells[0]) >= THREADED_ROWS else map
