"""A model as plain values and arrays, which is what files and pickles hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.model.forest import NODE, TREE, Columns, Forest, columns_of, records_of
from gpuboost.model.model import Model
from gpuboost.model.packing import pack_nodes, unpack_nodes
from gpuboost.model.provenance import Provenance
from gpuboost.model.schema import Schema
from gpuboost.model.validation import check_model, read_array, require
from gpuboost.params import Params

FORMAT = "gpuboost"
VERSION = 2
# They say where a model runs, not what it is: without them every device writes the same file.
MACHINE_SETTINGS = ("device", "nthread", "verbosity")


class NewerModelError(ValueError):
    """The model was saved by a later release."""


def to_document(model: Model, columns: Columns | None = None) -> dict[str, Any]:
    """The model as a versioned dict of plain values and arrays. `columns` are its nodes'."""
    settings = model.params.to_dict()
    forest = model.forest
    return {
        "format": FORMAT,
        "version": VERSION,
        "params": {name: settings[name] for name in settings if name not in MACHINE_SETTINGS},
        "schema": model.schema.to_dict(),
        "classes": model.classes,
        "best_iteration": None if model.best_iteration is None else int(model.best_iteration),
        "best_score": None if model.best_score is None else repr(float(model.best_score)),
        "needs_base_margin": bool(model.needs_base_margin),
        "attributes": dict(model.attributes),
        **({} if model.missing is None else {"missing": repr(model.missing)}),
        **({"has_custom_objective": True} if model.has_custom_objective else {}),
        **({"target_names": list(model.target_names)} if model.target_names else {}),
        "provenance": model.provenance.to_dict(),
        "intercepts": model.intercepts,
        "round_starts": model.round_starts,
        "trees": columns_of(forest.trees),
        "nodes": _by_file_key(pack_nodes(forest.trees, columns or columns_of(forest.nodes))),
        "level_tables": list(forest.category_tables),
    }


def file_key(field: str) -> str:
    """Files say "level" for a category."""
    return field.replace("category", "level")


def check_version(document: Mapping[str, Any]) -> None:
    version = document["version"]
    require(type(version) is int and version >= 1, "its version is not a whole number")
    if version > VERSION:
        raise NewerModelError(
            f"the model is in format version {version}, newer than this release reads "
            f"(up to {VERSION}): upgrade gpuboost"
        )


def from_document(document: Mapping[str, Any]) -> Model:
    """The validated model. Lists may stand for arrays."""
    check_version(document)
    attributes, best_score = document["attributes"], document["best_score"]
    require(all(isinstance(text, str) for text in attributes.values()), "an attribute is not text")
    forest, columns = _read_forest(document)
    intercepts = read_array(document["intercepts"], np.float64, "intercepts")
    tree_per_output = range(0, forest.tree_count + 1, max(len(intercepts), 1))
    starts = tree_per_output if document["version"] == 1 else document["round_starts"]
    model = Model(
        forest=forest,
        round_starts=read_array(starts, np.int64, "round_starts"),
        intercepts=intercepts,
        params=Params.from_dict(document["params"]),
        schema=Schema.from_dict(document["schema"]),
        classes=document["classes"],
        best_iteration=document["best_iteration"],
        best_score=None if best_score is None else float(best_score),
        needs_base_margin=bool(document["needs_base_margin"]),
        attributes=dict(attributes),
        missing=float(document["missing"]) if "missing" in document else None,
        has_custom_objective=bool(document.get("has_custom_objective")),
        provenance=Provenance.from_dict(document.get("provenance", Provenance().to_dict())),
        target_names=tuple(map(str, document.get("target_names", ()))) or None,
    )
    check_model(model, columns)
    return model


def _by_file_key(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {file_key(name): entries for name, entries in fields.items()}


def _read_forest(document: Mapping[str, Any]) -> tuple[Forest, Columns]:
    trees = records_of(_read_columns(document["trees"], TREE), TREE)
    fields = {name: document["nodes"][file_key(name)] for name in NODE.names or ()}
    is_packed = document["version"] > 1
    columns = unpack_nodes(trees, fields) if is_packed else _read_columns(fields, NODE)
    tables = (read_array(each, np.uint8, "a category table") for each in document["level_tables"])
    return Forest(trees, records_of(columns, NODE), tuple(tables)), columns


def _read_columns(fields: Mapping[str, Any], dtype: np.dtype[np.void]) -> Columns:
    return {name: read_array(fields[name], dtype[name], name) for name in dtype.names or ()}
