"""From categories to bins."""
