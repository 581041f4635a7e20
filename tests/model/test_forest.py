import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuboost.model.forest import NO_TABLE, Forest
from gpuboost.model.schema import Schema
from gpuboost.model.thresholds import absorb_float32_cast, float32_ceiling
from gpuboost.model.validation import check_shape
from tests.explain.forests import leaf, model_of, random_model, split


def described(forest):
    """Each node with its table's contents in place of the table's number."""
    names = [name for name in forest.nodes.dtype.names if name != "category_table"]
    tables = [
        None if table == NO_TABLE else forest.category_tables[table].tolist()
        for table in forest.nodes["category_table"]
    ]
    return forest.trees.tolist(), forest.nodes[names].tolist(), tables


def test_depths_and_parents():
    roots = [leaf(1.0), split(0, 1.0, leaf(1.0), split(0, 2.0, leaf(2.0), leaf(3.0)))]
    forest = model_of(roots, Schema.of_numbers(1)).forest
    assert forest.tree_starts.tolist() == [0, 1, 6]
    assert forest.parents.tolist() == [-1, -1, 1, 1, 3, 3]
    assert forest.node_depths.tolist() == [0, 0, 1, 1, 2, 2]
    assert forest.tree_depths.tolist() == [0, 2]


def test_selected_trees_concatenate_to_the_whole_and_share_their_tables():
    forest = random_model(0, rounds=6, categorical_count=3).forest
    joined = Forest.concatenate([forest.select([0]), Forest.empty(), forest.select(range(1, 6))])
    check_shape(joined)
    assert described(joined) == described(forest)
    assert len(joined.category_tables) == len(forest.category_tables)


def test_a_span_is_the_selection_and_is_made_once():
    forest = random_model(1, rounds=6, categorical_count=3).forest
    assert described(forest.span(2, 5)) == described(forest.select([2, 3, 4]))
    assert forest.span(2, 5) is forest.span(2, 5)


def test_a_pickle_leaves_out_what_is_cached():
    forest = random_model(2).forest
    size = len(pickle.dumps(forest))
    assert forest.tree_depths.max() == 5
    assert len(pickle.dumps(forest)) == size


def around(number):
    return np.array([np.nextafter(number, -np.inf), number, np.nextafter(number, np.inf)])


@given(st.floats(allow_nan=False))
def test_the_float32_ceiling_parts_float32_values_alike(threshold):
    ceiling = float32_ceiling(np.array([threshold]))[0]
    with np.errstate(over="ignore"):
        values = around(ceiling)
    assert values.dtype == np.float32
    assert ((values < ceiling) == (values.astype(np.float64) < threshold)).all()


@given(st.floats(allow_nan=False, width=32))
def test_an_absorbed_cast_parts_float64_values_alike(threshold):
    threshold = np.float32(threshold)
    edge = absorb_float32_cast(np.array([threshold]))[0]
    with np.errstate(over="ignore"):
        values = around(edge)
        assert ((values < edge) == (values.astype(np.float32) < threshold)).all()
