"""Models built by hand, and a slow walk through them that shares no code with the package."""

import numpy as np

from gpuboost.model.forest import LEAF, NO_TABLE, NODE, TREE, Forest
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, NUMBER, Schema
from gpuboost.params import Params

CATEGORY_COUNT = 7


def leaf(value, cover=1.0):
    return {"value": value, "weight": value, "hessian": cover, "gradient": -value * (cover + 1)}


def split(feature, threshold, left, right, gain=1.0, **fields):
    sums = {name: left[name] + right[name] for name in ("gradient", "hessian")}
    weight = -sums["gradient"] / (sums["hessian"] + 1)
    rule = {"feature": feature, "threshold": threshold, "gain": gain, "children": (left, right)}
    return {**rule, **sums, "weight": weight, "value": weight, **fields}


def model_of(roots, schema, tables=(), intercepts=(0.5,)):
    trees, nodes = np.zeros(len(roots), TREE), []
    for index, root in enumerate(roots):
        queue = [root]
        for fields in queue:
            node = np.zeros((), NODE)
            node["left"], node["feature"], node["category_table"] = LEAF, -1, NO_TABLE
            for name in fields.keys() - {"children"}:
                node[name] = fields[name]
            if "children" in fields:
                node["left"] = len(queue)
                queue.extend(fields["children"])
            nodes.append(node)
        trees[index] = (len(queue), index % len(intercepts), 1.0, 0.0, 1.0, 0.0)
    tables = tuple(np.array(table, np.uint8) for table in tables)
    forest = Forest(trees, np.array(nodes, NODE), tables)
    starts = np.arange(0, len(roots) + 1, len(intercepts))
    return Model(forest, starts, np.array(intercepts, float), Params.parse({}), schema)


def random_model(
    seed, features=5, depth=5, rounds=2, outputs=1, categorical_count=1, branching=0.8
):
    """Lopsided trees that repeat features. The first `categories` features have categories."""
    random = np.random.default_rng(seed)
    tables = [random.integers(0, 4, size) for size in (CATEGORY_COUNT, CATEGORY_COUNT, 4)]

    def grow(height, is_spine):
        if height == 0 or not (is_spine or random.random() < branching):
            return leaf(random.normal(), random.choice([0.0, 1e-6, 1, 2, 5, 40, 300]))
        feature, spine = int(random.integers(features)), random.integers(2)
        children = [grow(height - 1, is_spine and side == spine) for side in range(2)]
        fields = {"missing_left": random.random() < 0.5}
        if feature < categorical_count:
            fields["category_table"] = random.integers(len(tables))
            return split(feature, random.choice([1.5, 2.5]), *children, **fields)
        return split(feature, random.choice([-np.inf, -1, -0.5, 0, 0.5, 1]), *children, **fields)

    types = (CATEGORY,) * categorical_count + (NUMBER,) * (features - categorical_count)
    categories = tuple(tuple(range(CATEGORY_COUNT)) if kind == CATEGORY else None for kind in types)
    roots = [grow(depth, True) for _ in range(rounds * outputs)]
    return model_of(roots, Schema(None, types, categories), tables, random.normal(size=outputs))


def random_rows(seed, model, count):
    random = np.random.default_rng(seed)
    rows = np.round(random.normal(size=(count, model.schema.feature_count)), 1)
    rows[random.random(rows.shape) < 0.03] = -np.inf
    for feature in model.schema.category_features:
        rows[:, feature] = random.integers(CATEGORY_COUNT, size=count)
    rows[random.random(rows.shape) < 0.15] = np.nan
    return rows


def goes_left(forest, node, value):
    if node["category_table"] != NO_TABLE and not np.isnan(value):
        table = forest.category_tables[node["category_table"]]
        value = (table[int(value)] if value < len(table) else 0) or np.nan
    return node["missing_left"] if np.isnan(value) else value < node["threshold"]


def expected_margin(model, row, known):
    """[outputs]: the mean margin when splits on features outside `known` follow the covers."""

    def expect(nodes, index):
        node = nodes[index]
        left = node["left"]
        if left == LEAF:
            return node["value"]
        if node["feature"] in known:
            return expect(nodes, left + (not goes_left(model.forest, node, row[node["feature"]])))
        total = nodes["hessian"][left : left + 2].sum()
        share = nodes["hessian"][left] / total if total else 0.5
        return share * expect(nodes, left) + (1 - share) * expect(nodes, left + 1)

    margin = model.intercepts.copy()
    for tree, output in enumerate(model.forest.trees["output"]):
        margin[output] += expect(model.forest.tree_nodes(tree), 0)
    return margin
