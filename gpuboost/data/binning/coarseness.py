"""Whether a table that kept only its bins can still be sent down a model's trees."""

import numpy as np

from gpuboost.data.binning.binned import BinnedTable
from gpuboost.data.input.schemas import match_columns
from gpuboost.data.input.source import Source
from gpuboost.model.forest import NO_TABLE
from gpuboost.model.model import Model


def check_bins_suffice(source: Source, model: Model) -> None:
    """Refuse a threshold inside a bin of several values: its rows might belong on either side."""
    assert isinstance(source.numbers, BinnedTable)
    cuts, nodes = source.numbers.cuts, model.forest.nodes
    splits = nodes[(nodes["category_table"] == NO_TABLE) & (nodes["threshold"] > -np.inf)]
    splits = splits[splits["feature"] >= 0]
    order = np.asarray(match_columns(source.names, len(source.types), model.schema))
    columns, numeric = order[splits["feature"]], np.array(source.schema.number_features, np.int64)
    is_binned = np.isin(columns, numeric)
    features, splits = np.searchsorted(numeric, columns[is_binned]), splits[is_binned]
    # A feature with more values than bins fills nearly all of them, if they are its own.
    is_coarse = (2 * cuts.edge_counts[features] > cuts.bin_limit) | source.borrows_cuts
    layout = cuts.layout
    own = np.stack([layout.feature.repeat(layout.bin_count - 2), layout.cuts], axis=1)
    wanted = np.stack([features, splits["threshold"]], axis=1)
    is_inside = is_coarse & ~np.isin(wanted.view(np.complex128), own.view(np.complex128))[:, 0]
    if is_inside.any():
        name = model.schema.display_names[splits["feature"][is_inside][0]]
        raise ValueError(
            f"This QuantileDMatrix kept only bins of {name!r}, and the model splits inside them, "
            "so its rows would reach the wrong leaves. Keep its table unchanged in a variable, use "
            "a DMatrix, or make the QuantileDMatrix with ref= the one that trained every round."
        )
