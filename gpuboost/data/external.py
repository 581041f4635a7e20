"""XGBoost's name for a matrix that is too large for a GPU."""

from gpuboost.data.iterator import DataIter
from gpuboost.data.matrix import DMatrix, QuantileDMatrix


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix`, whose bins stay in host memory and are paged when a GPU lacks room.

    Nothing is written to disk, and the fit chooses what to page, whatever `cache_host_ratio` says.
    """

    def __init__(
        self,
        data: DataIter,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
        *,
        device: str | None = None,
    ) -> None:
        super().__init__(
            data, missing=missing, nthread=nthread, max_bin=max_bin, ref=ref, device=device
        )
