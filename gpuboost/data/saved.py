"""The file of `DMatrix.save_binary`: NumPy's zip of plain arrays, with a header of JSON."""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.getters import stored_values
from gpuboost.data.input.columns import NO_CATEGORY, CodedColumn
from gpuboost.data.input.containers import read_source
from gpuboost.data.input.fields import RowField
from gpuboost.data.input.source import Source
from gpuboost.data.input.spelled import stays_categories
from gpuboost.data.input.tables import DenseTable, SparseTable, Table
from gpuboost.data.row_info import FIELDS, RowInfo
from gpuboost.model.atomic import FilePath, atomic_path
from gpuboost.model.schema import CATEGORY, FEATURE_TYPES
from gpuboost.model.validation import require
from gpuboost.params.values import read_feature_weights

FORMAT, VERSION = "gpuboost matrix", 1
_SPARSE_PARTS = ("data", "indices", "indptr")
_FLAWS = (ValueError, TypeError, LookupError, EOFError, OSError, RuntimeError, MemoryError)


@dataclass(frozen=True, eq=False)
class Contents:
    """What a file holds of a matrix."""

    source: Source
    missing: float | None
    fields: Mapping[str, Any]  # arguments of `RowInfo.updated`
    feature_weights: tuple[float, ...] = ()


def write_saved(
    path: FilePath,
    source: Source,
    missing: float | None,
    info: RowInfo,
    feature_weights: tuple[float, ...],
) -> None:
    arrays: dict[str, Any] = {f"codes_{at}": column.codes for at, column in source.coded.items()}
    numbers = source.numbers
    if isinstance(numbers, SparseTable):
        rows = stored_values(numbers)
        arrays |= {part: getattr(rows, part) for part in _SPARSE_PARTS}
    else:
        arrays["numbers"] = numbers.to_numpy()
    arrays |= {name: field.host() for name in FIELDS if (field := getattr(info, name))}
    if info.query_of_row is not None:
        arrays["qid"] = info.query_of_row
    header = {
        "format": FORMAT,
        "version": VERSION,
        "arrays": sorted(arrays),  # no checksum covers the zip's own list
        "rows": source.row_count,
        "names": source.names,
        "types": source.types,
        "target_names": info.label and info.label.columns,
        "missing": missing,
        "feature_weights": feature_weights,
        "omits_missing": source.omits_missing,
        "converted": list(source.converted.items()),
        "spellings": source.spellings,
        "coded": [_described(column) for column in source.coded.values()],
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def read_saved(path: Path, missing: float | None) -> Contents:
    """The zip's checksums catch damage, and nothing in it is unpickled."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            require(header["format"] == FORMAT, "it is of another kind")
            require(header["version"] == VERSION, "it needs a newer gpuboost")
            require(set(arrays) == {"header", *header["arrays"]}, "an array is missing")
            if missing is None and header["missing"] is not None:
                missing = float(header["missing"])
            source = _source(header, arrays, math.nan if missing is None else missing)
            fields = {name: arrays.get(name) for name in (*FIELDS, "qid")}
            if names := header.get("target_names"):
                fields["label"] = label = RowField.read("label", fields["label"])
                require(len(names) == label.table.feature_count, "its targets' names do not fit")
                label.columns = tuple(names)
            weights = read_feature_weights("feature_weights", header["feature_weights"])
            return Contents(source, missing, fields, weights)
    except (*_FLAWS, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path} as a file from save_binary: {error}") from None


def _described(column: CodedColumn) -> dict[str, Any]:
    count = len(column.categories)
    plain = CodedColumn(np.arange(count), column.categories, column.category_type).used_categories()
    return {
        "categories": [plain.get(code) for code in range(count)],
        "type": column.category_type,
        "order": column.order,
        "is_marked": stays_categories(column),
    }


def _source(header: Mapping[str, Any], arrays: Mapping[str, Any], missing: float) -> Source:
    types, row_count = tuple(header["types"]), header["rows"]
    require(types and set(types) <= set(FEATURE_TYPES), "its columns have unknown types")
    features = [feature for feature, kind in enumerate(types) if kind == CATEGORY]
    coded = {
        feature: _coded(described, arrays[f"codes_{feature}"], row_count)
        for feature, described in zip(features, header["coded"], strict=True)
    }
    numbers = _numbers(arrays, (row_count, len(types) - len(coded)), missing)
    converted = {range(len(types))[feature]: str(kind) for feature, kind in header["converted"]}
    source = Source(None, types, numbers, coded, converted).renamed(header["names"])
    source = replace(
        source, spellings=tuple((int(at), str(how)) for at, how in header["spellings"])
    )
    if header["omits_missing"]:
        return replace(source, numbers=numbers.with_absent(np.nan), omits_missing=True)
    return source


def _numbers(arrays: Mapping[str, Any], shape: tuple[int, int], missing: float) -> Table:
    if "numbers" in arrays:
        values = arrays["numbers"]
        require(values.shape == shape and values.dtype.kind == "f", "its numbers do not fit")
        return DenseTable(values, missing)
    from scipy.sparse import csr_matrix  # slow to import

    rows = csr_matrix(tuple(arrays[part] for part in _SPARSE_PARTS), shape)
    rows.check_format()
    return read_source(rows, missing).numbers if shape[1] else SparseTable(rows)


def _coded(described: Mapping[str, Any], codes: NDArray[Any], row_count: int) -> CodedColumn:
    categories, order = described["categories"], described["order"]
    are_plain = all(isinstance(each, str | int | float | None) for each in categories)
    require(are_plain and set(order or ()) <= set(categories), "its categories are not valid")
    require(codes.shape == (row_count,) and codes.dtype.kind in "iu", "its codes do not fit")
    require(((codes >= NO_CATEGORY) & (codes < len(categories))).all(), "a code has no category")
    order = None if order is None else tuple(order)
    return CodedColumn(codes, categories, described["type"], order, bool(described["is_marked"]))
