"""Draws the pictures of docs/structure-score.md into the current folder."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import gpuboost


def one_tree(columns: dict[str, list[float]], labels: list[float], **params) -> gpuboost.Booster:
    data = gpuboost.DMatrix(np.column_stack([*columns.values()]), labels, feature_names=[*columns])
    return gpuboost.train({"eta": 1, "max_depth": 1, "base_score": 0, **params}, data, 1)


def save(figure: plt.Figure, name: str) -> None:
    figure.savefig(name, dpi=120)
    plt.close(figure)
    print(f"Wrote {name}")


five_rows = one_tree({"x": [5, 10, 15, 20, 25]}, [2.18, 1.48, 0.08, -1.62, -2.12], gamma=1)
save(gpuboost.plot_tree(five_rows, with_stats=True).figure, "five-rows.png")

logistic = {"objective": "binary:logistic", "base_score": 0.5, "min_child_weight": 0}
exam = one_tree({"hours": [1, 2, 3, 4, 5, 6]}, [0, 0, 1, 0, 1, 1], **logistic)
save(gpuboost.plot_tree(exam, with_stats=True).figure, "logistic.png")

warnings.filterwarnings("ignore", "No tree could split")  # which is what this picture shows
pairs = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}, [4, -2, -4, 3]
trees = {
    "Trained with gamma 5": one_tree(*pairs, max_depth=2, reg_lambda=0, gamma=5),
    "Grown, then pruned at gamma 5": one_tree(*pairs, max_depth=2, reg_lambda=0).prune(gamma=5),
}
figure, axes = plt.subplots(1, 2, figsize=(6.6, 4.8), width_ratios=(1, 2.4), layout="constrained")
for ax, (title, booster) in zip(axes, trees.items(), strict=True):
    gpuboost.plot_tree(booster, with_stats=True, ax=ax)
    ax.set_title(title, fontsize=10)
    ax.set_anchor("N")
save(figure, "gamma-or-pruning.png")
