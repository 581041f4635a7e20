"""`gpuboost predict`: a row of predictions for each row of a file, in order."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.columns import read_columns
from gpuboost.cli.decisions import Decision, is_classifier
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.output import new_file, write_tables
from gpuboost.cli.reasons import check_has_reasons, reason_columns
from gpuboost.cli.terminal import note
from gpuboost.cli.trained import KnownFeatures, Trained, feature_table, open_model
from gpuboost.model.model import Model
from gpuboost.predict.predictor import Predictor
from gpuboost.training.classes import probability_model


@dataclass(frozen=True)
class Request:
    """What the output is to hold."""

    ids: Sequence[str]
    threshold: str | None
    reasons: int
    interval: float | None = None  # its coverage


def predict_file(
    model_path: Path,
    data: Path,
    output: Path | None,
    request: Request,
    options: ReadOptions,
    device: str,
) -> None:
    outputs = _Outputs(open_model(model_path, device), request)
    with nullcontext() if output is None else new_file(output, [model_path, data]) as scratch:
        features = Trained.of(outputs.model).open(data, request.ids, options)
        write_tables(_predictions(outputs, features), scratch)


class _Outputs:
    """The output's columns, but for the ids."""

    def __init__(self, model: Model, request: Request) -> None:
        self.model = probability_model(model) if is_classifier(model) else model
        self._decision = Decision.of(model, request.threshold)
        self._reasons = request.reasons
        if request.reasons:
            check_has_reasons(model)
        self._intervals = None
        if request.interval is not None:
            from gpuboost.cli.auto import IntervalColumns  # which loads scikit-learn

            self._intervals = IntervalColumns(model, request.interval)

    def of(self, table: pa.Table | None, cells: Sequence[Any]) -> dict[str, Any]:
        """Of no rows if there is no table. `cells` holds the features as the file has them."""
        model, decision = self.model, self._decision
        values = np.empty((0, model.output_count))
        if table is not None:
            values = Predictor(model, table, strict_shape=True).values(output_margin=False)
        explained = np.zeros(len(values), np.intp)
        if decision is None:
            columns = dict(zip(self._prediction_names(), values.T, strict=True))
        else:
            probabilities = decision.probabilities(values)
            codes = decision.codes(probabilities)
            columns = {"prediction": pa.array(decision.classes).take(codes)}
            for label, column in zip(decision.classes.tolist(), probabilities.T, strict=True):
                columns[f"probability_{label}"] = column
            explained = codes if model.output_count > 1 else explained
        if self._intervals is not None:
            columns |= self._intervals.of(table)
        if self._reasons:
            columns |= reason_columns(model, table, cells, explained, self._reasons)
        return columns

    def _prediction_names(self) -> list[str]:
        params, count = self.model.params, self.model.output_count
        names = params.levels or range(count)
        return ["prediction"] if count == 1 else [f"prediction_{name}" for name in names]


def _predictions(outputs: _Outputs, features: KnownFeatures) -> Iterator[pa.Table]:
    """The survey reads the whole file first, so a bad cell stops us before anything is written."""
    model, file, sources, ids = outputs.model, features.file, features.sources, features.others
    batches = file.batches(sources, keep_empty_rows=True)
    layout = features.survey(batches, features.kinds)
    readers = features.readers(layout)
    if layout.row_count == 0:
        nothing = pa.array([], pa.string())
        yield _output(dict.fromkeys(ids, nothing), outputs.of(None, [nothing] * len(sources)))
    empty_rows = 0
    for batch in file.batches(list(dict.fromkeys([*sources, *ids])), keep_empty_rows=True):
        values = read_columns(readers, batch)
        table = feature_table(readers, values, model.schema.display_names)
        empty_rows += reduce(pc.and_, map(pc.is_null, values.values())).true_count
        predicted = outputs.of(table, [batch[name] for name in sources])
        yield _output({name: batch[name] for name in ids}, predicted)
    features.warn_of_unseen(layout.row_count)
    if empty_rows:
        note("warning", f"{empty_rows:,} of the predicted rows have no value for any feature.")


def _output(ids: dict[str, Any], predicted: dict[str, Any]) -> pa.Table:
    for name in ids.keys() & predicted.keys():
        raise ValueError(f"--id {name} has the name of an output column; rename it.")
    return pa.table({**ids, **predicted})
