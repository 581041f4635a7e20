"""Launch code for the kernels."""
