"""The first four cumulants of many linear combinations of the same draws, with no pass over those.

Each is a polynomial in a combination's weights, whose coefficients are the draws' moments.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Booleans, Floats

_CELLS = 2**17  # of products of weights, at a time: they stay in the processor's cache
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


class Cumulants(NamedTuple):
    """Each has an entry for each combination."""

    mean: Floats
    sd: Floats
    skewness: Floats
    kurtosis: Floats  # in excess of the normal's

    def quantile(self, level: float) -> Floats:
        """By the Cornish-Fisher expansion."""
        z = special.ndtri(level)
        second = self.kurtosis * ((z**3 - 3 * z) / 24) - self.skewness**2 * (z**3 / 18 - z * 5 / 36)
        return self.mean + self.sd * (z + self.skewness * ((z * z - 1) / 6) + second)

    def quadrature(self) -> tuple[Floats, Floats]:
        """Nodes and weights (7, combinations) that have these cumulants, by Gram and Charlier."""
        z = _NODES[:, None]
        shape = self.skewness * ((z**3 - 3 * z) / 6) + self.kurtosis * ((z**4 - 6 * z * z + 3) / 24)
        return self.mean + self.sd * z, (1 + shape) * (_WEIGHTS / _WEIGHTS.sum())[:, None]

    def take(self, part: slice | Booleans) -> Cumulants:
        return Cumulants(*(each[part] for each in self))


class Combinations:
    """Of draws (draws, terms). Only the skewness and kurtosis are worked out in 32 bits."""

    def __init__(self, draws: Floats) -> None:
        count, self._mean = len(draws), draws.mean(axis=0)
        basis, root = np.linalg.qr(draws - self._mean)
        self._basis, self._root = basis * count**0.5, root / count**0.5
        white = np.ascontiguousarray(self._basis.T, np.float32)
        first, second = np.triu_indices(len(white))
        pairs = _pairs(white) * np.where(first == second, 1, 2).astype(np.float32)[:, None]
        self._moments = np.vstack([white, pairs]) @ pairs.T / np.float32(count)

    def __call__(self, weights: Floats) -> Cumulants:
        """For weights (terms, combinations)."""
        found, terms = np.empty((4, weights.shape[1])), len(self._root)
        found[0], step = self._mean @ weights, max(_CELLS // self._moments.shape[1], 256)
        for start in range(0, weights.shape[1], step):
            part = slice(start, start + step)
            white = self._root @ weights[:, part]
            found[1, part] = sd = np.sqrt(np.einsum("ij,ij->j", white, white))
            unit = (white * (1 / np.where(sd > 0, sd, np.inf))).astype(np.float32)
            products = self._moments @ (pairs := _pairs(unit))
            found[2, part] = np.einsum("ij,ij->j", products[:terms], unit)
            found[3, part] = np.einsum("ij,ij->j", products[terms:], pairs) - 3 * (sd > 0)
        return Cumulants(*found)

    def covariances(self, other: Floats) -> Floats:
        """Of each term with other draws."""
        return (other - other.mean()) @ self._basis @ self._root / len(other)


def _pairs(values: np.ndarray) -> np.ndarray:
    """The product of each row with itself and with each later one."""
    count = len(values)
    found, start = np.empty((count * (count + 1) // 2, values.shape[1]), values.dtype), 0
    for at, row in enumerate(values):
        np.multiply(row, values[at:], out=found[start : start + count - at])
        start += count - at
    return found
