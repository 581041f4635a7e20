import numpy as np
import pytest

from gpuboost.explain.importance import get_score, importance_values
from gpuboost.explain.table import trees_to_dataframe
from gpuboost.model.schema import Schema
from tests.explain.examples import fruit_model
from tests.explain.forests import model_of


def test_each_node_is_a_row():
    table = trees_to_dataframe(fruit_model()).set_index("ID")
    assert list(table.index) == ["0-0", "0-1", "0-2", "0-3", "0-4", "1-0", "1-1", "1-2", "2-0"]
    assert list(table["Depth"]) == [0, 1, 1, 2, 2, 0, 1, 1, 0]
    route = ["Feature", "Yes", "No", "Missing", "Gain", "Cover", "Category"]
    assert list(table.loc["0-0", route]) == ["size", "0-1", "0-2", "0-2", 9, 8, None]
    assert list(table.loc["0-1", route]) == ["fruit", "0-4", "0-3", "0-3", 2, 4, ["banana"]]
    assert list(table.loc["0-3", ["Feature", "Gain", "G", "H", "Weight"]]) == ["Leaf", -1, 4, 3, -1]
    assert table.loc["0-3", ["Split", "Yes", "No", "Missing", "Category"]].isna().all()
    assert table["Split"].dropna().to_dict() == {"0-0": 2.5, "1-0": -np.inf}
    np.testing.assert_allclose(table["Score"], -(table["G"] ** 2) / (table["H"] + 1) / 2)


def test_a_model_without_trees_gives_the_columns_alone():
    model = model_of([], Schema.of_numbers(2))
    table = trees_to_dataframe(model)
    assert table.empty
    assert list(table.columns) == list(trees_to_dataframe(fruit_model()).columns)
    assert get_score(model, "gain") == {}
    assert list(importance_values(model, "total_gain")) == [0, 0]


@pytest.mark.parametrize(
    ("kind", "size", "fruit"),
    [
        ("weight", 2, 1),
        ("gain", 5, 2),
        ("cover", 7, 4),
        ("total_gain", 10, 2),
        ("total_cover", 14, 4),
    ],
)
def test_importance_by_hand(kind, size, fruit):
    assert get_score(fruit_model(), kind) == {"size": size, "fruit": fruit}
    assert list(importance_values(fruit_model(), kind)) == [size, fruit, 0]


def test_an_unknown_importance_lists_the_known_ones():
    with pytest.raises(ValueError, match="weight, gain, cover, total_gain, total_cover"):
        get_score(fruit_model(), "split")
