"""Launch code for kernels/prediction_nodes.cu: a model's nodes, as prediction reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.model.forest import Forest

TREE_THREADS = 256
RUN_BYTES = 32 << 20  # a larger model visits the GPU in runs of trees, twice, to spare its memory
FEATURE_FLAGS = 3  # where they begin in a survey
COMPACT_FIELD = 0xFFFF


@dataclass(frozen=True, eq=False)
class EncodedNodes:
    """A slot is a feature that the forest uses."""

    nodes: Array  # uint64 [nodes] if compact, else [2 * nodes]
    values: Array  # float64 [nodes]
    slot_features: Array  # int32 [slots]
    depth: int
    is_compact: bool

    @property
    def slot_count(self) -> int:
        return int(self.slot_features.shape[0])


def encode_nodes(
    device: Device, forest: Forest, tree_starts: Array, feature_count: int, key_bytes: int
) -> EncodedNodes:
    """For features of `key_bytes` each. `tree_starts` is the forest's, as uint32."""
    starts = forest.tree_starts

    def runs() -> Iterator[tuple[int, Array, Array]]:
        run_of_tree = starts[:-1] * forest.nodes.itemsize // RUN_BYTES
        firsts = np.flatnonzero(np.diff(run_of_tree, prepend=-1)).tolist()
        for first, end in pairwise([*firsts, forest.tree_count]):
            nodes = device.upload(forest.nodes[starts[first] : starts[end]])
            yield end - first, nodes, tree_starts[first : end + 1]

    def launch(name: str, tree_count: int, *arguments: Array) -> None:
        device.launch(Kernel("prediction_nodes", name), tree_count, TREE_THREADS, *arguments)

    kept = list(runs()) if forest.nodes.nbytes <= RUN_BYTES else None
    device.zero(survey := device.empty(FEATURE_FLAGS + feature_count, np.int32))
    for run in kept or runs():
        launch("survey_nodes", *run, device.empty(run[1].shape, np.int32), survey)
    found = device.download(survey)
    (depth, jump, uses_table), is_used = found[:FEATURE_FLAGS].tolist(), found[FEATURE_FLAGS:]
    slot_features = np.flatnonzero(is_used).astype(np.int32)
    fits = max(jump, (len(slot_features) << 2) - 1) <= COMPACT_FIELD
    is_compact = fits and key_bytes == 4 and not uses_table

    slots = device.upload(np.cumsum(is_used, dtype=np.int32) - 1)
    nodes = device.empty(len(forest.nodes) * (1 if is_compact else 2), np.uint64)
    values = device.empty(len(forest.nodes), np.float64)
    for run in kept or runs():
        launch("encode_nodes", *run, slots, key_bytes, int(is_compact), nodes, values)
    return EncodedNodes(nodes, values, device.upload(slot_features), depth, is_compact)
