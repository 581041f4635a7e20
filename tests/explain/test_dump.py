import html
import io
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from gpuboost.explain.dump import dump_model, get_dump
from gpuboost.explain.wording import name_lines, threshold_text
from gpuboost.model.schema import DATE, DURATION, NUMBER, Schema
from tests.explain.examples import AWKWARD_NAMES, fruit_model, named_model
from tests.explain.forests import (
    expected_margin,
    leaf,
    model_of,
    random_model,
    random_rows,
    split,
)

each_name = pytest.mark.parametrize("name", AWKWARD_NAMES)


def test_text_is_laid_out_as_xgboosts():
    assert get_dump(fruit_model(), with_stats=True) == [
        "0:[size<2.5] yes=1,no=2,missing=2,gain=9,cover=8\n"
        '\t1:[fruit:{"banana"}] yes=4,no=3,missing=3,gain=2,cover=4\n'
        "\t\t3:leaf=-1,cover=3\n"
        "\t\t4:leaf=0.25,cover=1\n"
        "\t2:leaf=2,cover=4\n",
        "0:[size<-inf] yes=1,no=2,missing=1,gain=1,cover=6\n"
        "\t1:leaf=0.5,cover=1\n"
        "\t2:leaf=-0.125,cover=5\n",
        "0:leaf=0.75,cover=8\n",
    ]
    assert get_dump(fruit_model())[2] == "0:leaf=0.75\n"


@pytest.mark.parametrize("seed", range(4))
def test_following_the_json_dump_gives_the_margin(seed):
    model = random_model(seed, categorical_count=2, rounds=4)
    dump = get_dump(model, with_stats=bool(seed % 2), dump_format="json")
    trees = [json.loads(tree, parse_constant=pytest.fail) for tree in dump]
    for row in random_rows(seed, model, 40):
        margin = model.intercepts[0]
        for node in trees:
            while "leaf" not in node:
                value, condition = row[int(node["split"][1:])], node["split_condition"]
                is_yes = value in condition if isinstance(condition, list) else value < condition
                way = node["missing" if np.isnan(value) else "yes" if is_yes else "no"]
                [node] = [child for child in node["children"] if child["nodeid"] == way]
            margin += node["leaf"]
        assert margin == expected_margin(model, row, range(len(row)))[0]


def test_mermaid_is_a_flowchart_that_says_missing_in_words():
    assert get_dump(fruit_model(), dump_format="mermaid")[1] == (
        "flowchart TB\n"
        '    n0("node 0<br/>size is missing")\n'
        '    n0 -->|"yes, missing"| n1["node 1<br/>leaf=0.5"]\n'
        '    n0 -->|"no"| n2["node 2<br/>leaf=-0.125"]\n'
    )


@pytest.mark.parametrize("dump_format", ["text", "json", "dot", "mermaid"])
def test_depth_has_no_limit(dump_format):
    node = leaf(7.0)
    for depth in range(1200):
        node = split(0, depth, leaf(1.0), node)
    [dump] = get_dump(model_of([node], Schema.of_numbers(1)), dump_format=dump_format)
    assert dump.count("leaf") == 1201


@each_name
def test_names_stay_text_in_text_and_json(name):
    assert len(get_dump(named_model(name))[0].splitlines()) == 3
    root = json.loads(get_dump(named_model(name), dump_format="json")[0])
    assert (root["split"], root["split_condition"]) == (name, [name])


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@each_name
def test_names_stay_text_in_dot(name):
    [source] = get_dump(named_model(name), dump_format="dot")
    drawn = subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, check=True)
    texts = [text.text for text in ElementTree.fromstring(drawn.stdout).iterfind(".//{*}text")]
    shown = name.replace("\n", "\\n")
    assert f"{shown} in {{{shown}}}" in " ".join(texts)


@each_name
def test_names_stay_text_in_mermaid(name):
    _, root, _, _ = get_dump(named_model(name), dump_format="mermaid")[0].splitlines()
    label = root.removeprefix('    n0("node 0<br/>').removesuffix('")').replace("<br/>", " ")
    assert not set(re.sub(r"#\d+;", "", label)) & set('"<>&$`*_#;[]{}\\')
    shown = name.replace("\n", "\\n")
    assert html.unescape(label.replace("#", "&#")) == f"{shown} in {{{shown}}}"


def test_dump_model_writes_to_a_path_or_a_file(tmp_path):
    dump_model(named_model("цена"), tmp_path / "trees.json", dump_format="json")
    assert json.loads((tmp_path / "trees.json").read_bytes())[0]["split"] == "цена"
    dump_model(fruit_model(), file := io.StringIO())
    assert file.getvalue().endswith("booster[2]:\n0:leaf=0.75\n")


def test_an_unknown_format_leaves_the_old_file(tmp_path):
    (path := tmp_path / "trees").write_text("old")
    with pytest.raises(ValueError, match="dump_format must be one of text, json, dot, mermaid"):
        dump_model(fruit_model(), path, dump_format="yaml")
    assert path.read_text() == "old"


def test_a_feature_map_renames_features(tmp_path):
    (path := tmp_path / "fmap.txt").write_text("0\tweight in kg\tq\r\n1 kind i\n\n2 c int\n")
    assert get_dump(fruit_model(), fmap=path)[0].startswith("0:[weight in kg<2.5]")
    path.write_text("0 a q\n1 b q\n")
    with pytest.raises(ValueError, match="must give 3 different names"):
        get_dump(fruit_model(), fmap=path)
    path.write_text("1 a q\n")
    with pytest.raises(ValueError, match="expected index 0"):
        get_dump(fruit_model(), fmap=path)


@pytest.mark.parametrize(
    ("threshold", "kind", "text"),
    [
        (0.123456789, NUMBER, "0.123457"),
        (float(np.float32(0.1)), NUMBER, "0.1"),
        (float(np.float32(326.3)), NUMBER, "326.3"),
        (float(np.float32(70.1)), NUMBER, "70.1"),
        (1.000001, NUMBER, "1.000001"),
        (20240131.5, NUMBER, "20240131.5"),
        (2.0**53 - 1, NUMBER, "9007199254740991"),
        (1e300, NUMBER, "1e+300"),
        (np.inf, NUMBER, "inf"),
        (86400.0 * 365, DATE, "1971-01-01"),
        (1700000000.0, DATE, "2023-11-14 22:13:20"),
        (1e18, DATE, "1e+18"),
        (-5400.0, DURATION, "-1:30:00"),
    ],
)
def test_a_short_threshold_does_not_mislead(threshold, kind, text):
    assert threshold_text(threshold, kind) == text


def test_long_names_break_between_words():
    assert name_lines("CustomerLifetimeValuePredicted_by marketing", width=22) == [
        "CustomerLifetimeValue",
        "Predicted_by marketing",
    ]
    lines = name_lines("start" + "x" * 500 + "end", width=10, lines=2)
    assert lines == ["startxxxxx", "…xxxxxxend"]
