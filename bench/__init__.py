"""Benchmarks beside XGBoost. Start with `python -m bench --help`."""
