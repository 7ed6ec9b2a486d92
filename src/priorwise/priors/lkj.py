"""The prior on a correlation matrix R of Lewandowski, Kurowicka and Joe (2009):

    p(R) ∝ det(R) ** (eta - 1).

Under it the canonical partial correlations are independent. One that holds j other variables fixed,
in a matrix of size d, is Beta(b, b) on (-1, 1) with b = eta + (d - 2 - j) / 2.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Floats
from priorwise.priors import checks
from priorwise.priors.base import Prior, Spread, prior


@prior
class LKJ(Prior):
    """On all the correlations of one matrix: uniform if eta is 1, and nearer zero as it grows."""

    eta: float = 2.0

    def __post_init__(self) -> None:
        self._check("eta", checks.positive)

    def partial(self, size: int, held: int) -> PartialCorrelation:
        """The law of a partial correlation that holds this many of `size` variables fixed."""
        return PartialCorrelation(self.eta + (size - 2 - held) / 2)

    def __repr__(self) -> str:
        return f"LKJ({repr(self.eta).removesuffix('.0')})"


@prior
class PartialCorrelation(Spread):
    """r is Beta(shape, shape) on (-1, 1). `log_density` is that of atanh(r)."""

    shape: float

    def __post_init__(self) -> None:
        self._check("shape", checks.positive)

    def log_density(self, log_scale: Floats) -> Floats:
        log_cosh = np.logaddexp(log_scale, -log_scale) - math.log(2)
        return -2 * self.shape * log_cosh - special.betaln(0.5, self.shape)


@prior
class SpreadRatio(Spread):
    """x² follows F(df, other_df), as one diagonal entry of a Wishart matrix over others' mean."""

    df: float
    other_df: float

    def __post_init__(self) -> None:
        self._check("df", checks.positive)
        self._check("other_df", checks.positive)

    def log_density(self, log_scale: Floats) -> Floats:
        a, b = self.df / 2, self.other_df / 2
        odds = 2 * log_scale + math.log(a / b)
        return math.log(2) + a * odds - (a + b) * np.logaddexp(0, odds) - special.betaln(a, b)
