"""The Booster's methods that look inside its trees."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuboost.explain import dump, importance, table
from gpuboost.explain.rules import shown_thresholds
from gpuboost.model.forest import NO_TABLE
from gpuboost.model.model import Model
from gpuboost.model.structure import ScoreParts, score_parts


class ExplainsModel(ABC):
    @property
    @abstractmethod
    def model(self) -> Model: ...

    def structure_score(self, tree: int = 0) -> float:
        """The objective that growing this tree minimised; lower is better."""
        return self.structure_score_parts(tree).total

    def structure_score_parts(self, tree: int = 0) -> ScoreParts:
        """The structure score's `loss` and `complexity`."""
        return score_parts(self.model.forest, tree)

    def trees_to_dataframe(self, fmap: Any = "") -> Any:
        """A row per node: XGBoost's columns, and Depth, G, H, Weight and Score."""
        return table.trees_to_dataframe(self.model, fmap)

    def get_dump(
        self, fmap: Any = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Each tree as "text", "json", "dot" or "mermaid"."""
        return dump.get_dump(self.model, fmap, with_stats, dump_format)

    def dump_model(
        self, fout: Any, fmap: Any = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write `get_dump` to a path or an open file. A dump cannot be loaded back."""
        dump.dump_model(self.model, fout, fmap, with_stats, dump_format)

    def get_score(self, fmap: Any = "", importance_type: str = "weight") -> dict[str, float]:
        """Each used feature's "weight", "gain", "cover", "total_gain" or "total_cover"."""
        return importance.get_score(self.model, importance_type, fmap)

    def get_fscore(self, fmap: Any = "") -> dict[str, float]:
        """How many splits use each feature."""
        return self.get_score(fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: Any = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """The upper edge and count of each non-empty bin of a feature's thresholds."""
        names, nodes = self.model.schema.display_names, self.model.within().forest.nodes
        if feature not in names:
            raise ValueError(f"the model has no feature {feature!r}")
        splits = nodes[nodes["feature"] == names.index(feature)]
        if (splits["category_table"] != NO_TABLE).any():
            raise ValueError(f"{feature!r} is categorical, so its splits have no thresholds")
        thresholds = splits["threshold"][np.isfinite(splits["threshold"])]
        thresholds = shown_thresholds(self.model.schema, thresholds)
        distinct = len(np.unique(thresholds))
        counts, edges = np.histogram(thresholds, max(min(distinct, bins or distinct), 1))
        histogram = np.column_stack([edges[1:], counts])[counts > 0]
        if not as_pandas:
            return histogram
        import pandas as pd  # optional, and slow to load

        return pd.DataFrame(histogram, columns=["SplitValue", "Count"])
