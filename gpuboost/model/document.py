"""A model as a versioned dict of plain values and arrays: what files and pickles hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import NODE, TREE, Forest
from gpuboost.model.model import Model
from gpuboost.model.provenance import Provenance
from gpuboost.model.schema import Schema
from gpuboost.model.validation import check_model, read_array, require
from gpuboost.params import Params

FORMAT = "gpuboost"
VERSION = 2  # adds `round_starts`; a model that can do without is written as version 1

# They say where a model runs, not what it is: without them every device writes the same file.
MACHINE_SETTINGS = ("device", "nthread", "verbosity")


class NewerModelError(ValueError):
    """The model was saved by a later release."""


def to_document(model: Model) -> dict[str, Any]:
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
    forest = Forest(
        _records(document["trees"], TREE),
        _records(document["nodes"], NODE),
        tuple(
            read_array(table, np.uint8, "a category table") for table in document["level_tables"]
        ),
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
    return {
        file_key(name): np.ascontiguousarray(records[name]) for name in records.dtype.names or ()
    }


def _records(fields: Mapping[str, Any], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    columns = {
        name: read_array(fields[file_key(name)], dtype[name], name) for name in dtype.names or ()
    }
    lengths = {len(column) for column in columns.values()}
    require(len(lengths) == 1, f"the lists {', '.join(columns)} differ in length")
    records = np.zeros(lengths.pop(), dtype)
    for name, column in columns.items():
        records[name] = column
    return records
