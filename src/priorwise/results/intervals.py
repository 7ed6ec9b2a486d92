"""Central intervals, and the exact names of their levels."""

from __future__ import annotations

from numbers import Real

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats


def tails(prob: float) -> tuple[float, float]:
    """The two probabilities that bound a central interval."""
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise PriorwiseError(f"prob must lie between 0 and 1, as in prob=0.95; it is {prob!r}.")
    return (1 - prob) / 2, (1 + prob) / 2


def percent(probability: float) -> str:
    """A level without rounding: 99.7%, never 100%."""
    return f"{100 * probability:.12g}%"


def quantiles(ordered: Floats, probabilities: tuple[float, ...]) -> Floats:
    """NumPy's default quantiles along a sorted last axis. Sorting is the quicker way to them."""
    last = ordered.shape[-1] - 1
    place = np.asarray(probabilities) * last
    below = place.astype(np.int64)
    low, high = ordered[..., below], ordered[..., np.minimum(below + 1, last)]
    with np.errstate(invalid="ignore"):  # between two infinite draws
        values = np.where(low == high, low, low + (place - below) * (high - low))
    return np.moveaxis(values, -1, 0)
