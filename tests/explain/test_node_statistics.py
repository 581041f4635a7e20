"""What the boxes of a picture say of a node."""

import re

import numpy as np
import pytest

import gpuboost
from gpuboost.model.schema import Schema
from tests.explain.examples import drawn_texts
from tests.explain.forests import leaf, model_of, split
from tests.model.tasks import table


def boxes(model):
    """Each node's amounts, by the number that its box shows."""
    [dot] = gpuboost.Booster.from_model(model).get_dump(with_stats=True, dump_format="dot")
    found = re.findall(r'label="node (\d+)(.*?)"', dot.replace("\\n", " "))
    return {int(node): dict(re.findall(r"(\w+)=(\S+?),?(?: |$)", text)) for node, text in found}


def one_tree(row_count=300, **params):
    rows, signal = table(row_count)
    labels = signal > 1 if "objective" in params else signal
    return gpuboost.train({"max_depth": 3, **params}, gpuboost.DMatrix(rows, labels), 1)


def test_each_box_has_the_tables_number_and_its_weight_follows_from_its_sums():
    booster = one_tree(reg_lambda=3, base_score=0)
    shown, nodes = boxes(booster.model), booster.trees_to_dataframe().set_index("Node")
    assert sorted(shown) == sorted(nodes.index)
    for node, amounts in shown.items():
        g, h, weight = (float(amounts[key]) for key in ("G", "H", "weight"))
        assert [g, h] == pytest.approx(nodes.loc[node, ["G", "H"]].tolist(), rel=1e-3)
        assert weight == pytest.approx(-g / (h + 3), rel=2e-3)


@pytest.mark.parametrize("params", [{}, {"objective": "binary:logistic"}])
def test_the_root_under_a_fitted_intercept_shows_zeros(params):
    booster = one_tree(3000, **params)
    assert booster.model.forest.nodes["gradient"][0] != 0
    assert {"G=0", "weight=0", "score=0"} <= set(
        re.split(", |<br/>", gpuboost.to_mermaid(booster, with_stats=True, max_depth=0))
    )
    assert "weight=0" in drawn_texts(gpuboost.plot_tree(booster, with_stats=True, max_depth=0))


def test_noise_is_judged_by_the_trees_own_scale():
    def leaves(*values):
        root = split(0, 0, leaf(values[0]), split(0, 1, leaf(values[1]), leaf(values[2])))
        shown = boxes(model_of([root], Schema.of_numbers(1)))
        return [shown[node]["leaf"] for node in (1, 3, 4)]

    assert leaves(-1.0, 3e-9, 1.0) == ["-1", "0", "1"]
    assert leaves(-1e-9, 3e-9, 2e-9) == ["-1e-09", "3e-09", "2e-09"]
    assert leaves(1e11, -0.0, 0.5)[1:] == ["0", "0.5"]


def test_a_bounded_weight_or_a_refitted_leaf_is_no_noise():
    bounded, refitted = {**leaf(0.5), "gradient": 0.0}, {**leaf(0.0), "value": 7.0}
    shown = boxes(model_of([split(0, 0, bounded, refitted)], Schema.of_numbers(1)))
    assert (shown[1]["weight"], shown[2]["leaf"]) == ("0.5", "7")


def test_an_imported_tree_shows_only_what_its_file_held():
    unknown = {**leaf(2.0, 4), "gradient": np.nan, "weight": np.nan}
    shown = boxes(model_of([split(0, 0, unknown, unknown)], Schema.of_numbers(1)))
    assert (shown[0], shown[1]) == ({"H": "8", "gain": "1"}, {"leaf": "2", "H": "4"})
