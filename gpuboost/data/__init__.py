"""From a user's table to typed columns, cuts and bins."""
