"""How partitions are shared out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

partitions = pytest.importorskip("gpuboost.dask.partitions", exc_type=ImportError)


def runs_of(sizes, most, queries=None):
    extents = map(partitions.Extent, sizes, queries or [None] * len(sizes))
    return [sizes[run] for run in partitions.even_runs(list(extents), most)]


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=12), st.integers(1, 6))
def test_runs_keep_the_order_and_leave_no_worker_without_rows(sizes, most):
    runs = runs_of(sizes, most)
    assert [size for run in runs for size in run] == sizes
    assert len(runs) == min(most, len(sizes))
    assert all(runs)


def test_runs_are_even_in_rows():
    assert runs_of([5, 5, 5, 5, 20, 9, 11], 3) == [[5, 5, 5, 5], [20], [9, 11]]


def test_a_query_is_not_cut():
    assert runs_of([1, 2, 3], 3, [(0, 1), (1, 2), (3, 4)]) == [[1, 2], [3]]
