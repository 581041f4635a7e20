"""`gpuboost predict`: a row of predictions for each row of a file, in order."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.booster import Booster
from gpuboost.cli.columns import read_columns, survey
from gpuboost.cli.files import TableFile, is_named
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.output import new_file, write_tables
from gpuboost.cli.terminal import note
from gpuboost.cli.texts import MISSING_TEXTS, folded, mapped, tidied
from gpuboost.cli.years import first_year_of
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, DATE, NUMBER, Categories, Category
from gpuboost.predict.predictor import Predictor
from gpuboost.training import classes as class_labels


def predict_file(
    model_path: Path,
    data: Path,
    output: Path | None,
    ids: Sequence[str],
    options: ReadOptions,
    device: str,
) -> None:
    model = Booster({"device": device}, model_file=model_path).model
    model = replace(model, missing=model.estimator_missing)
    if model.needs_base_margin:
        raise ValueError("This model needs a base_margin, which only the Python interface takes.")
    with nullcontext() if output is None else new_file(output, [model_path, data]) as scratch:
        file = TableFile(data, [*model.schema.display_names, *ids], options)
        write_tables(_predictions(model, file, [file.column(name) for name in ids]), scratch)


def _predictions(model: Model, file: TableFile, ids: list[str]) -> Iterator[pa.Table]:
    """The survey reads the whole file first, so a bad cell stops us before anything is written."""
    schema = model.schema
    sources = _source_columns(model, file, ids)
    categories = {
        sources[feature]: _Categories(known, file.options.missing)
        for feature, known in enumerate(schema.categories)
        if known is not None and _are_matched_as_text(known)
    }
    kinds = {  # categories that are numbers are read as numbers
        name: NUMBER if kind == CATEGORY and name not in categories else kind
        for name, kind in zip(sources, schema.feature_types, strict=True)
    }
    layout = survey(file, file.batches(sources, keep_empty_rows=True), kinds, model.attributes)
    columns = {name: layout.columns[name] for name in sources if name not in categories}
    for feature, name in enumerate(sources):
        if kinds[name] == DATE:
            columns[name] = replace(columns[name], first_year=first_year_of(model, feature))
    if layout.row_count == 0:
        nothing = pa.array([], pa.string())
        yield _output(dict.fromkeys(ids, nothing), _predicted(model, None))
    empty_rows = 0
    for batch in file.batches(list(dict.fromkeys([*sources, *ids])), keep_empty_rows=True):
        features = read_columns(columns, batch)
        features |= {name: known.respelled(batch[name]) for name, known in categories.items()}
        table = pa.table([features[name] for name in sources], names=list(schema.display_names))
        empty_rows += reduce(pc.and_, map(pc.is_null, features.values())).true_count
        yield _output({name: batch[name] for name in ids}, _predicted(model, table))
    for name, known in categories.items():
        if known.unseen:
            note(
                "warning",
                f"{known.unseen.total():,} of the {layout.row_count:,} rows have a category of "
                f"{name!r} that training never saw, such as {next(iter(known.unseen))!r}.",
            )
    if empty_rows:
        note("warning", f"{empty_rows:,} of the predicted rows have no value for any feature.")


def _source_columns(model: Model, file: TableFile, ids: list[str]) -> list[str]:
    """The file's column for each feature: by name, or by position if the model has no names."""
    schema = model.schema
    if schema.feature_names is not None or all(map(file.has, schema.display_names)):
        return [file.column(name) for name in schema.display_names]
    names = [file.column(name) for name in filter(is_named, file.names) if name not in ids]
    if len(names) != schema.feature_count:
        raise ValueError(
            f"The model has {schema.feature_count} features without names, and {file.path} has "
            f"{len(names)} columns. Name the others with --id."
        )
    if any(name.lstrip("-").replace(".", "", 1).isdigit() for name in names) and names != [
        str(place) for place in range(len(names))
    ]:
        raise ValueError(f"The first row of {file.path} holds numbers; add a header above it.")
    return names


def _are_matched_as_text(categories: Categories) -> bool:
    """Texts, and ids too long for floats."""
    return all(isinstance(category, str) for category in categories) or (
        all(isinstance(category, int) for category in categories)
        and max(abs(int(category)) for category in categories) >= 2**53
    )


class _Categories:
    """A model's categories for one column, which a file may spell in another case or form."""

    def __init__(self, categories: Categories, missing: tuple[str, ...]) -> None:
        self._missing = {text.lower() for text in missing}
        self._known = {str(category): category for category in categories}
        self._are_texts = all(isinstance(category, str) for category in categories)
        self._type = pa.string()
        if not self._are_texts:
            self._type = pa.uint64() if max(map(int, categories)) >= 2**63 else pa.int64()
        spellings = Counter(map(_plain, self._known))
        self._by_plain = {
            _plain(text): category
            for text, category in self._known.items()
            if spellings[_plain(text)] == 1
        }
        self.unseen: Counter[str] = Counter()  # rows, all under the first such category

    def respelled(self, cells: Any) -> Any:
        cells = cells.cast(pa.string())
        new: list[str] = []
        respelled = mapped(cells, lambda text: self._category(text, new), self._type)
        if new:
            example = next(iter(self.unseen), new[0])
            self.unseen[example] += pc.is_in(cells, pa.array(new)).true_count
        return respelled.dictionary_encode()

    def _category(self, text: str, new: list[str]) -> Category | None:
        """A category that the model knows is not missing, even if it is called "NA"."""
        tidy = tidied(text)
        if tidy.lower() in self._missing:
            return None
        for form in (text, text.strip(), tidy):
            if form in self._known:
                return self._known[form]
        if tidy.lower() in MISSING_TEXTS:
            return None
        if _plain(text) in self._by_plain:
            return self._by_plain[_plain(text)]
        new.append(text)
        return tidy if self._are_texts else None


def _plain(text: str) -> str:
    """Spreadsheets drop the zeros before a whole number, and pandas may add ".0" after it."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", folded(text))


def _predicted(model: Model, table: pa.Table | None) -> dict[str, Any]:
    """The output's columns by name; of no rows if there is no table."""
    is_classifier = model.classes is not None or model.params.traits.has_classes
    if is_classifier:
        model = class_labels.probability_model(model)
    values = np.empty((0, model.output_count))
    if table is not None:
        values = Predictor(model, table, strict_shape=True).values(output_margin=False)
    if is_classifier and (model.output_count == 1 or class_labels.is_multiclass(model)):
        classes = class_labels.classes_of(model)
        if model.output_count == 1:
            values = class_labels.with_complement(values[:, 0])
        by_class = zip(classes.tolist(), values.T, strict=True)
        return {
            "prediction": pa.array(classes).take(values.argmax(axis=1)),
            **{f"probability_{label}": column for label, column in by_class},
        }
    if model.output_count == 1:
        return {"prediction": values[:, 0]}
    is_quantile = "quantile_alpha" in model.params.traits.uses
    names = model.params.quantile_alpha if is_quantile else range(model.output_count)
    return {f"prediction_{name}": column for name, column in zip(names, values.T, strict=True)}


def _output(ids: dict[str, Any], predicted: dict[str, Any]) -> pa.Table:
    for name in ids.keys() & predicted.keys():
        raise ValueError(f"--id {name} has the name of an output column; rename it.")
    return pa.table({**ids, **predicted})
