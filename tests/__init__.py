"""The test suite. This file keeps other packages named `tests` from shadowing it."""
