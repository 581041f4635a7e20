"""Tables whose partitions lie on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Client

from gpuboost.dask.partitions import (
    Extent,
    delayed_parts,
    even_runs,
    usable_client,
    without_rows,
)
from gpuboost.data.matrix import check_options
from gpuboost.params import Params
from gpuboost.runtime.positional import by_position


@dataclass(frozen=True)
class Reading:
    """How a worker makes a matrix of its partitions."""

    options: dict[str, Any]
    max_bin: int | None = None


class DaskDMatrix:
    """Dask arrays or frames, partitioned alike. Their partitions are computed at once, and kept.

    The arguments are `DMatrix`'s. Weights are given for each row, and queries by `qid`.
    """

    @by_position(
        "weight base_margin missing silent feature_names feature_types group qid "
        "label_lower_bound label_upper_bound feature_weights enable_categorical"
    )
    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        group: None = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        **options: Any,
    ) -> None:
        check_options(options)
        if group is not None:
            raise ValueError("On Dask, name each row's query with qid in place of group.")
        client = usable_client(client)
        fields = {"label": label, "weight": weight, "base_margin": base_margin, "qid": qid}
        fields |= {"label_lower_bound": label_lower_bound, "label_upper_bound": label_upper_bound}
        delayed = delayed_parts({"data": data, **fields})
        if data.ndim != 2:
            raise ValueError(f"data must have rows and columns, not {data.ndim} dimension(s).")
        parts = client.compute(delayed)
        extents = client.gather(client.map(Extent.of, parts))
        kept = [index for index, extent in enumerate(extents) if extent.row_count] or [0]
        self.parts: list[Any] = [parts[index] for index in kept]  # futures
        self.extents: list[Extent] = [extents[index] for index in kept]
        self.no_rows = client.submit(without_rows, self.parts[0])
        self.reading = Reading(
            {"missing": missing, "feature_names": feature_names, "feature_types": feature_types}
        )
        if (weights := options.get("feature_weights")) is not None:
            self.reading.options["feature_weights"] = np.asarray(weights)
        self._column_count = int(data.shape[1])

    def num_row(self) -> int:
        return sum(extent.row_count for extent in self.extents)

    def num_col(self) -> int:
        return self._column_count

    def shares(self, most: int) -> list[list[Any]]:
        """Futures for up to `most` workers. Rows keep their order, as sampling depends on it."""
        return [self.parts[run] for run in even_runs(self.extents, most)]


class DaskQuantileDMatrix(DaskDMatrix):
    """As `DaskDMatrix`, with a `max_bin` that must be that of training.

    An evaluation set always shares the training matrix's bins, with or without `ref`.
    """

    @by_position(
        "weight base_margin missing silent feature_names feature_types max_bin ref group "
        "qid label_lower_bound label_upper_bound feature_weights enable_categorical "
        "max_quantile_batches"
    )
    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        **arguments: Any,
    ) -> None:
        if ref is not None and not isinstance(ref, DaskDMatrix):
            raise TypeError(f"ref must be the training matrix, not {type(ref).__name__}.")
        Params.parse({"max_bin": max_bin})
        super().__init__(client, data, label, **arguments)
        self.reading = Reading(self.reading.options, max_bin)
