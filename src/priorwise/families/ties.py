"""How far rounded and duplicated rows could draw a heavy-tailed sigma towards zero.

When more rows than coefficients lie on one plane, heavy tails can call all other rows outliers,
and the posterior piles up at sigma = 0. A floor prevents that. It is set from a fit by least
absolute deviations, so that it follows the data's units and ignores outliers.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from priorwise.families.base import Observed
from priorwise.numerics.arrays import Floats

_LEAST_SHARE = 1e-4  # of the typical residual; a plane then needs about half of the rows to win
_ROUNDING = 1e-13  # of the typical response
_MOST_ROWS = 2000


@dataclass(frozen=True)
class Ties:
    """The rows on and off the plane of a median regression."""

    surplus: float  # rows on the plane, beyond those that define it
    missed: float  # rows off it
    floor: float

    @classmethod
    def find(cls, rows: Observed) -> Ties:
        used = np.flatnonzero(rows.frequency > 0)
        values, counts = np.unique(rows.response[used], return_counts=True)
        if len(used) > (most := max(_MOST_ROWS, 4 * rows.matrix.shape[1])):
            used = np.random.default_rng(0).choice(used, most, replace=False)
        root, frequency = np.sqrt(rows.size[used]), rows.frequency[used]
        target = (rows.response - rows.offset)[used] * root
        residuals, rank = _median_residuals(rows.matrix[used] * root[:, None], target, frequency)
        resolution = float(np.diff(values).min() * root.min()) if len(values) > 1 else 0.0
        rounding = _ROUNDING * float(np.median(np.abs(target)) or np.abs(target).max() or 1)
        tied, off = counts.max() > 1 or frequency.max() > 1, residuals > rounding
        typical = float(np.median(residuals[off])) if off.any() else 0.0
        if (~off).sum() > max(off.sum(), rank):  # all that is off the plane may be outliers
            typical = min(typical, resolution)
        # Rounding to steps of d leaves an error whose standard deviation is d/√12.
        floor = max(_LEAST_SHARE * typical, min(resolution * tied, typical) / 12**0.5, rounding)
        return cls(float(frequency[~off].sum() - rank), float(frequency[off].sum()), float(floor))


def _median_residuals(matrix: Floats, target: Floats, frequency: Floats) -> tuple[Floats, int]:
    """The absolute residuals of a median regression by reweighting, and the matrix's rank."""
    length = np.linalg.norm(matrix, axis=0)
    basis = linalg.orth(matrix / np.where(length > 0, length, 1))
    residuals, previous, exact = target, np.inf, 1e-30 * np.median(np.abs(target))
    for step in range(60):
        absolute = np.abs(residuals)
        middle = np.median(absolute)
        if middle <= exact or (step > 4 and middle > 0.97 * previous):
            break
        weight = frequency / np.maximum(absolute / middle, 1e-6 if step else 1)
        weighted = basis.T * weight
        residuals = residuals - basis @ np.linalg.lstsq(weighted @ basis, weighted @ residuals)[0]
        previous = middle
    # Least squares on the nearer half lands exactly on a plane that holds most of the rows.
    for _ in range(2):
        near = np.argsort(np.abs(residuals))[: (len(residuals) + 1) // 2]
        residuals = residuals - basis @ np.linalg.lstsq(basis[near], residuals[near], 1e-8)[0]
    return np.abs(residuals), basis.shape[1]
