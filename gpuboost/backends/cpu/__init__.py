"""NumPy twins of the kernels: `kernels/X.cu` pairs with `X.py` here."""
