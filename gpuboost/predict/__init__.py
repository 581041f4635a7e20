"""Predictions and scores of a finished model."""
