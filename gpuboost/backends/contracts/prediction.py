"""Walking rows down finished trees."""

from typing import Any, Protocol, TypeAlias

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.model.forest import Forest

PreparedForest: TypeAlias = Any  # opaque, and good only on the backend that made it


class Prediction(Protocol):
    """Features of either float type are compared with the float64 thresholds exactly."""

    def prepare(self, forest: Forest, output_count: int) -> PreparedForest:
        """The forest in the form that this backend walks. Each tree adds to its own `output`."""

    def write_margins(
        self,
        forest: PreparedForest,
        chunk: FeatureChunk,
        intercepts: Array,
        base_margin: Array | None,
        margins: Array,
    ) -> None:
        """Write ((base margin + intercept) + tree 0) + tree 1 ... for the chunk's rows.

        `intercepts` is float64 [outputs]. `base_margin` and `margins` are float64
        [outputs, rows of all chunks].
        """

    def write_leaves(self, forest: PreparedForest, chunk: FeatureChunk, leaves: Array) -> None:
        """Write where in each tree the chunk's rows end, to float32 [rows of all chunks, trees]."""
