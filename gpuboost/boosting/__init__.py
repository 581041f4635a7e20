"""Objectives, metrics, the grower and the round loop."""
