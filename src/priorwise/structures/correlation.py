"""A correlation matrix R = L L' by its canonical partial correlations r (Joe 2006):

    L[i, j] = r[i, j] × Π_{k < j} √(1 - r[i, k]²),   with r[i, i] = 1.

r[i, j] is the correlation of variables i and j given all those before j. Any values in (-1, 1)
make a valid matrix. They are listed row by row: (1, 0), (2, 0), (2, 1), (3, 0), ...
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Spread
from priorwise.priors.lkj import LKJ


def pairs(size: int) -> list[tuple[int, int]]:
    """(i, j) with j < i, in the order of the partial correlations."""
    return [(i, j) for i in range(size) for j in range(i)]


def partial_priors(given: LKJ | float, size: int, key: str) -> list[Spread | float]:
    """Each partial correlation's prior; or its value, if one number is every correlation."""
    if isinstance(given, LKJ):
        return [given.partial(size, held) for _, held in pairs(size)]
    if not (low := -1 / max(size - 1, 1)) < given < 1:
        raise PriorwiseError(
            f"{key} cannot be {given:g}: a correlation that {size} quantities all share lies "
            f"strictly between {low:.3g} and 1."
        )
    return [given / (1 + held * given) for _, held in pairs(size)]


def cholesky_of(partials: Floats) -> Floats:
    """L (..., size, size), from partial correlations (..., pairs)."""
    size = (1 + math.isqrt(1 + 8 * partials.shape[-1])) // 2
    lower = np.zeros((*partials.shape[:-1], size, size))
    left = np.ones(lower.shape[:-1])  # the length that each row has still to fill
    for at, (i, j) in enumerate(pairs(size)):
        r = partials[..., at]
        lower[..., i, j] = r * left[..., i]
        left[..., i] *= np.sqrt((1 - r) * (1 + r))
    lower[..., range(size), range(size)] = left
    return lower


def partials_of(lower: Floats) -> Floats:
    """The inverse of `cholesky_of`. The rows may have any length, as a covariance's have."""
    left = np.sqrt(np.cumsum(lower[..., ::-1] ** 2, axis=-1))[..., ::-1]
    below = np.tril_indices(lower.shape[-1], -1)
    return (lower / np.where(left > 0, left, 1))[..., below[0], below[1]]
