"""Gradient-boosted trees for NVIDIA GPUs, under XGBoost's API."""
