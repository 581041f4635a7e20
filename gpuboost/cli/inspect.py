"""`gpuboost inspect`: what is in a model file."""

from pathlib import Path
from typing import cast

from gpuboost.cli.describe import show_features, show_importance
from gpuboost.cli.output import new_file
from gpuboost.cli.terminal import listed, say
from gpuboost.explain.dump import get_dump
from gpuboost.model.file import read_model
from gpuboost.model.model import Model
from gpuboost.params import Params


def inspect_file(
    path: Path, importance: str, top: int, tree: int | None, plot: Path | None
) -> None:
    model = read_model(path)
    if tree is not None and tree >= model.forest.tree_count:
        raise ValueError(
            f"--tree counts from 0, and the model has {model.forest.tree_count} trees."
        )
    if plot is not None:
        with new_file(plot, [path]) as scratch:
            _draw(model, importance, top, tree, scratch)
        say(f"Saved {plot}")
    elif tree is not None:
        index = model.round_of(tree)
        dumps = get_dump(model.select_rounds([index]), "", True, "text")
        text = dumps[tree - model.round_starts[index]]
        for line in text.splitlines():
            say(line.replace("\t", "  "))
    else:
        _show_summary(model)
        show_importance(model, importance, top)


def _show_summary(model: Model) -> None:
    target = model.attributes.get("target")
    say(f"Model:    {model.params.objective}" + (f" for {target!r}" if target else ""))
    if model.classes is not None:
        say(f"Classes:  {listed([str(label) for label in model.classes.tolist()])}")
    best = "" if model.best_score is None else f", best score {model.best_score:.5g}"
    say(
        f"Trees:    {model.forest.tree_count:,} in {model.round_count:,} rounds, "
        f"{model.forest.is_leaf.sum():,} leaves{best}"
    )
    defaults = {**Params().to_dict(), "objective": model.params.objective}
    settings = model.params.to_dict().items()
    changed = [f"{name}={value}" for name, value in settings if value != defaults[name]]
    say(f"Settings: {', '.join(changed) or 'the defaults'}")
    schema = model.schema.as_given
    show_features(dict(zip(schema.display_names, schema.feature_types, strict=True)))


def _draw(model: Model, importance: str, top: int, tree: int | None, path: Path) -> None:
    from matplotlib.figure import Figure

    from gpuboost.explain.plots import plot_importance, plot_tree

    if tree is None:
        axes = plot_importance(model, importance_type=importance, max_num_features=top)
    else:
        axes = plot_tree(model, tree_idx=tree)
    cast(Figure, axes.figure).savefig(path, bbox_inches="tight", dpi=150)
