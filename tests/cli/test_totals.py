"""Totals are known by their arithmetic, whatever they are called."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.cli.columns import survey
from gpuboost.cli.files import TableFile
from gpuboost.cli.options import ReadOptions


@pytest.fixture
def row_count(tmp_path):
    def call(*frames):
        pd.concat(frames).to_csv(tmp_path / "data.csv", index=False)
        file = TableFile(tmp_path / "data.csv", [], ReadOptions())
        return survey(file, file.batches(file.names), dict.fromkeys(file.names)).row_count

    return call


def groups(*sizes):
    random = np.random.default_rng(0)
    return [
        pd.DataFrame({"key": f"g{n}x", "year": 2024, "sales": random.uniform(1, 99, size).round(2)})
        for n, size in enumerate(sizes)
    ]


def total(*frames, key="All"):
    return pd.DataFrame({"key": [key], "year": 2024, "sales": pd.concat(frames).sales.sum()})


@pytest.mark.parametrize("key", ["", "All", "Итого", "g0x"])
@pytest.mark.parametrize("order", [1, -1], ids=["below", "above"])
def test_subtotals_need_no_word(row_count, key, order):
    parts = [part for one in groups(9, 9, 9) for part in (one, total(one, key=key))[::order]]
    with pytest.raises(ValueError, match="subtotals"):
        row_count(*parts)


@pytest.mark.parametrize("sizes", [(1, 12, 1, 20), (2,) * 30])
def test_subtotals_of_small_groups_are_found(row_count, sizes):
    with pytest.raises(ValueError, match="subtotals"):
        row_count(*(part for one in groups(*sizes) for part in (one, total(one))))


def test_rounded_and_nested_subtotals_are_found(row_count):
    a, b, c, d = groups(30, 30, 30, 30)
    parts = [a, total(a), b, total(b), total(a, b), c, total(c), d, total(d), total(c, d)]
    with pytest.raises(ValueError, match="Rows 31 and 62"):
        row_count(*(part.round() for part in parts))


def test_a_total_is_found_among_the_rows(row_count):
    a, b = groups(50, 50)
    with pytest.raises(ValueError, match=r"Row 51 .* total"):
        row_count(a, total(a, b, key="World"), b)


def test_a_total_is_found_past_the_rows_that_are_kept(row_count, monkeypatch):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 500)
    monkeypatch.setattr("gpuboost.cli.totals.KEPT_CELLS", 100)
    [rows] = groups(200)
    with pytest.raises(ValueError, match=r"Row 201 .* total"):
        row_count(rows, total(rows))


@pytest.mark.parametrize(
    "table",
    [
        np.outer([1, 2, 3], np.arange(1, 30)),
        np.tile([1, 2, 4, 7], 50),
        2 ** np.arange(12),
        [10**6, *range(50), 10**6],
        np.random.default_rng(0).lognormal(0, 3, (30, 100)),
        np.random.default_rng(0).integers(-3, 4, (300, 20)),
        1000 + np.random.default_rng(0).random((3, 50)),
    ],
)
def test_rows_that_add_up_by_design_or_chance_are_data(row_count, table):
    assert row_count(pd.DataFrame(table).add_prefix("c")) == len(table)


def test_sums_that_are_data_can_be_kept(command):
    ledger = pd.concat(part for one in groups(9, 9, 9) for part in (one, total(one, key="paid")))
    ledger.to_csv("data.csv", index=False)
    line = "train data.csv --target sales --rounds 1"
    assert "--keep-totals" in command(line).error()
    assert command(f"{line} --keep-totals").status == 0
    ledger.replace("paid", "").to_csv("new.csv", index=False)
    assert len(command("predict model.json new.csv").table()) == 30


def test_subtotals_of_long_groups_are_found(row_count):
    with pytest.raises(ValueError, match="Rows 2,501 and 3,702"):
        row_count(*(part for one in groups(2500, 1200) for part in (one, total(one))))


def test_a_common_word_makes_no_subtotals(row_count):
    rooms = [1, 2, 3, 2, 2, 4, 3, 5, 1, 2]
    assert row_count(pd.DataFrame({"state": "Average", "rooms": rooms})) == 10


@pytest.mark.parametrize(
    ("rows", "is_refused"),
    [
        ("Good,1 Poor,2 Average,3", False),
        ("Good,10.01 Good,20.02 Poor,30.03 " * 9, False),
        ("Good,10.01 Good,20.02 Sum,30.03 " * 9, True),
    ],
)
def test_rows_of_categories_that_the_model_knows_are_predicted(command, rows, is_refused):
    frame = pd.DataFrame({"grade": ["Good", "Poor", "Average"], "x": 1})
    gb.train({}, gb.DMatrix(frame, [1, 2, 3]), 1).save_model("model.json")
    Path("new.csv").write_text("\n".join(["grade,x", *rows.split()]))
    assert ("total" in command("predict model.json new.csv").err) == is_refused
