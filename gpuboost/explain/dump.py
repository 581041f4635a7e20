"""Trees as text, JSON, dot and Mermaid. The first two are laid out as XGBoost's are."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from gpuboost.explain.diagram import dot_text, mermaid_text, tree_boxes
from gpuboost.explain.rules import depth_first, tree_rules
from gpuboost.explain.sources import FilePath, feature_names
from gpuboost.explain.wording import printable
from gpuboost.model.model import Model


def get_dump(
    model: Model, fmap: FilePath = "", with_stats: bool = False, dump_format: str = "text"
) -> list[str]:
    """One string for each tree."""
    if dump_format not in _WRITERS:
        raise ValueError(f"dump_format must be one of {', '.join(_WRITERS)}, not {dump_format!r}")
    write, names = _WRITERS[dump_format], feature_names(model, fmap)
    return [write(model, tree, names, with_stats) for tree in range(model.forest.tree_count)]


def dump_model(
    model: Model,
    fout: FilePath | TextIO,
    fmap: FilePath = "",
    with_stats: bool = False,
    dump_format: str = "text",
) -> None:
    """Write all trees to a path or an open text file. A dump cannot be loaded as a model."""
    trees = get_dump(model, fmap, with_stats, dump_format)
    if dump_format == "json":
        text = "[\n" + ",\n".join(trees) + "\n]\n"
    else:
        comment = {"text": "", "dot": "// ", "mermaid": "%% "}[dump_format]
        text = "".join(f"{comment}booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
    if hasattr(fout, "write"):
        fout.write(text)
    else:
        Path(fout).write_text(text, encoding="utf-8")


def _text(model: Model, tree: int, names: Sequence[str], with_stats: bool) -> str:
    rules = tree_rules(model, tree)
    amounts = model.forest.tree_nodes(tree)[["value", "gain", "hessian"]].tolist()
    lines = []
    for node, depth in depth_first(rules):
        rule, (value, gain, cover) = rules[node], amounts[node]
        if rule is None:
            line = f"leaf={_number(value)}"
        else:
            if rule.categories is None:
                question = f"<{_number(rule.threshold)}"
            else:
                question = ":{" + _quoted(rule.categories)[1:-1] + "}"
            line = f"[{printable(names[rule.feature])}{question}] "
            line += f"yes={rule.yes},no={rule.no},missing={rule.missing}"
            line += f",gain={_number(gain)}" if with_stats else ""
        line += f",cover={_number(cover)}" if with_stats else ""
        lines.append("\t" * depth + f"{node}:{line}\n")
    return "".join(lines)


def _json(model: Model, tree: int, names: Sequence[str], with_stats: bool) -> str:
    """Written node by node, because json.dumps would meet the recursion limit on a deep tree."""
    rules = tree_rules(model, tree)
    amounts = model.forest.tree_nodes(tree)[["value", "gain", "hessian"]].tolist()
    order = list(depth_first(rules))
    lines = []
    for (node, depth), (_, next_depth) in zip(order, [*order[1:], (0, 0)], strict=True):
        rule, (value, gain, cover) = rules[node], amounts[node]
        if rule is None:
            fields = f'"leaf": {_json_number(value)}'
        else:
            is_number = rule.categories is None
            fields = (
                f'"depth": {depth}, "split": {_quoted(names[rule.feature])}, "split_condition": '
                f"{_json_number(rule.threshold) if is_number else _quoted(rule.categories)}, "
                f'"yes": {rule.yes}, "no": {rule.no}, "missing": {rule.missing}'
            )
            fields += f', "gain": {_json_number(gain)}' if with_stats else ""
        fields += f', "cover": {_json_number(cover)}' if with_stats else ""
        closing = " }" + " ]}" * (depth - next_depth) + "," * (next_depth > 0)
        ending = closing if rule is None else ', "children": ['
        lines.append("  " * (depth + 1) + f'{{ "nodeid": {node}, {fields}{ending}')
    return "\n".join(lines)


def _number(value: float) -> str:
    """The shortest text that reads back as the same float64."""
    return repr(value).removesuffix(".0")


def _json_number(value: float) -> str:
    return _number(value).replace("inf", "1e999")  # JSON has no word for infinity


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _dot(model: Model, tree: int, names: Sequence[str], with_stats: bool) -> str:
    return dot_text(tree_boxes(model, tree, names, with_stats))


def _mermaid(model: Model, tree: int, names: Sequence[str], with_stats: bool) -> str:
    return mermaid_text(tree_boxes(model, tree, names, with_stats))


_WRITERS = {"text": _text, "json": _json, "dot": _dot, "mermaid": _mermaid}
