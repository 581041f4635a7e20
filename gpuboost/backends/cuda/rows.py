"""Launch shapes and arguments shared by the kernels that stride over labelled rows."""

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cuda.device import Device

BLOCK = 256  # the kernels' SUM_BLOCK
WARP_LANES = 32
SUMMED_ROWS_PER_THREAD = 8  # with fewer, folding the threads' sums costs more than the rows


def row_blocks(device: Device, row_count: int, copies: int = 1, rows_per_thread: int = 1) -> int:
    """Blocks along x such that `copies` of them, along y and z, fill the GPU once at most."""
    limits = device.limits
    resident = limits.multiprocessors * (limits.threads_per_multiprocessor // BLOCK)
    return min(-(-row_count // (BLOCK * rows_per_thread)), max(1, resident // copies))


def sum_grid(device: Device, row_count: int, outputs: int, members: int) -> tuple[int, int, int]:
    blocks = row_blocks(device, row_count, outputs * members, SUMMED_ROWS_PER_THREAD)
    return blocks, outputs, members


def labelled_rows(targets: Targets) -> tuple[Array, int, Array | None, Array | None, int]:
    """The arguments labels, target_count, weights, membership and row_count."""
    labels = targets.labels
    return labels, labels.shape[0], targets.weights, targets.membership, targets.row_count
