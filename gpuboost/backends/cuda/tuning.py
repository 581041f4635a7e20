"""Choices that change the speed of growing a tree, and never the tree."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    histogram_threads: int = 1024  # per block; a multiprocessor runs 1,024 in all
    least_histogram_rows: int = 2048  # per block, so that clearing and flushing its cells pays
    flush_rows: int = 1024  # how many rows take as long as one flush
    row_threads: int = 256  # per block, in the passes over all rows
    scatter_threads: int = 256
    column_copy: bool = True  # route by the column-major bins where a page has them
    guarded: bool = True
