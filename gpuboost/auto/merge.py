"""A weighted sum of models as one ordinary model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gpuboost.data.categorical.assembly import with_tables
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.model import Model
from gpuboost.model.provenance import Provenance
from gpuboost.model.schema import Schema
from gpuboost.numerics.elementary import Floats


def merge(terms: Sequence[tuple[float, Model]], schema: Schema, offset: Floats) -> Model:
    """The model whose margin is `offset` plus each weight times its model's margin.

    `schema` lists every model's categories. Round r holds each model's round r, so the first
    rounds of the sum are the sum of the first rounds.
    """
    forests = [_scaled(_with_codes_of(model, schema), weight) for weight, model in terms]
    rounds = np.concatenate(
        [np.arange(model.round_count).repeat(np.diff(model.round_starts)) for _, model in terms]
    )
    forest = Forest.concatenate(forests).select(np.argsort(rounds, kind="stable"))
    first = terms[0][1]
    return replace(
        first.with_trees(forest, starts_of(np.bincount(rounds))),
        intercepts=sum((weight * model.intercepts for weight, model in terms), offset),
        schema=replace(schema, new_shares=first.schema.new_shares),
        provenance=reduce(Provenance.joined, (model.provenance for _, model in terms)),
    )


def _scaled(forest: Forest, weight: float) -> Forest:
    trees, nodes = forest.trees.copy(), forest.nodes.copy()
    trees["learning_rate"] *= weight
    nodes["value"] *= weight
    return Forest(trees, nodes, forest.category_tables)


def _with_codes_of(model: Model, schema: Schema) -> Forest:
    """A category that the model never saw gets the entry 0, so its trees take it for missing."""
    if model.schema.categories == schema.categories:
        return model.forest
    own_codes = {
        feature: np.array([model.schema.category_codes[feature].get(name, -1) for name in names])
        for feature, names in schema.category_codes.items()
    }
    return with_tables(
        model.forest, lambda feature, table: np.append(table, np.uint8(0))[own_codes[feature]]
    )
