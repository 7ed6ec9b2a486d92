"""Sampling in parts: a dense core, and outer parts that are too large to stand in it."""
