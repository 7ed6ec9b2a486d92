"""Evenly spread draws from discrete laws (Kitagawa 1996)."""

from __future__ import annotations

import numpy as np

from priorwise.numerics.arrays import Floats, Integers


def systematic(weights: Floats, count: int, offset: float = 0.5) -> Integers:
    """So many places, in order, each about as often as its weight says. `offset` is in (0, 1)."""
    below = np.cumsum(weights)
    return np.searchsorted(below[:-1], (np.arange(count) + offset) / count * below[-1])


def stratified(chances: Floats, counts: Integers, offsets: Floats) -> Integers:
    """counts[i] columns from the chances in row i. Each draw has an offset within its stratum."""
    row, width = np.repeat(np.arange(len(counts)), counts), chances.shape[1]
    turn = np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
    found = np.searchsorted(np.cumsum(chances), row + (turn + offsets) / counts[row])
    return (found - row * width).clip(0, width - 1)
