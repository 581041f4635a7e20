"""Where arithmetic runs: CUDA kernels, or their NumPy twins."""
