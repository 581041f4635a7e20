"""The files that `DMatrix` opens: LIBSVM and CSV as XGBoost names them, and `save_binary`'s."""

import os
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import numpy as np

from gpuboost.data.input.containers import read_source
from gpuboost.data.saved import Contents, read_saved
from gpuboost.model.atomic import FilePath
from gpuboost.params.values import whole_between
from gpuboost.runtime.errors import file_errors

_OPTIONS = {"libsvm": {"indexing_mode"}, "csv": {"label_column", "weight_column", "delimiter"}}


def read_file(uri: FilePath, missing: float | None) -> Contents:
    """`uri` is a path, which for text goes on as in `train.csv?format=csv&label_column=0`."""
    text = os.path.expanduser(uri)
    name, _, query = text.rpartition("?")
    if not name or os.path.exists(text):
        name, query = text, ""
    path, options = Path(name), dict(parse_qsl(query, keep_blank_values=True))
    kind = options.pop("format", None)
    with file_errors(), path.open("rb") as file:
        if not query and zipfile.is_zipfile(file):
            return read_saved(path, missing)
        if kind not in _OPTIONS:
            raise ValueError(
                f"{path} is not a whole file from gpuboost's save_binary. If it is text, name its "
                f'format: "{path}?format=libsvm" or "{path}?format=csv&label_column=0".'
            )
        if unknown := options.keys() - _OPTIONS[kind]:
            raise ValueError(
                f"format={kind} takes {', '.join(sorted(_OPTIONS[kind]))}, not {min(unknown)}."
            )
        return (_read_csv if kind == "csv" else _read_libsvm)(path, missing, **options)


def _read_libsvm(path: Path, missing: float | None, indexing_mode: str = "0") -> Contents:
    from sklearn.datasets import load_svmlight_file  # slow to import

    first_index = whole_between(-1, 1)("indexing_mode", indexing_mode)
    zero_based = "auto" if first_index < 0 else first_index == 0
    try:
        rows, label, qid = load_svmlight_file(str(path), zero_based=zero_based, query_id=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f'Cannot read {path} as LIBSVM, whose lines are "label index:value ..." with rising '
            f"indices and no weight after the label: {error}"
        ) from None
    source = read_source(rows, missing)
    source = replace(source, numbers=source.numbers.with_absent(np.nan), omits_missing=True)
    return Contents(source, missing, {"label": label, "qid": qid if len(qid) else None})


def _read_csv(path: Path, missing: float | None, delimiter: str = ",", **roles: str) -> Contents:
    """Numbers with no header, as XGBoost reads. `roles` give the label's and weight's columns."""
    import pandas  # slow to import

    try:
        cells = pandas.read_csv(path, sep=delimiter, header=None, dtype=np.float64).to_numpy()
    except ValueError as error:
        raise ValueError(
            f"Cannot read {path} as a CSV of numbers with no header: {error}. Give another "
            "separator as &delimiter=, and read a file with a header or text with pandas."
        ) from None
    read_place = whole_between(-1, cells.shape[1] - 1)
    places = {role.removesuffix("_column"): read_place(role, at) for role, at in roles.items()}
    places = {field: place for field, place in places.items() if place >= 0}
    fields: dict[str, Any] = {field: cells[:, place] for field, place in places.items()}
    source = read_source(np.delete(cells, list(places.values()), axis=1), missing)
    return Contents(source, missing, fields)
