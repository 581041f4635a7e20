"""Model files: writing ours, and reading ours or XGBoost's."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model import ubjson
from gpuboost.model.atomic import FilePath
from gpuboost.model.document import (
    FORMAT,
    NewerModelError,
    check_version,
    file_key,
    from_document,
    to_document,
)
from gpuboost.model.forest import NODE
from gpuboost.model.model import Model
from gpuboost.model.validation import check_model, require
from gpuboost.model.xgboost_import import UnsupportedModelError, from_xgboost

MAX_FILE_BYTES = 4 << 30
SNIFFED_BYTES = 64

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("|\}|$)')
_UBJSON_START = re.compile(rb"\{[iUIlL#]")
_CLASS_TYPE = re.compile(r"[biuf][1248]|[USO]|[Mm]8\[\w+\]")
_ARRAY_KEYS = ("intercepts", "trees", "nodes", "level_tables")
# What reading a document of the wrong shape raises.
_FLAWS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def model_bytes(model: Model) -> bytes:
    """The content of the model's file."""
    check_model(model)  # never write what would not load
    document = to_document(model)
    document["classes"] = _write_classes(model.classes)
    document["sha256"] = _checksum(document, model)
    content = json.dumps(document, default=_plain, separators=(",", ":")).encode() + b"\n"
    _check_size(len(content), "this model's file")
    return content


def read_model(source: FilePath | bytes | bytearray | memoryview) -> Model:
    """The model in a file, or in a file's content."""
    if isinstance(source, bytes | bytearray | memoryview):
        name = "the model buffer"
        _check_size(len(source), name)
        content = bytes(source)
    else:
        path = Path(source).expanduser()
        name = str(path)
        _check_size(path.stat().st_size, name)
        with path.open("rb") as file:
            start = file.read(SNIFFED_BYTES)
            is_model = _JSON_START.match(start) or _UBJSON_START.match(start)
            content = start + file.read() if is_model else start
    document = _parse(content, name)
    try:
        return from_xgboost(document) if "learner" in document else _from_file(document)
    except (NewerModelError, UnsupportedModelError) as error:
        raise ValueError(f"cannot load {name}: {error}") from None
    except _FLAWS as error:
        flaw = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is damaged: {flaw}") from error


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{name} takes {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}")


def _parse(content: bytes, name: str) -> Mapping[str, Any]:
    require(content, f"{name} is empty")
    document: Mapping[str, Any] = {}
    try:
        if _JSON_START.match(content):
            document = json.loads(content)
        elif _UBJSON_START.match(content):
            document = ubjson.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is truncated or damaged: {error}") from error
    require(
        document.get("format") == FORMAT or "learner" in document,
        f"{name} is not a model file: gpuboost reads its own, and XGBoost's JSON and UBJSON",
    )
    return document


def _from_file(document: Mapping[str, Any]) -> Model:
    check_version(document)
    model = from_document({**document, "classes": _read_classes(document["classes"])})
    require(
        document["sha256"] == _checksum(document, model),
        "it was altered after it was saved (its checksum does not match)",
    )
    return model


def _checksum(document: Mapping[str, Any], model: Model) -> str:
    """A digest of values, not of text, so that a file may be indented or have its keys sorted."""
    header = {key: document[key] for key in document if key not in (*_ARRAY_KEYS, "sha256")}
    digest = hashlib.sha256(json.dumps(header, sort_keys=True, default=_plain).encode())
    forest = model.forest
    arrays = [
        model.intercepts,
        *(forest.trees[name] for name in sorted(document["trees"])),
        *(forest.nodes[name] for name in sorted(NODE.names or (), key=file_key)),
        *forest.category_tables,
    ]
    for array in arrays:
        digest.update(len(array).to_bytes(8, "little"))
        one_nan = np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array
        digest.update(one_nan.astype(array.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()


def _plain(value: object) -> Any:
    """NumPy values for JSON, which has no literal for inf and nan: they are written as text."""
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a model file cannot hold {value!r}: use texts or numbers, or pickle")
    if value.dtype.kind != "f":
        return (value.view(np.uint8) if value.dtype.kind == "b" else value).tolist()
    numbers = value.tolist()
    for place in np.flatnonzero(~np.isfinite(value)).tolist():
        numbers[place] = repr(numbers[place])
    return numbers


def _write_classes(classes: NDArray[Any] | None) -> dict[str, Any] | None:
    if classes is None:
        return None
    kind = classes.dtype.kind
    if kind in "USOT":
        values = classes.astype(str) if kind == "S" else classes
        return {"type": kind.replace("T", "O"), "values": values.tolist()}
    values = classes.astype(np.int64) if kind in "Mm" else classes
    return {"type": classes.dtype.str[1:], "values": values.tolist()}


def _read_classes(stored: Mapping[str, Any] | None) -> NDArray[Any] | None:
    if stored is None:
        return None
    require(_CLASS_TYPE.fullmatch(stored["type"]), "its classes have an unknown type")
    classes = np.array(stored["values"], stored["type"])
    require(classes.ndim == 1, "its classes are not a flat list")
    return classes
