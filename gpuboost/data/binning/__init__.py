"""From numbers to cuts and bins."""
