"""The largest tables that are accepted."""

MAX_ROWS = (1 << 31) - 1  # on one worker: kernels number rows with 32 bits
MAX_FEATURES = 1 << 18
MAX_SPARSE_COLUMNS = 1 << 22  # a split's test has 22 bits for its column
MAX_BYTE_COLUMNS = 65_535 * 32  # a launch has at most that many tiles
MAX_CATEGORIES = 1 << 24  # codes are exact in float32


def check_shape(row_count: int, feature_count: int, is_sparse: bool = False) -> None:
    if row_count > MAX_ROWS:
        raise ValueError(
            f"The table has {row_count:,} rows, and the limit is {MAX_ROWS:,} on one worker. "
            "Spread it over several with gpuboost.dask."
        )
    if feature_count > (most := MAX_SPARSE_COLUMNS if is_sparse else MAX_FEATURES):
        raise ValueError(
            f"The table has {feature_count:,} columns, and the limit is {most:,}. "
            "Pass categories as they are, not one-hot encoded, or select fewer columns."
        )


def check_byte_columns(count: int, most: int = MAX_BYTE_COLUMNS) -> None:
    if count > most:
        raise ValueError(
            f"The features may need {count:,} columns of 256 bins, and the limit is "
            f"{most:,}. Lower max_bin, or select fewer columns."
        )


def check_category_count(name: str, category_count: int) -> None:
    if category_count > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {category_count:,} categories; the limit is {MAX_CATEGORIES:,}. "
            "If it identifies rows, drop it."
        )
