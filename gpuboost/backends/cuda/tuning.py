"""Choices that change the speed of growing a tree, and never the tree."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    histogram_threads: int = 768  # per block
    histogram_blocks: int = 1  # per multiprocessor
    least_histogram_rows: int = 1024  # per block, so that clearing and flushing its cells pays
    flush_rows: int = 1024  # how many rows take as long as one flush
    rows_in_flight: int = 4  # per thread, when routing
    row_blocks: int = 12  # per multiprocessor, in the passes over all rows
    column_copy: bool = True  # route by the column-major bins where a page has them
