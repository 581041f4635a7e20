"""The `gpuboost` command."""

from gpuboost.cli.app import main

__all__ = ["main"]
