"""A normal law that takes the place of the rows' likelihood: see `inference.approximated`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class ScaleLaw:
    """The family's scale, unconstrained, is slopes @ β plus an error that has these quantiles."""

    slopes: Floats
    quantiles: Floats  # at evenly spaced levels, from 0 to 1


@dataclass(frozen=True, eq=False)
class Clustering:
    """What the clusters gave."""

    name: str  # of their column
    count: int
    unestimated: int  # directions that keep the model's width
    resting: tuple[str, ...]  # the coefficients that lean on those
    # By cluster, what it adds to each equation's estimate and then to the scale's, in their sds.
    influence: Floats | None = None  # NaN for a cluster that has a direction to itself


@dataclass(frozen=True, eq=False)
class Approximation:
    """The entries of equations @ (β, -1) are jointly Student's t, standard and uncorrelated.

    No normal law can say that the rows limit a coefficient on one side only. Where they do, the
    likelihood is the rows' own raised to `power`, times the standard normal `supplement`.
    """

    equations: Floats
    df: float = np.inf
    sigma: float = 1.0  # the family's scale, which measures the priors that are per_sigma
    scale: ScaleLaw | None = None  # if that is learned
    power: float = 0.0
    supplement: Floats | None = None
    clustering: Clustering | None = None  # None if the estimates were given

    def log_density(self, squares: Floats) -> Floats:
        """But for a constant, from sums of the squares of those entries. `df` must be finite."""
        return -(self.df + len(self.equations)) / 2 * np.log1p(squares / self.df)
