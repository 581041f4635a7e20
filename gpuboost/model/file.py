"""Writing our model files, and reading ours or XGBoost's. Pickles hold the same document."""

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
from gpuboost.model.forest import NODE, TREE, Forest
from gpuboost.model.model import Model
from gpuboost.model.provenance import Provenance
from gpuboost.model.schema import Schema
from gpuboost.model.validation import check_model, read_array, require
from gpuboost.model.xgboost_import import UnsupportedModelError, from_xgboost
from gpuboost.params import Params

FORMAT = "gpuboost"
VERSION = 2  # adds `round_starts`; a model that can do without is written as version 1

# They say where a model runs, not what it is: without them every device writes the same file.
MACHINE_SETTINGS = ("device", "nthread", "verbosity")
MAX_FILE_BYTES = 4 << 30
SNIFFED_BYTES = 64

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("|\}|$)')
_UBJSON_START = re.compile(rb"\{[iUIlL#]")
_CLASS_TYPE = re.compile(r"[biuf][1248]|[USO]|[Mm]8\[\w+\]")
_ARRAY_KEYS = ("intercepts", "trees", "nodes", "level_tables")
# What reading a document of the wrong shape raises.
_FLAWS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class NewerModelError(ValueError):
    """The model was saved by a later release."""


def to_document(model: Model) -> dict[str, Any]:
    """The model as a versioned dict of plain values and arrays."""
    settings = model.params.to_dict()
    lists_rounds = model.parallel_trees != 1
    return {
        "format": FORMAT,
        "version": 2 if lists_rounds else 1,
        "params": {name: settings[name] for name in settings if name not in MACHINE_SETTINGS},
        "schema": model.schema.to_dict(),
        "classes": model.classes,
        "best_iteration": None if model.best_iteration is None else int(model.best_iteration),
        "best_score": None if model.best_score is None else repr(float(model.best_score)),
        "needs_base_margin": bool(model.needs_base_margin),
        "attributes": dict(model.attributes),
        **({} if model.missing is None else {"missing": repr(model.missing)}),
        **({"has_custom_objective": True} if model.has_custom_objective else {}),
        "provenance": model.provenance.to_dict(),
        "intercepts": model.intercepts,
        **({"round_starts": model.round_starts} if lists_rounds else {}),
        "trees": _by_field(model.forest.trees),
        "nodes": _by_field(model.forest.nodes),
        "level_tables": list(model.forest.category_tables),
    }


def _file_key(field: str) -> str:
    """Files say "level" for a category."""
    return field.replace("category", "level")


def _check_version(document: Mapping[str, Any]) -> None:
    version = document["version"]
    require(type(version) is int and version >= 1, "its version is not a whole number")
    if version > VERSION:
        raise NewerModelError(
            f"the model is in format version {version}, newer than this release reads "
            f"(up to {VERSION}): upgrade gpuboost"
        )


def from_document(document: Mapping[str, Any]) -> Model:
    """The validated model. Lists may stand for arrays."""
    _check_version(document)
    attributes, best_score = document["attributes"], document["best_score"]
    require(all(isinstance(text, str) for text in attributes.values()), "an attribute is not text")
    forest = Forest(
        _records(document["trees"], TREE),
        _records(document["nodes"], NODE),
        tuple(read_array(each, np.uint8, "a category table") for each in document["level_tables"]),
    )
    intercepts = read_array(document["intercepts"], np.float64, "intercepts")
    tree_per_output = range(0, forest.tree_count + 1, max(len(intercepts), 1))
    starts = tree_per_output if document["version"] == 1 else document["round_starts"]
    model = Model(
        forest=forest,
        round_starts=read_array(starts, np.int64, "round_starts"),
        intercepts=intercepts,
        params=Params.parse(document["params"]),
        schema=Schema.from_dict(document["schema"]),
        classes=document["classes"],
        best_iteration=document["best_iteration"],
        best_score=None if best_score is None else float(best_score),
        needs_base_margin=bool(document["needs_base_margin"]),
        attributes=dict(attributes),
        missing=float(document["missing"]) if "missing" in document else None,
        has_custom_objective=bool(document.get("has_custom_objective")),
        provenance=Provenance.from_dict(document.get("provenance", Provenance().to_dict())),
    )
    check_model(model)
    return model


def _by_field(records: NDArray[np.void]) -> dict[str, NDArray[Any]]:
    return {_file_key(name): records[name].copy() for name in records.dtype.names or ()}


def _records(fields: Mapping[str, Any], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    columns = {
        name: read_array(fields[_file_key(name)], dtype[name], name) for name in dtype.names or ()
    }
    lengths = {len(column) for column in columns.values()}
    require(len(lengths) == 1, f"the lists {', '.join(columns)} differ in length")
    records = np.zeros(lengths.pop(), dtype)
    for name, column in columns.items():
        records[name] = column
    return records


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
    _check_version(document)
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
        *(forest.nodes[name] for name in sorted(NODE.names or (), key=_file_key)),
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
