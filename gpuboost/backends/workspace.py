"""The memory that each stage takes on a GPU. The reports need no GPU, only a shape."""

from gpuboost.backends.cuda.binning import binner_bytes as binner_bytes
from gpuboost.backends.cuda.binning import sorting_bytes as sorting_bytes
from gpuboost.backends.cuda.metrics import curves_bytes as curves_bytes
from gpuboost.backends.cuda.ranking import pairs_bytes as pairs_bytes
from gpuboost.backends.cuda.ranking import ranker_bytes as ranker_bytes
from gpuboost.backends.cuda.upload import upload_bytes as upload_bytes
