"""How much GPU memory a fit will take, and a cap on what it may."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from gpuboost.backends.contracts.features import float_type
from gpuboost.backends.select import memory_limit as memory_limit
from gpuboost.backends.storage import Placement, placed_bytes
from gpuboost.backends.workspace import binner_bytes, upload_bytes
from gpuboost.boosting.memory_plan import FitMemory, FitShape, Width
from gpuboost.data.binning.cuts import sample_size, select_cuts_bytes
from gpuboost.data.binning.drift import MOST_OWN_FEATURES
from gpuboost.data.binning.sparse import is_few
from gpuboost.metrics import make_metric
from gpuboost.objectives import make_objective
from gpuboost.params import Params, Settings
from gpuboost.params.values import whole_between


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes of GPU memory, binning included. A fit takes the first layout that has room.

    Attributes:
        fast: the peak when memory is plentiful.
        tight: the least with which the bins stay on the GPU.
        paged: the least with which the fit runs at all, its bins coming from host memory.
    """

    fast: int
    tight: int
    paged: int


def estimate_memory(
    params: Settings | None,
    rows: int,
    features: int,
    *,
    eval_rows: Sequence[int] = (),
    scores_training: bool = False,
    weighted: bool = False,
    targets: int = 1,
    folds: int = 0,
    drifting: int = 0,
    dtype: DTypeLike = np.float32,
    entries: int | None = None,
) -> MemoryEstimate:
    """The GPU memory of a fit, from its shape alone. It needs no GPU.

    Features are taken to fill all their bins. Tables that are already on the GPU come on top.

    Args:
        eval_rows: the number of rows of each evaluation set.
        scores_training: whether the training matrix is among them too. Leave it out of `eval_rows`.
        weighted: whether the rows have weights.
        targets: the number of label columns.
        folds: the number of folds, for `cv`.
        drifting: how many features drift over time-ordered folds, each of which cuts them anew.
        dtype: that of the table.
        entries: how many a sparse table stores. Evaluation sets are taken to be as sparse, and
            values to differ: for flags or small counts, lower `max_bin` to their number.
    """
    settings = Params.parse(params)
    rows, features = whole_between(1)("rows", rows), whole_between(1)("features", features)
    targets, folds = whole_between(1)("targets", targets), whole_between(0)("folds", folds)
    evaluated = tuple(whole_between(0)("eval_rows", count) for count in eval_rows)
    objective = make_objective(settings, targets)
    drifting = min(whole_between(0)("drifting", drifting), features)
    drifting = min(drifting, max(MOST_OWN_FEATURES // max(folds, 1), 1))
    own_features = drifting * max(folds - 1, 0)
    width = Width.of_numbers(features + own_features, settings.max_bin)
    entry_counts = []
    if entries is not None and is_few(whole_between(0)("entries", entries), rows, features):
        keys = entries * Width.of_numbers(features, settings.max_bin).column_count // features
        entry_counts = [keys * count // rows for count in (rows, *evaluated)]
        width = Width.of_entries(features, settings.max_bin, entries)
    shape = FitShape(
        settings,
        row_count=rows,
        all_rows=rows,
        feature_count=features,
        tree_count=objective.output_count * max(folds, 1),
        member_count=max(folds, 1),
        eval_rows=evaluated,
        training_scores=2 if folds else int(scores_training),
        metrics=[make_metric(name, settings, objective) for name in settings.metric_names],
        entry_counts=entry_counts,
    )
    labels = (rows + sum(evaluated)) * 8 * (targets + weighted) + rows * 2 * folds
    value_bytes = float_type(np.dtype(dtype)).itemsize
    needs = []
    for placement in reversed(Placement):
        parallel = settings.num_parallel_tree if placement == Placement.FAST else 1
        fit = FitMemory(replace(shape, parallel=parallel), width, placement)
        # A sparse table's entries are binned on the host.
        binning = 0 if entry_counts else _binning_bytes(fit, value_bytes, weighted)
        kept = 0
        if own_features and not entry_counts and placement == Placement.FAST:  # the matrix's bins
            shared = Width.of_numbers(features, settings.max_bin)
            kept = placed_bytes(placement, rows, shared.column_count)
        needs.append(labels + max(fit.total + kept, fit.loss + binning))
    fast, tight, paged = needs
    return MemoryEstimate(fast, min(tight, fast), min(paged, tight, fast))


def _binning_bytes(fit: FitMemory, value_bytes: int, weighted: bool) -> int:
    """The peak of choosing cuts and binning. When memory is short, both go in smaller steps."""
    rows, features, columns = fit.shape.row_count, fit.shape.feature_count, fit.width.column_count
    fast, sampled = fit.placement == Placement.FAST, min(rows, sample_size(features))
    sorting = select_cuts_bytes(sampled, features, fit.shape.params.max_bin, value_bytes, fast)
    sorting += 4 * sampled * weighted
    chunks = upload_bytes((rows if fast else 1) * features * value_bytes)
    bins = placed_bytes(fit.placement, rows, columns)
    return max(sorting, bins + binner_bytes(columns, value_bytes) + chunks)
