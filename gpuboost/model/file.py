"""Writing our model files, and reading ours or XGBoost's.

A file is XGBoost's document with ours under one extra key, or that key alone.
Ours is whole either way. Version 1 was ours at the top level.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model import ubjson
from gpuboost.model.atomic import FilePath, atomic_path
from gpuboost.model.document import (
    FORMAT,
    NewerModelError,
    check_version,
    file_key,
    from_document,
    to_document,
)
from gpuboost.model.encoding import JSON, UBJSON, encode_in_pieces, form_of, json_bytes, plain
from gpuboost.model.forest import NO_TABLE, NODE
from gpuboost.model.model import Model
from gpuboost.model.validation import check_model, require
from gpuboost.model.xgboost_export import unusable_name, xgboost_document
from gpuboost.model.xgboost_import import UnsupportedModelError, from_xgboost
from gpuboost.runtime.errors import file_errors
from gpuboost.runtime.user_warnings import warn

MAX_FILE_BYTES = 4 << 30
SNIFFED_BYTES = 64
WRITE_BUFFER_BYTES = 1 << 18
# XGBoost lists categories anew at each split, where we share a table, so its part can dwarf ours.
MAX_LISTED_CATEGORIES = 20_000_000

OUR_KEY = "gpuboost"  # it sorts before XGBoost's keys, so our part comes first
CHECKSUM = "CRC32"  # and this sorts first within our part
# XGBoost reads three numbers of its version. 0.1.0 reads on and fails, quoting this, where it
# would take the file for XGBoost's own and predict the positions of classes.
FOR_OLD_READERS = "needs gpuboost 0.2 or later"
_BLANK = "0" * 8
_OUR_UBJSON_START = ubjson.dumps({OUR_KEY: {}})[: -len("{}}")]

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("|\}|$)')
_UBJSON_START = re.compile(rb"\{[iUIlL#]")
_CLASS_TYPE = re.compile(r"[biuf][1248]|[USO]|[Mm]8\[\w+\]")
_ARRAY_KEYS = ("intercepts", "trees", "nodes", "level_tables")
# What reading a document of the wrong shape raises.
_FLAWS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def write_model(model: Model, path: FilePath) -> None:
    pieces, obstacle = _file_content(model, form_of(path))
    with atomic_path(path) as temporary, temporary.open("wb", WRITE_BUFFER_BYTES) as file:
        file.writelines(pieces)
    if obstacle:
        warn(f"The model is saved whole, but only gpuboost can open {path}. {obstacle}")


def model_bytes(model: Model, form: str = UBJSON) -> bytearray:
    """The content of the model's file."""
    if form not in (JSON, UBJSON):
        raise ValueError(f"raw_format must be {JSON!r} or {UBJSON!r}, not {form!r}")
    return bytearray().join(_file_content(model, form)[0])


def _file_content(model: Model, form: str) -> tuple[list[bytes], str]:
    """The bytes in pieces, and why XGBoost's part is left out, if it is."""
    model = replace(model, forest=model.forest.uncached())
    check_model(model, model.forest.columns)  # never write what would not load
    ours = {**to_document(model, model.forest.columns), "classes": _write_classes(model.classes)}
    if form == UBJSON:  # which cannot hold every whole number or text
        arrays = {key: ours.pop(key) for key in (*_ARRAY_KEYS, "round_starts", "format", "version")}
        ours = {**arrays, "json": json_bytes(ours).decode()}
    ours[CHECKSUM] = _BLANK
    theirs, obstacle = _xgboost_part(model)
    pieces = encode_in_pieces({OUR_KEY: ours, **theirs}, form)
    _check_size(sum(map(len, pieces)), "this model's file")
    blank = _BLANK.encode()
    at = next(index for index, piece in enumerate(pieces) if blank in piece)
    before, _, after = pieces[at].partition(blank)
    rest = [after, *pieces[at + 1 :]]
    return [*pieces[:at], before, _crc(rest).encode(), *rest], obstacle


def _xgboost_part(model: Model) -> tuple[dict[str, Any], str]:
    """XGBoost's document; or nothing, and the reason."""
    if (name := unusable_name(model.schema)) is not None:
        return {}, f"XGBoost cannot use the feature name {name!r}; export_xgboost omits the names."
    if model.forest.category_tables:
        nodes, sizes = model.forest.nodes, [len(each or ()) for each in model.schema.categories]
        listed = np.take(sizes, nodes["feature"][nodes["category_table"] != NO_TABLE]).sum()
        if listed > MAX_LISTED_CATEGORIES:
            return {}, (
                f"XGBoost's part would list up to {listed:,} categories at its splits; "
                "export_xgboost writes it all the same."
            )
    try:
        document = xgboost_document(model)
    except ValueError as refusal:
        return {}, f"XGBoost would predict otherwise, and export_xgboost says: {refusal}"
    return {**document, "version": [*document["version"], FOR_OLD_READERS]}, ""


def _crc(pieces: Iterable[bytes | memoryview]) -> str:
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return f"{crc:08x}"


@file_errors()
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
        with path.open("rb", buffering=0) as file:
            content = file.read(SNIFFED_BYTES)
            if _JSON_START.match(content) or _UBJSON_START.match(content):
                # Reading the start again is quicker than joining it to the rest.
                content = path.read_bytes() if file.seekable() else content + file.read()
    document = _parse(content, name)
    try:
        return _from_file(document, content)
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
        elif content.startswith(_OUR_UBJSON_START):  # only the checksum needs XGBoost's part
            document = {OUR_KEY: ubjson.value_at(content, len(_OUR_UBJSON_START))}
        elif _UBJSON_START.match(content):
            document = ubjson.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is truncated or damaged: {error}") from error
    require(
        document.get("format") == FORMAT or OUR_KEY in document or "learner" in document,
        f"{name} is not a model file: gpuboost reads its own, and XGBoost's JSON and UBJSON",
    )
    return document


def _from_file(document: Mapping[str, Any], content: bytes) -> Model:
    if OUR_KEY not in document and "learner" in document:
        for key, part in document.items():  # as an import it would lose its labels and its dates
            is_ours = isinstance(part, Mapping) and CHECKSUM in part
            require(not is_ours, f"its key {OUR_KEY!r} has become {key!r}")
        return from_xgboost(document)
    ours = document.get(OUR_KEY, document)
    check_version(ours)
    fields = {**ours, **json.loads(ours.get("json", "{}"))}
    model = from_document({**fields, "classes": _read_classes(fields["classes"])})
    if ours["version"] == 1:
        is_whole = ours["sha256"] == _version_1_checksum(ours, model)
    else:
        is_whole = _has_checksum(content, ours[CHECKSUM])
        if not is_whole and _JSON_START.match(content):  # it may only have been reformatted
            is_whole = _has_checksum(json_bytes(document), ours[CHECKSUM])
    require(
        is_whole, "it was truncated or altered after it was saved (its checksum does not match)"
    )
    return model


def _has_checksum(content: bytes, checksum: str) -> bool:
    start = content.find(checksum.encode()) + len(checksum)
    return _crc([memoryview(content)[start:]]) == checksum


def _version_1_checksum(document: Mapping[str, Any], model: Model) -> str:
    """A digest of values, not of text, so that a file may be indented or have its keys sorted."""
    header = {key: document[key] for key in document if key not in (*_ARRAY_KEYS, "sha256")}
    digest = hashlib.sha256(json.dumps(header, sort_keys=True, default=plain).encode())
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
