"""Reading a later file as a model's training file was read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from gpuboost.booster import Booster
from gpuboost.cli.columns import Layout, Reader, survey
from gpuboost.cli.files import Batch, TableFile, is_named
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.terminal import note
from gpuboost.cli.years import first_year_of
from gpuboost.data.text.categories import KnownCategories, are_matched_as_text
from gpuboost.model.file_notes import FileNotes
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, DATE, NUMBER, Schema


def open_model(path: Path, device: str) -> Model:
    model = Booster({"device": device}, model_file=path).model
    if model.needs_base_margin:
        raise ValueError("This model needs a base_margin, which only the Python interface takes.")
    return replace(model, missing=model.estimator_missing)


@dataclass(frozen=True)
class Trained:
    """What training knew of its file. A validation file is read before there is a model."""

    schema: Schema
    attributes: Mapping[str, str]
    forest: Forest

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.schema.as_given, model.attributes, model.forest)

    def open(self, path: Path, others: Sequence[str], options: ReadOptions) -> "KnownFeatures":
        """`others` names the columns that are wanted beside the features."""
        notes = FileNotes.of(self.attributes)
        missing, keep_totals = (
            options.missing + notes.missing,
            options.keep_totals or notes.keep_totals,
        )
        options = replace(options, missing=missing, keep_totals=keep_totals)
        file = TableFile(path, [*self.schema.display_names, *others], options)
        return KnownFeatures(self, file, [file.column(name) for name in others])


class KnownFeatures:
    """A file's column for each of a model's features."""

    def __init__(self, trained: Trained, file: TableFile, others: list[str]) -> None:
        self.file, self.others, self._trained = file, others, trained
        schema = trained.schema
        self.sources = _source_columns(schema, file, others)
        self._categories = {
            self.sources[feature]: KnownCategories(known, file.options.missing)
            for feature, known in enumerate(schema.categories)
            if known is not None and are_matched_as_text(known)
        }
        self.kinds = {  # categories that are numbers are read as numbers
            name: NUMBER if kind == CATEGORY and name not in self._categories else kind
            for name, kind in zip(self.sources, schema.feature_types, strict=True)
        }

    def survey(self, batches: Iterable[Batch], kinds: Mapping[str, str | None]) -> Layout:
        texts = {name: known.texts for name, known in self._categories.items()}
        return survey(self.file, batches, kinds, self._trained.attributes, texts)

    def readers(self, layout: Layout) -> dict[str, Reader]:
        """By the file's name for each feature, in the model's order."""
        trained, readers = self._trained, dict[str, Reader]()
        for feature, name in enumerate(self.sources):
            column = layout.columns[name]
            if column.kind == DATE:
                noted = trained.schema.display_names[feature]
                year = first_year_of(noted, feature, trained.attributes, trained.forest)
                column = replace(column, first_year=year)
            readers[name] = self._categories.get(name, column)
        return readers

    def warn_of_unseen(self, row_count: int) -> None:
        for name, known in self._categories.items():
            if known.unseen:
                note(
                    "warning",
                    f"{known.unseen.total():,} of the {row_count:,} rows have a category of "
                    f"{name!r} that training never saw, such as {next(iter(known.unseen))!r}.",
                )


def feature_table(readers: Mapping[str, Reader], values: Batch, names: Sequence[str]) -> Any:
    """What the readers gave, as a table for the library under the model's `names`."""
    return pa.table([one.marked(values[name]) for name, one in readers.items()], names=list(names))


def _source_columns(schema: Schema, file: TableFile, others: list[str]) -> list[str]:
    """By name, or by position if the model has no names."""
    if schema.feature_names is not None or all(map(file.has, schema.display_names)):
        return [file.column(name) for name in schema.display_names]
    names = [file.column(name) for name in filter(is_named, file.names) if name not in others]
    if len(names) != schema.feature_count:
        raise ValueError(
            f"The model has {schema.feature_count} features without names, and {file.path} has "
            f"{len(names)} columns for them. Remove the others, or name them with predict's --id."
        )
    if any(name.lstrip("-").replace(".", "", 1).isdigit() for name in names) and names != [
        str(place) for place in range(len(names))
    ]:
        raise ValueError(f"The first row of {file.path} holds numbers; add a header above it.")
    return names
