"""A trained model as plain host data, and the files that hold it."""
