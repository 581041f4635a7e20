"""The bins of a sparse table: one for each stored entry, and one for each column's absent ones."""

from dataclasses import dataclass

from gpuboost.backends.contracts.memory import Array

KEY_RANK_SHIFT = 8
KEY_BIN_MASK = (1 << KEY_RANK_SHIFT) - 1


@dataclass(frozen=True, eq=False)
class Entries:
    """A key is `tie rank << KEY_RANK_SHIFT | bin`.

    Tie ranks number the columns in the order of their features, which is the order that a CSR
    matrix has already, so a row's keys ascend. A backend adds what it needs to sum them.
    """

    row_starts: Array  # int64 [rows + 1]
    keys: Array  # uint32 [entries]
    absent_keys: Array  # uint32 [columns]: for the rows that have no key in the column
