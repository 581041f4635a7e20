"""The names that scripts import from `xgboost.plotting`."""

from gpuboost.explain.plots import plot_importance, plot_tree, to_graphviz

__all__ = ["plot_importance", "plot_tree", "to_graphviz"]
