import itertools
import sys

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from gpuboost.explain.plots import (
    plot_importance,
    plot_learning_curve,
    plot_tree,
    to_graphviz,
    to_mermaid,
)
from tests.explain.examples import AWKWARD_NAMES, drawn_texts, fruit_model, named_model, wordy_model
from tests.explain.forests import random_model


def assert_nothing_collides(ax):
    ax.figure.canvas.draw()
    boxes = [path.get_extents(ax.transData) for path in ax.collections[0].get_paths()]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    answers = []
    for text in ax.texts:
        extent = text.get_window_extent()
        assert ax.figure.bbox.contains(*extent.min) and ax.figure.bbox.contains(*extent.max)
        if text.get_text().split(",")[0] in ("yes", "no"):
            assert not extent.count_overlaps(boxes + answers)
            answers.append(extent)
        else:
            assert any(box.contains(*extent.min) and box.contains(*extent.max) for box in boxes)


@pytest.mark.parametrize("rankdir", ["TB", "LR"])
def test_a_deep_tree_with_long_names_is_readable(rankdir, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    ax = plot_tree(wordy_model(), rankdir=rankdir, with_stats=True)
    assert_nothing_collides(ax)
    assert max(ax.figure.get_size_inches()) < 24
    assert min(text.get_fontsize() for text in ax.texts) > 8
    assert "1,000 of 3,000 categories" in [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("rankdir", ["TB", "LR", "BT", "RL"])
def test_text_follows_a_resized_figure(rankdir):
    _, ax = plt.subplots(figsize=(3, 2))
    assert plot_tree(random_model(1, depth=4, branching=0.5), ax=ax, rankdir=rankdir) is ax
    ax.figure.canvas.draw()
    small = ax.texts[0].get_fontsize()
    ax.figure.set_size_inches(15, 10)
    assert_nothing_collides(ax)
    assert ax.texts[0].get_fontsize() == pytest.approx(5 * small, rel=0.01)


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text(name):
    shown = name.replace("\n", "\\n")
    assert f"{shown} in {{{shown}}}" in " ".join(drawn_texts(plot_tree(named_model(name))))
    assert shown in drawn_texts(plot_importance(named_model(name)))
    texts = drawn_texts(plot_learning_curve({f"_{name}": {name: [2.0, 1.0]}}))
    assert {shown, f"_{shown}"} <= set(texts)


def test_the_tree_is_chosen_by_either_name():
    for choice in ({"tree_idx": 2}, {"num_trees": 2}, {"tree_idx": 2, "num_trees": 2}):
        assert drawn_texts(plot_tree(fruit_model(), **choice)) == ["node 0", "leaf=0.75"]


def test_max_depth_keeps_the_top_of_a_large_tree():
    model = random_model(0, depth=11, rounds=1, branching=1)
    with pytest.raises(ValueError, match=r"4,095 nodes .* pass max_depth"):
        plot_tree(model)
    assert drawn_texts(plot_tree(model, max_depth=2)).count("(more below)") == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tree_idx": 3}, "no tree 3: the model has 3"),
        ({"tree_idx": -1}, "no tree -1"),
        ({"tree_idx": 1, "num_trees": 2}, "pass only one"),
        ({"rankdir": "up"}, "rankdir must be one of"),
        ({"max_depth": -1}, "max_depth must be 0 or more"),
    ],
)
@pytest.mark.parametrize("draw", [plot_tree, to_mermaid])
def test_bad_arguments_are_named(draw, arguments, message):
    with pytest.raises(ValueError, match=message):
        draw(fruit_model(), **arguments)


def test_another_kind_of_model_is_refused():
    with pytest.raises(TypeError, match=r"not builtins\.str"):
        plot_tree("model.json")


def test_graphviz_takes_xgboosts_options():
    pytest.importorskip("graphviz")
    graph = to_graphviz(
        fruit_model(),
        rankdir="LR",
        yes_color="green",
        leaf_node_params={"shape": "oval"},
        with_stats=True,
        size="4,4",
    )
    assert 'rankdir="LR" size="4,4"' in graph.source
    assert '0 -> 1 [label="yes" color="green"]' in graph.source
    assert r'2 [label="node 2\nleaf=2\nG=-10, H=4\nweight=2\nscore=-10" shape' in graph.source
    assert graph.source.count('shape="oval"') == 3


def test_importance_bars_are_ranked():
    ax = plot_importance({"a": 1, "b": 30, "c": 2.5}, max_num_features=2, values_format="{v:.2f}")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["c", "b"]
    assert [bar.get_width() for bar in ax.patches] == [2.5, 30]
    assert [text.get_text() for text in ax.texts] == ["2.50", "30.00"]
    with pytest.raises(ValueError, match="no tree of this model has a split"):
        plot_importance({})


def test_the_learning_curve_shows_one_metric_for_each_set():
    results = {"train": {"rmse": [3, 2], "mae": [2, 1]}, "valid": {"rmse": [4, 5], "mae": [3, 4]}}
    assert [list(line.get_ydata()) for line in plot_learning_curve(results).lines] == [
        [2, 1],
        [3, 4],
    ]
    assert list(plot_learning_curve(results, metric="rmse").lines[1].get_ydata()) == [4, 5]
    with pytest.raises(ValueError, match="one of rmse, mae"):
        plot_learning_curve(results, metric="auc")
    with pytest.raises(ValueError, match="no evaluation results"):
        plot_learning_curve({})


def test_cross_validation_gets_a_band():
    results = pd.DataFrame({"test-gamma-nloglik-mean": [3, 2], "test-gamma-nloglik-std": [1, 0.5]})
    ax = plot_learning_curve(results)
    assert ax.get_ylabel() == "gamma-nloglik"
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1.5, 2, 2.5, 4}
