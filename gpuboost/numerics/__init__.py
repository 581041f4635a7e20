"""Arithmetic, random numbers and threads that give the same bits on every machine."""
