"""Cells of text as features: for the command, and for the models that it trains."""
