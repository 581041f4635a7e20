"""How the library behaves inside a user's program: interrupts and warnings."""
