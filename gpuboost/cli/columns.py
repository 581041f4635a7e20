"""Which type of feature each column is, and how its cells are spelled. Every cell has a say."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.files import Batch, TableFile
from gpuboost.cli.totals import Tally, check_no_totals
from gpuboost.cli.years import first_year_among
from gpuboost.data.text.categories import KnownCategories
from gpuboost.data.text.spellings import FIRST_YEAR, SPELLINGS, Cells, UnreadableError, read_spelled
from gpuboost.data.text.texts import MISSING_NUMBERS, MISSING_TEXTS, present, seems_measured
from gpuboost.model.file_notes import numbers_among
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER

SAMPLED_CELLS = 500
FEWEST_IDENTIFIERS = 100  # fewer texts may all differ by chance

# The option that chooses between two spellings of which a file uses one.
_RIVALS = {"decimal": ("point", "comma"), "date_order": ("dmy", "mdy")}
_WANTED = {NUMBER: "a number", DATE: "a date", DURATION: "a time such as 13:05"}
_ISO_DAY = r"^\d{4}-\d\d-\d\d"
_ARROW_KINDS = {
    CATEGORY: ("string", "large_string", "string_view", "dictionary"),
    NUMBER: ("integer", "floating", "decimal", "boolean", "null"),
    DATE: ("date", "timestamp"),
    DURATION: ("duration", "time"),
}

_pool = ThreadPoolExecutor(pa.cpu_count())  # Arrow's functions release the GIL


@dataclass(frozen=True)
class Column:
    """How to turn one column of a file into a feature."""

    kind: str  # a feature type of the schema
    spelling: str | None = None  # None for a category, and for a column that the file has typed
    missing: tuple[str, ...] = ()
    first_year: int = FIRST_YEAR  # of the hundred that two digits stand for
    is_identifier: bool = False  # text that differs in every row
    order: tuple[str, ...] = ()  # the categories of a category that the file calls ordered
    is_dotted: bool = False  # its 1.234 means 1234, and no cell has a comma
    missing_numbers: tuple[float, ...] = ()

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
    """The spellings that can read all of one column so far."""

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
        self.samples: list[Cells] = []  # of the first batch, and of the one with the obstacle
        self.hashes: list[Any] | None = [] if kind is None else None  # while all texts differ
        self.tallies: dict[str, Tally] = defaultdict(Tally)  # by spelling
        self.order: dict[str, None] = {}
        self.marks: set[str] = set()  # dots and commas, in cells that may have decimal commas
        self.years: set[int] = set()
        self.has_short_years = self.has_empty_cells = False

    def add(self, cells: Cells, first_row: int) -> None:
        if self.wanted is None and pa.types.is_integer(cells.type) and _merges_ids(cells, cells):
            self.wanted, self.typed, self.fitting = CATEGORY, None, []
        if not self.file.is_text and self.wanted != CATEGORY:
            self._take_type(cells.type)
        if self.typed in (NUMBER, DATE, DURATION):
            self._note_values("", self.typed, cells)
            return
        texts = present(cells, self.missing)
        if getattr(cells.type, "ordered", False):
            self.order |= dict.fromkeys(present(cells.dictionary, ("",)).drop_null().to_pylist())
        if (
            self.typed
            and not pc.all(pc.match_substring_regex(texts, _ISO_DAY), min_count=0).as_py()
        ):
            self.fitting = []
        was_fitting = bool(self.fitting)
        if was_fitting:
            self._try_spellings(texts, first_row)
        if first_row == 0 or (was_fitting and not self.fitting):
            self.samples.append(texts[:: len(texts) // SAMPLED_CELLS + 1])
        if self.fitting:
            self.hashes = None
        else:
            self._note_texts(cells, texts)

    def conclude(self, choices: Mapping[str, str]) -> Column:
        first_year = first_year_among(self.years, self.has_short_years)
        numbers = numbers_among(self.file.options.missing)
        if self.typed in (NUMBER, DATE, DURATION):
            return Column(self.typed, first_year=first_year, missing_numbers=numbers)
        if not self.fitting or (self.typed and not self.years):
            return self._category()
        spelling = self.fitting[0]
        for option, cell in self.disputed.items():
            if set(_RIVALS[option]) <= set(self.fitting):
                spelling = choices.get(option) or self._ask(option, cell)
        is_dotted = spelling == "comma" and self.marks == {"."}
        kind = SPELLINGS[spelling][0]
        return Column(
            kind, spelling, self.missing, first_year, is_dotted=is_dotted, missing_numbers=numbers
        )

    def tally(self, decimal: str) -> Tally | None:
        """None unless the column holds numbers."""
        return self.tallies.get(
            decimal if decimal in self.fitting else next(iter(self.fitting), "")
        )

    def _try_spellings(self, texts: Cells, first_row: int) -> None:
        read = {}
        for spelling in self.fitting:
            try:
                read[spelling] = read_spelled(texts, spelling)
            except UnreadableError as error:
                if not read:
                    row = first_row + pc.index(texts, error.args[0]).as_py() + 1
                    self.obstacle = max(self.obstacle, (row, error.args[0]))
            else:
                self._note_values(spelling, SPELLINGS[spelling][0], read[spelling])
        if self.wanted is None and "point" in read and _merges_ids(texts, read["point"]):
            read, self.obstacle = {}, (-1, "")
        self.fitting = list(read)
        if "comma" in read and "," not in self.marks:
            self.marks |= {mark for mark in ".," if pc.match_substring(texts, mark).true_count}
        if read.keys() & _RIVALS["date_order"]:
            self.has_short_years |= pc.match_substring_regex(texts, r"\d{4}").false_count > 0
        for option, (first, second) in _RIVALS.items():
            if {first, second} <= read.keys() and not read[first].equals(read[second]):
                differing = texts.filter(pc.not_equal(read[first], read[second]))
                self.disputed.setdefault(option, differing[0].as_py())

    def _note_values(self, spelling: str, kind: str, values: Cells) -> None:
        if kind == NUMBER:
            numbers = values.cast(pa.float64(), safe=False)
            self.tallies[spelling].add(numbers.to_numpy(zero_copy_only=False), self.file.total_rows)
        elif kind == DATE:
            self.years.update(pc.year(values.drop_null()).unique().to_pylist())

    def _note_texts(self, cells: Cells, texts: Cells) -> None:
        if texts.null_count and self.file.is_text:
            self.has_empty_cells |= pc.equal(cells, "").true_count > 0
        if self.hashes is not None and pc.count_distinct(texts).as_py() == len(texts):
            self.hashes.append(np.fromiter(map(hash, texts.to_pylist()), np.int64))
        else:
            self.hashes = None

    def _take_type(self, arrow_type: pa.DataType) -> None:
        """Parquet's columns have types. Text is parsed only as ISO dates, or as a model needs."""
        for kind, tests in _ARROW_KINDS.items():
            if any(getattr(pa.types, f"is_{test}")(arrow_type) for test in tests):
                if self.wanted in (None, kind):
                    self.typed = kind
                    is_text = kind == CATEGORY and not pa.types.is_dictionary(arrow_type)
                    self.fitting = [one for one in self.fitting if is_text and one == "dmy"]
                if self.typed or kind == CATEGORY:
                    return
        cure = (
            f"the model needs {_WANTED[self.wanted]}" if self.wanted else "leave it out with --drop"
        )
        raise ValueError(f"Column {self.name!r} holds {arrow_type}; {cure}.")

    def _category(self) -> Column:
        sample = pa.concat_arrays(self.samples).drop_null().to_pylist() if self.samples else []
        row, cell = self.obstacle
        place = f"Column {self.name!r} has {cell[:60]!r} in {self.file.place(row - 1)}"
        if self.wanted in _WANTED:
            raise ValueError(
                f"{place}, where {_WANTED[self.wanted]} is needed. "
                "Correct it, or pass --missing with that text."
            )
        if row > 0 and seems_measured([*sample, cell] if cell not in sample else sample):
            raise ValueError(
                f"{place}, which cannot be read, though the column seems to hold numbers or dates. "
                "Correct it, or pass --missing with that text, or --categorical or --drop with the "
                "column."
            )
        missing: tuple[str, ...] = MISSING_TEXTS if self.file.is_text else ("",)
        if self.has_empty_cells and all(re.fullmatch("[A-Z]{2}", text) for text in sample):
            missing = tuple(text for text in missing if text != "na")  # such as Namibia
        hashes = np.concatenate(self.hashes) if self.hashes else np.empty(0)
        all_differ = len(np.unique(hashes)) == len(hashes) >= FEWEST_IDENTIFIERS
        missing += self.file.options.missing
        return Column(CATEGORY, None, missing, FIRST_YEAR, all_differ, tuple(self.order))

    def _ask(self, option: str, cell: str) -> str:
        flag = "--" + option.replace("_", "-")
        raise ValueError(
            f"Column {self.name!r} of {self.file.path} has {cell!r}, which can be read in two "
            f"ways. Pass {flag} {_RIVALS[option][0]} or {flag} {_RIVALS[option][1]}."
        )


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
    row_count = 0
    for batch in batches:
        cells = [batch[name] for name in kinds]
        list(_pool.map(_Survey.add, surveys, cells, itertools.repeat(row_count)))
        row_count += len(cells[0])
    choices = {option: _choose(option, surveys, file, trained or {}) for option in _RIVALS}
    tallies = [column.tally(choices["decimal"]) for column in surveys]
    check_no_totals(file, [tally for tally in tallies if tally], row_count)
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
    fitting = [
        (rivals.intersection(column.fitting), column) for column in surveys if not column.typed
    ]
    shown = {min(spellings) for spellings, _ in fitting if len(spellings) == 1}
    if len(shown) == 1:
        return shown.pop()
    earlier = trained[option] if not shown and trained.get(option) in rivals else ""
    separator, earlier_separator = file.separator, trained.get("separator")
    if earlier and separator == earlier_separator:
        return earlier
    if option == "date_order":
        is_foreign = separator and earlier_separator and ";" in (separator, earlier_separator)
        return "" if is_foreign else earlier
    cells = [c.disputed[option] for fits, c in fitting if fits == rivals and option in c.disputed]
    marks = {"comma" if "," in cell else "point" for cell in cells}
    usual = {";": "comma", ",": "point"}.get(separator, earlier or "point")
    if marks == {usual}:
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
