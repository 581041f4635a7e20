"""Both backends against a walk in plain Python."""

import gc
from dataclasses import replace

import numpy as np
import pytest

from gpuboost.backends import select
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.cpu import prediction as cpu_prediction
from gpuboost.backends.cuda import prediction_nodes
from gpuboost.model.forest import LEAF
from gpuboost.model.schema import CATEGORY, Schema
from gpuboost.predict.inference import predict_leaves, predict_margins
from tests.explain.forests import goes_left, leaf, model_of, random_model, random_rows, split


@pytest.fixture(autouse=True)
def few_rows_walk_in_bits(monkeypatch):
    monkeypatch.setattr(cpu_prediction, "ROWS_PER_TREE", 400)
    monkeypatch.setattr(cpu_prediction, "ROWS_PER_SLOT", 0)


def chunks_of(backend, rows, size=10**9, order="C"):
    for start in range(0, len(rows), size):
        part = np.array(rows[start : start + size], order=order)
        strides = (part.shape[1], 1) if order == "C" else (1, len(part))
        values = backend.upload(part.ravel(order)) if backend.on_gpu else part
        yield FeatureChunk(values, start, len(part), part.shape[1], *strides)


def margins_on(backend, model, rows, base_margin=None, rounds=None, **layout):
    base = None if base_margin is None else backend.upload(base_margin)
    chunks = chunks_of(backend, rows, **layout)
    return backend.download(predict_margins(backend, model, chunks, len(rows), base, rounds))


def leaves_on(backend, model, rows, **layout):
    chunks = chunks_of(backend, rows, **layout)
    return backend.download(predict_leaves(backend, model, chunks, len(rows)))


def walked(model, rows, start=None):
    forest = model.forest
    margins = np.tile(model.intercepts[:, None], len(rows)) if start is None else start.copy()
    leaves = np.zeros((len(rows), forest.tree_count), np.float32)
    for tree in range(forest.tree_count):
        nodes = [
            dict(zip(node.dtype.names, node.item(), strict=True))
            for node in forest.tree_nodes(tree)
        ]
        for index, row in enumerate(rows.tolist()):
            at = 0
            while (node := nodes[at])["left"] != LEAF:
                at = node["left"] + (not goes_left(forest, node, row[node["feature"]]))
            margins[forest.trees["output"][tree], index] += node["value"]
            leaves[index, tree] = at
    return margins, leaves


def assert_walks_alike(backend, model, rows, **layout):
    margins, leaves = walked(model, rows)
    assert margins_on(backend, model, rows, **layout).tobytes() == margins.tobytes()
    np.testing.assert_array_equal(leaves_on(backend, model, rows, **layout), leaves)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("row_count", "shape"),
    [
        (1, {"features": 1, "depth": 1, "rounds": 1, "categorical_count": 0}),
        (1, {"features": 4, "depth": 14, "rounds": 40, "branching": 0.4}),
        (2, {"features": 31, "rounds": 37, "categorical_count": 0}),
        (33, {"features": 33, "rounds": 9, "outputs": 3}),
        (70, {"features": 600, "depth": 7, "rounds": 14, "categorical_count": 0}),
        (450, {"features": 3, "depth": 4, "rounds": 7, "outputs": 2, "categorical_count": 2}),
        (700, {"features": 6, "depth": 40, "rounds": 5, "branching": 0.3}),
        (2100, {"features": 5, "depth": 10, "rounds": 5, "categorical_count": 0}),
    ],
)
def test_margins_and_leaves_equal_a_plain_walk(backend, row_count, shape, dtype):
    model = random_model(row_count, **shape)
    assert_walks_alike(backend, model, random_rows(1, model, row_count).astype(dtype))


@pytest.mark.parametrize("order", ["C", "F"])
def test_chunks_and_layout_change_nothing(backend, order):
    model = random_model(3, rounds=5, outputs=2)
    assert_walks_alike(backend, model, random_rows(2, model, 500), size=401, order=order)


def test_blocks_and_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(cpu_prediction, "BLOCK_ROWS", 400)
    model = random_model(4, rounds=3, outputs=2)
    assert_walks_alike(select.select_backend("cpu", 2), model, random_rows(2, model, 2500))


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_values_meet_float64_thresholds_exactly(backend, dtype, copies):
    tiny, huge = float(np.finfo(np.float32).smallest_subnormal), float(np.finfo(np.float32).max)
    sizes = [0.0, 5e-324, tiny / 2, tiny, 1.5 * tiny, 2 * tiny, 1e-38, 0.1, float(np.float32(0.1))]
    sizes += [2.0**24, 2.0**24 + 1, huge, huge * (1 + 1e-12), 1e300, np.inf]
    numbers = sizes + [-size for size in sizes]
    roots = [
        split(0, threshold, leaf(1.0), leaf(2.0), missing_left=side)
        for threshold in numbers
        for side in (False, True)
    ]
    with np.errstate(over="ignore"):
        rows = np.array([*numbers, np.nan, -np.nan] * copies).astype(dtype)[:, None]
    assert_walks_alike(backend, model_of(roots, Schema.of_numbers(1)), rows)


def test_levels_are_right_across_byte_and_word_edges(backend):
    random = np.random.default_rng(0)
    tables = [random.integers(0, 256, size) for size in (31, 32, 33, 64, 255, 256, 257, 1000)]
    roots = [
        split(0, threshold, leaf(1.0), leaf(2.0), missing_left=side, category_table=table)
        for table in range(len(tables))
        for threshold, side in [
            (-np.inf, True),
            (1, False),
            (2, True),
            (127.5, False),
            (255, True),
            (300, False),
        ]
    ]
    model = model_of(roots, Schema(None, (CATEGORY,), (tuple(range(1001)),)), tables)
    rows = np.array([np.nan, *range(300), *range(900, 1001)], np.float32)[:, None]
    assert_walks_alike(backend, model, rows)
    assert_walks_alike(backend, model, rows[:70].astype(np.float64))


def test_rows_too_wide_for_shared_memory(backend):
    features = np.arange(1000)
    roots = [
        split(a, 0.0, split(b, 0.0, leaf(1.0), leaf(2.5)), split(c, 0.0, leaf(4.0), leaf(0.1)))
        for a, b, c in features[:999].reshape(-1, 3)
    ]
    model = model_of(roots, Schema.of_numbers(1000))
    assert_walks_alike(backend, model, random_rows(0, model, 35))


def test_the_base_margin_comes_before_the_intercept_and_the_trees(backend):
    model = replace(random_model(5, rounds=6, outputs=2), needs_base_margin=True)
    rows, base = random_rows(0, model, 40), np.random.default_rng(0).normal(size=(2, 40)) * 1e3
    expected, _ = walked(model, rows, base + model.intercepts[:, None])
    assert margins_on(backend, model, rows, base, size=25).tobytes() == expected.tobytes()


@pytest.mark.parametrize("row_count", [1, 40, 410])
def test_each_tree_adds_to_the_output_that_it_names(backend, row_count):
    model = random_model(8, depth=2, rounds=4, outputs=3)
    model.forest.trees["output"] = [2, 2, 0, 2, 2, 2, 2, 0, 2, 2, 2, 2]
    assert_walks_alike(backend, model, random_rows(0, model, row_count))


def test_a_range_of_rounds_uses_those_trees_alone(backend):
    model = random_model(6, rounds=6, outputs=2)
    rows = random_rows(0, model, 9)
    expected, _ = walked(model.select_rounds([2, 3, 4]), rows)
    np.testing.assert_array_equal(margins_on(backend, model, rows, rounds=range(2, 5)), expected)


@pytest.mark.parametrize("row_count", [0, 3, 500])
def test_forests_with_no_split_or_no_tree(backend, row_count):
    model = model_of([leaf(0.25), leaf(1.0)], Schema.of_numbers(2))
    rows = np.zeros((row_count, 2), np.float32)
    assert_walks_alike(backend, model, rows)
    assert_walks_alike(backend, model.select_rounds([]), rows)


def test_a_forest_is_uploaded_once_and_freed_with_its_model(emulator):
    model = random_model(7, rounds=8)
    rows = random_rows(0, model, 10)
    margins_on(emulator, model, rows, rounds=range(5))
    emulator.counters.reset()
    margins_on(emulator, model, rows, rounds=range(5))
    assert emulator.counters.bytes_uploaded == rows.nbytes + model.intercepts.nbytes
    assert emulator.counters.launches == 1
    gc.disable()
    try:
        del model
        assert emulator.counters.live_bytes == 0
    finally:
        gc.enable()


def test_a_first_prediction_leaves_the_nodes_to_the_gpu(emulator):
    model = random_model(7, rounds=8)
    margins_on(emulator, model, random_rows(0, model, 10))
    assert emulator.counters.launches == 3
    assert emulator.counters.synchronisations == 2  # for the survey, and for the margins
    assert not {"is_leaf", "left_children", "nodes_by_depth"} & vars(model.forest).keys()


def test_a_large_forest_is_encoded_in_runs_of_trees(emulator, monkeypatch):
    model = random_model(7, rounds=9, outputs=2)
    monkeypatch.setattr(prediction_nodes, "RUN_BYTES", model.forest.nodes.nbytes // 4)
    assert_walks_alike(emulator, model, random_rows(0, model, 20))
    assert emulator.counters.kernels["encode_nodes"] >= 3
