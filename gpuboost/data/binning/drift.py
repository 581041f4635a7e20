"""Cuts of each fold's own, for features that drift between its training and test rows.

Shared cuts are finer or coarser there than those of a fit on the training rows alone, which can
flatter the score of time-ordered folds by a tenth.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import ANY_FOLD, COLUMN_BINS, BinLayout
from gpuboost.backends.contracts.workers import ALONE
from gpuboost.backends.protocol import Backend
from gpuboost.backends.storage import BinStore, store_columns
from gpuboost.data.binning.binned import BinnedTable, quantize
from gpuboost.data.binning.cuts import spread_rows
from gpuboost.data.input.fields import RowField
from gpuboost.data.input.tables import Table
from gpuboost.model.forest import joined_ranges, starts_of
from gpuboost.model.provenance import Provenance
from gpuboost.model.schema import Schema

LEAST_DRIFT = 0.2  # the Kolmogorov-Smirnov distance between a fold's training and test rows
LEAST_RUN = 16  # test rows in a row, on average
COMPARED_ROWS = 1 << 12
MOST_OWN_FEATURES = 256  # of all folds together, since every tree's histogram holds them


@dataclass(frozen=True, eq=False)
class FoldBins:
    """The bins of numbers, some of whose columns belong to one fold."""

    store: BinStore
    blurred: list[tuple[int, float]]  # as `Cuts.blurred`, of the folds' own thresholds

    def added_to(self, provenance: Provenance, schema: Schema) -> Provenance:
        blurred = frozenset((schema.number_features[place], at) for place, at in self.blurred)
        return provenance.joined(Provenance(blurred))


def may_drift(train: NDArray[np.bool_], test: NDArray[np.bool_]) -> bool:
    """Whether folds test rows that none trains on, or runs of rows. Random ones do neither."""
    unseen = test > train
    if (unseen.any(axis=0) > train.any(axis=0)).any():
        return True
    runs = np.count_nonzero(unseen[:, 1:] > unseen[:, :-1]) + np.count_nonzero(unseen[:, 0])
    return bool(0 < runs * LEAST_RUN <= np.count_nonzero(unseen))


def fold_bins(
    backend: Backend,
    numbers: Table,
    shared: BinnedTable,
    weights: RowField | None,
    sides: tuple[NDArray[np.bool_], NDArray[np.bool_]],
    max_bin: int,
) -> FoldBins | None:
    """`sides` are the folds' training rows and test rows. None if the shared bins serve."""
    layout, bins, train = shared.cuts.layout, shared.store.host_columns(), sides[0]
    drifts = _drifts(shared, bins, sides)
    most = np.argsort(-drifts, kind="stable")[: max(MOST_OWN_FEATURES // len(train), 1)]
    features = np.sort(most[drifts[most] > LEAST_DRIFT]).astype(np.int32)
    if not len(features):
        return None
    layouts, columns, blurred = [layout], [*bins], []
    for fold, rows in enumerate(train):
        own = RowField.read("weight", rows * (1.0 if weights is None else weights.host()[:, 0]))
        binned = quantize(backend, numbers.select(features.astype(np.int64)), own, max_bin, ALONE)
        of_fold = binned.cuts.layout
        folds = np.full(of_fold.column_count, fold, np.int32)
        layouts.append(replace(of_fold, feature=features[of_fold.feature], fold=folds))
        columns.extend(binned.store.host_columns())
        blurred += [(int(features[place]), at) for place, at in binned.cuts.blurred()]
    joined, order = _joined(layouts, features)
    return FoldBins(
        store_columns(backend, joined, np.stack([columns[at] for at in order])), blurred
    )


def _drifts(
    shared: BinnedTable, bins: NDArray[np.uint8], sides: Sequence[NDArray[np.bool_]]
) -> NDArray[np.float64]:
    """[features]: the most of any fold; 0 if a feature has bins to spare, so one for each value."""
    cuts, feature = shared.cuts, shared.cuts.layout.feature
    columns = np.flatnonzero(cuts.edge_counts[feature] > cuts.bin_limit // 2)

    def shares_through(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
        rows, _ = spread_rows(np.flatnonzero(mask), COMPARED_ROWS, ALONE)
        counts = [np.bincount(bins[column].take(rows), minlength=COLUMN_BINS) for column in columns]
        return np.asarray(np.reshape(counts, (-1, COLUMN_BINS)).cumsum(axis=1) / len(rows))

    drifts = np.zeros(cuts.feature_count)
    for train, test in zip(*sides, strict=True):
        distances = np.abs(shares_through(train) - shares_through(test)).max(axis=1)
        np.maximum.at(drifts, feature[columns], distances)
    return drifts


def _joined(
    layouts: Sequence[BinLayout], replaced: NDArray[np.int32]
) -> tuple[BinLayout, NDArray[np.intp]]:
    """All columns but the shared ones of the `replaced` features, and their places among all."""

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(layout, name) for layout in layouts])

    cut_counts = joined("bin_count") - 2
    order = np.argsort(-cut_counts, kind="stable")
    order = order[
        (joined("fold")[order] != ANY_FOLD) | ~np.isin(joined("feature")[order], replaced)
    ]
    by_column = ("bin_count", "category_table", "unordered", "set_price", "fold")
    layout = replace(
        layouts[0],
        feature=joined("feature")[order],
        cuts=joined("cuts")[joined_ranges(starts_of(cut_counts)[order], cut_counts[order])],
        **{name: joined(name)[order] for name in by_column},
    )
    return layout, order
