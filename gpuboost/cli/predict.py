"""`gpuboost predict`: a row of predictions for each row of a file, in order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost import classes as class_labels
from gpuboost.booster import Booster
from gpuboost.cli.columns import read_columns, survey
from gpuboost.cli.files import TableFile, folded
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.output import new_file, write_tables
from gpuboost.cli.terminal import note
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, NUMBER, Levels
from gpuboost.predictor import Predictor


def predict_file(
    model_path: Path,
    data: Path,
    output: Path | None,
    ids: Sequence[str],
    options: ReadOptions,
    device: str,
) -> None:
    model = Booster({"device": device}, model_file=model_path).model
    if model.needs_base_margin:
        raise ValueError("This model needs a base_margin, which only the Python interface takes.")
    with nullcontext() if output is None else new_file(output, [model_path, data]) as scratch:
        file = TableFile(data, [*model.schema.display_names, *ids], options)
        write_tables(_predictions(model, file, [file.column(name) for name in ids]), scratch)


def _predictions(model: Model, file: TableFile, ids: list[str]) -> Iterator[pa.Table]:
    """The survey reads the whole file first, so a bad cell stops us before anything is written."""
    schema = model.schema
    sources = _source_columns(model, file, ids)
    levels = {
        sources[feature]: _Levels(names)
        for feature, names in enumerate(schema.levels)
        if names is not None and all(isinstance(level, str) for level in names)
    }
    kinds = {  # categories that are numbers are read as numbers
        name: NUMBER if kind == CATEGORY and name not in levels else kind
        for name, kind in zip(sources, schema.feature_types, strict=True)
    }
    layout = survey(file, file.batches(sources), kinds, model.attributes)
    if layout.row_count == 0:
        nothing = pa.array([], pa.string())
        yield _output(dict.fromkeys(ids, nothing), _predicted(model, None))
    empty_rows = 0
    for batch in file.batches(list(dict.fromkeys([*sources, *ids]))):
        features = read_columns(layout.columns, batch)
        features |= {name: known.respelled(features[name]) for name, known in levels.items()}
        table = pa.table(list(features.values()), names=list(schema.display_names))
        empty_rows += reduce(pc.and_, map(pc.is_null, features.values())).true_count
        yield _output({name: batch[name] for name in ids}, _predicted(model, table))
    for name, known in levels.items():
        if known.unseen:
            note(
                "warning",
                f"{known.unseen.total():,} of the {layout.row_count:,} rows have a level of "
                f"{name!r} that training never saw, such as {next(iter(known.unseen))!r}.",
            )
    if empty_rows:
        note("warning", f"{empty_rows:,} of the predicted rows have no value for any feature.")
    if file.blank_rows:
        note("warning", f"{file.blank_rows:,} rows with no value at all got no prediction.")


def _source_columns(model: Model, file: TableFile, ids: list[str]) -> list[str]:
    """The file's column for each feature: by name, or by position if the model has no names."""
    schema = model.schema
    if schema.feature_names is not None or all(map(file.has, schema.display_names)):
        return [file.column(name) for name in schema.display_names]
    names = [file.column(name) for name in file.names if name not in ids]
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


class _Levels:
    """A model's levels for one column, which a file may spell in another letter case."""

    def __init__(self, levels: Levels) -> None:
        self._known = set(levels)
        spellings = Counter(folded(str(level)) for level in levels)
        self._by_folded = {
            folded(str(level)): level for level in levels if spellings[folded(str(level))] == 1
        }
        self.unseen: Counter[str] = Counter()  # rows, all under the first such level

    def respelled(self, cells: Any) -> Any:
        coded = pc.dictionary_encode(cells)
        given = coded.dictionary.to_pylist()
        spelled = [
            text if text in self._known else self._by_folded.get(folded(text)) for text in given
        ]
        is_new = np.array([text is None for text in spelled], bool)
        if is_new.any():
            example = next(iter(self.unseen), given[is_new.argmax()])
            self.unseen[example] += int(is_new[coded.indices.drop_null().to_numpy()].sum())
        texts = [new if old is None else old for old, new in zip(spelled, given, strict=True)]
        return pa.array(texts, pa.string()).take(coded.indices)


def _predicted(model: Model, table: pa.Table | None) -> dict[str, Any]:
    """The output's columns by name; of no rows if there is no table."""
    is_classifier = model.classes is not None or model.params.objective.startswith(
        ("binary:", "multi:")
    )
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
    is_quantile = model.params.objective == "reg:quantileerror"
    names = model.params.quantile_alpha if is_quantile else range(model.output_count)
    return {f"prediction_{name}": column for name, column in zip(names, values.T, strict=True)}


def _output(ids: dict[str, Any], predicted: dict[str, Any]) -> pa.Table:
    for name in ids.keys() & predicted.keys():
        raise ValueError(f"--id {name} has the name of an output column; rename it.")
    return pa.table({**ids, **predicted})
