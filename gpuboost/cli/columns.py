"""Which type of feature each column is, and how its cells are spelled. Every cell has a say."""

import itertools
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.files import Batch, TableFile
from gpuboost.cli.totals import Totals
from gpuboost.cli.years import first_year_among, start_with_years
from gpuboost.data.text.categories import KnownCategories
from gpuboost.data.text.spellings import FIRST_YEAR, SPELLINGS, Cells, UnreadableError, read_spelled
from gpuboost.data.text.texts import MISSING_NUMBERS, MISSING_TEXTS, present, seems_measured
from gpuboost.model.file_notes import numbers_among
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER

SAMPLED_CELLS = 500

# The option that chooses between two spellings of which a file uses one.
_RIVALS = {"decimal": ("point", "comma"), "date_order": ("dmy", "mdy")}
_WANTED = {
    NUMBER: "a number",
    DATE: "a date",
    DURATION: "a time such as 13:05",
}
_ISO_DAY = r"^\d{4}-\d\d-\d\d"
_SIGNS = {
    "empty": "^$",
    "dot": r"\.",
    "comma": ",",
    "whole": r"^-?[1-9]\d*$",
    "padded": r"[.,]\d\d0$",
    "short year": r"^(\d{0,3}\D)*\d{0,3}$",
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

_pool = ThreadPoolExecutor(pa.cpu_count())  # Arrow's functions release the GIL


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
        self.name, self.wanted, self.file = name, kind, file
        self.typed: str | None = None  # the kind, where the file gives it
        self.missing = MISSING_NUMBERS + file.options.missing
        self.fitting = [one for one in SPELLINGS if kind in (None, SPELLINGS[one][0])]
        for option, rivals in _RIVALS.items():
            if chosen := getattr(file.options, option):
                self.fitting = [one for one in self.fitting if one == chosen or one not in rivals]
        self.disputed: dict[str, str] = {}  # by option: a cell that its rivals read differently
        self.obstacle = (-1, "")  # the row and the cell that ended the most lasting spelling
        self.sample: list[Cells] = []
        self.signs: set[str] = set()  # those of _SIGNS that some cell shows
        self.years: set[int] = set()
        self.order: dict[str, None] = {}

    def add(self, cells: Cells, first_row: int) -> Cells | None:
        """Returns the cells' values, if they are numbers."""
        if not self.file.is_text:
            self._take_type(cells)
        if self.typed and self.typed != CATEGORY:
            return self._noted(self.typed, cells)
        texts = present(cells, self.missing)
        step = (first_row + len(texts)) // SAMPLED_CELLS + 1
        self.sample.append(texts.take(np.arange(0, len(texts), step)))
        if texts.null_count and self.file.is_text:
            self._look_for(cells, "empty")
        if self.typed and self.fitting and pc.match_substring_regex(texts, _ISO_DAY).false_count:
            self.fitting = []
        read = self._readings(texts, first_row)
        self.fitting = list(read)
        if "comma" in read:
            self._look_for(texts, "whole")
            if "point" not in read or not read["point"].equals(read["comma"]):
                self._look_for(texts, "dot", "comma", "padded")
        if read.keys() & _RIVALS["date_order"]:
            self._look_for(texts, "short year")
        for option, (first, second) in _RIVALS.items():
            if {first, second} <= read.keys() and not read[first].equals(read[second]):
                differing = texts.filter(pc.not_equal(read[first], read[second]))
                self.disputed.setdefault(option, differing[0].as_py())
        if not read:
            return None
        likely = "comma" if "comma" in read and self.file.separator == ";" else self.fitting[0]
        return self._noted(SPELLINGS[likely][0], read[likely])

    def conclude(self, choices: Mapping[str, str]) -> Column:
        first_year = first_year_among(self.years, "short year" in self.signs)
        numbers = numbers_among(self.file.options.missing)
        if self.typed and self.typed != CATEGORY:
            return Column(self.typed, first_year=first_year, missing_numbers=numbers)
        if not self.fitting or (self.typed and not self.years):
            return self._category()
        spelling = self.fitting[0]
        for option, (first, second) in _RIVALS.items():
            if self.is_torn(option) and not (spelling := choices[option]):
                flag = "--" + option.replace("_", "-")
                raise ValueError(
                    f"Column {self.name!r} of {self.file.path} has {self.disputed[option]!r}, "
                    f"which can be read in two ways. Pass {flag} {first} or {flag} {second}."
                )
        is_guessed = spelling == "dmy" and not self.file.options.date_order
        if is_guessed and "short year" in self.signs and start_with_years(self._sampled()):
            raise ValueError(
                f"The dates of column {self.name!r} seem to start with a year of two digits. Write "
                "it with four, or pass --date-order dmy if the day comes first."
            )
        is_dotted = spelling == "comma" and self.signs & {"dot", "comma"} == {"dot"}
        return Column(
            SPELLINGS[spelling][0], spelling, self.missing, first_year, numbers, is_dotted
        )

    def is_torn(self, option: str) -> bool:
        """Whether both of an option's spellings read the column, and differently."""
        return option in self.disputed and set(_RIVALS[option]) <= set(self.fitting)

    def _readings(self, texts: Cells, first_row: int) -> dict[str, Cells]:
        read: dict[str, Cells] = {}
        for spelling in self.fitting:
            kinds = {SPELLINGS[one][0] for one in (spelling, *read)}
            if len(kinds) > 1 and texts.null_count < len(texts):
                break  # no cell is of two kinds
            try:
                read[spelling] = read_spelled(texts, spelling)
            except UnreadableError as error:
                if not read:
                    row = first_row + pc.index(texts, error.args[0]).as_py()
                    self.obstacle = max(self.obstacle, (row, error.args[0]))
        if self.wanted is None and "point" in read and _merges_ids(texts, read["point"]):
            read, self.obstacle = {}, (-1, "")
        return read

    def _look_for(self, texts: Cells, *signs: str) -> None:
        for sign in set(signs) - self.signs:
            if pc.match_substring_regex(texts, _SIGNS[sign]).true_count:
                self.signs.add(sign)

    def _noted(self, kind: str, values: Cells) -> Cells | None:
        if kind == DATE:
            self.years.update(pc.year(values.drop_null()).unique().to_pylist())
        return values.cast(pa.float64(), safe=False) if kind == NUMBER else None

    def _take_type(self, cells: Cells) -> None:
        """Parquet's columns have types. Text is parsed only as ISO dates, or as a model needs."""
        kind = next((kind for kind, test in _ARROW_KINDS if test(cells.type)), None)
        if self.wanted is None and pa.types.is_integer(cells.type) and _merges_ids(cells, cells):
            self.wanted, self.typed, self.fitting = CATEGORY, None, []
        if getattr(cells.type, "ordered", False):
            self.order |= dict.fromkeys(present(cells.dictionary, ("",)).drop_null().to_pylist())
        if kind and self.wanted in (None, kind):
            self.typed = kind
            is_text = kind == CATEGORY and not pa.types.is_dictionary(cells.type)
            self.fitting = ["dmy"] if is_text and self.fitting else []
        elif CATEGORY not in (kind, self.wanted) and not (kind and cells.null_count == len(cells)):
            needs = _WANTED.get(self.wanted or "")
            cure = f"the model needs {needs}" if needs else "leave it out with --drop"
            raise ValueError(f"Column {self.name!r} holds {cells.type}; {cure}.")

    def _sampled(self) -> list[str]:
        return [text for part in self.sample for text in part.drop_null().to_pylist()]

    def _category(self) -> Column:
        sample = self._sampled()
        row, cell = self.obstacle
        place = f"Column {self.name!r} has {cell[:60]!r} in {self.file.place(row)}"
        if self.wanted in _WANTED:
            raise ValueError(
                f"{place}, where {_WANTED[self.wanted]} is needed. "
                "Correct it, or pass --missing with that text."
            )
        if row >= 0 and seems_measured([*sample, cell] if cell not in sample else sample):
            raise ValueError(
                f"{place}, which cannot be read, though the column seems to hold numbers or dates. "
                "Correct it, or pass --missing with that text, or --categorical or --drop with the "
                "column."
            )
        missing: tuple[str, ...] = MISSING_TEXTS if self.file.is_text else ("",)
        if "empty" in self.signs and all(re.fullmatch("[A-Z]{2}", text) for text in sample):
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
) -> Layout:
    """Decide how to read the columns in `kinds`; one whose kind is None gets the kind it shows.

    `trained` holds the choices that were made for the training file.
    """
    surveys = [_Survey(name, kind, file) for name, kind in kinds.items()]
    totals, row_count = Totals(), 0
    for batch in batches:
        cells = [batch[name] for name in kinds]
        numbers = _pool.map(_Survey.add, surveys, cells, itertools.repeat(row_count))
        totals.add(batch, dict(zip(kinds, numbers, strict=True)))
        row_count += len(cells[0])
    totals.check(file)
    choices = {option: _choose(option, surveys, file, trained or {}) for option in _RIVALS}
    columns = {column.name: column.conclude(choices) for column in surveys}
    known = {option: choice for option, choice in choices.items() if choice}
    return Layout(columns, row_count, {**known, "separator": file.separator})


def _choose(
    option: str, surveys: list[_Survey], file: TableFile, trained: Mapping[str, str]
) -> str:
    """The spelling for columns that fit both rivals, or "" if nothing shows it.

    The file's other columns come first. Training counts only if its file was of the same sort:
    semicolons stand between cells where commas stand before decimals.
    """
    rivals = set(_RIVALS[option])
    fitting = [rivals.intersection(column.fitting) for column in surveys if not column.typed]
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
    torn = [column.signs for column in surveys if column.is_torn(option)]
    usual = {";": "comma", ",": "point"}.get(separator, earlier or "point")
    marks = {"comma" if "comma" in signs else "point" for signs in torn}
    # Whatever pads decimals, as in 12.500, would not write 987 without any.
    if marks == {usual} and not any({"whole", "padded"} <= signs for signs in torn):
        return usual
    return earlier if earlier_separator is None else ""


def _merges_ids(cells: Cells, numbers: Cells) -> bool:
    """Whether whole numbers are too long for floats to tell apart."""
    numbers = numbers.cast(pa.float64(), safe=False)
    return bool(
        (pc.max(pc.abs(numbers)).as_py() or 0) >= 2**53
        and not pc.ascii_is_decimal(pc.utf8_ltrim(cells.cast(pa.string()), "-")).false_count
        and len(cells.unique()) > len(numbers.unique())
    )


def read_columns(readers: Mapping[str, Reader], batch: Batch) -> Batch:
    read = _pool.map(lambda name: readers[name].read(batch[name]), readers)
    return dict(zip(readers, read, strict=True))
