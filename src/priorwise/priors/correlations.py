"""Priors on the parameters of the errors' covariance, as densities of their transforms."""

from __future__ import annotations

import math

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors import checks
from priorwise.priors.base import Belief, NormalShape, Spread, prior
from priorwise.priors.lkj import PartialCorrelation

_LAST_LOG_COSH = 6.5


@prior
class Uniform(Spread):
    """A correlation r is uniform on (-1, 1). `log_density` is that of atanh(r)."""

    def log_density(self, log_scale: Floats) -> Floats:
        return PartialCorrelation(1).log_density(log_scale)

    def __str__(self) -> str:
        return "uniform on (-1, 1)"


@prior
class Truncated(Spread):
    """A belief about a correlation r, cut off at -1 and 1. `log_density` is that of atanh(r)."""

    belief: Belief

    def __post_init__(self) -> None:
        own = self.belief
        if not (isinstance(own, Belief) and own.shape.proper) or own.per_sigma or abs(own.loc) >= 1:
            raise PriorwiseError(
                f"{own!r} cannot be the prior on a correlation. Give a proper belief that is "
                "centred between -1 and 1 and is not per_sigma, such as Normal(0.5, 0.2)."
            )

    @property
    def focus(self) -> tuple[float, float]:
        own = self.belief
        return math.atanh(own.loc), min(own.scale * own.shape.kink / (1 - own.loc**2), 1.0)

    def log_density(self, log_scale: Floats) -> Floats:
        mass = np.diff(self.belief.cdf([-1.0, 1.0]))[0]
        jacobian = Uniform().log_density(log_scale) + math.log(2)
        return self.belief.logpdf(np.tanh(log_scale)) + jacobian - math.log(mass)

    def __str__(self) -> str:
        return f"{self.belief!r} on (-1, 1)"


@prior
class HaarPartial(Spread):
    """One partial correlation's share of the right Haar prior on a covariance (Berger, Sun 2008).

    That is flat on each variable's regression on those before it, and on the log of its residual
    sd. Here atanh(r) has the density cosh^power. It falls within 1e-5 of ±1, whatever the power,
    so that no exact fit can draw r there.
    """

    power: int

    @property
    def proper(self) -> bool:
        return False

    def log_density(self, log_scale: Floats) -> Floats:
        log_cosh = np.logaddexp(log_scale, -log_scale) - math.log(2)
        beyond = np.logaddexp(0, 2 * (log_cosh - _LAST_LOG_COSH)) / 2
        return self.power * log_cosh - (abs(self.power) + 2) * beyond

    def __repr__(self) -> str:
        return "the right Haar prior"


@prior
class LogRatio(Spread):
    """The logarithm of a ratio of scales is N(0, scale²)."""

    scale: float

    def __post_init__(self) -> None:
        self._check("scale", checks.positive)

    def log_density(self, log_scale: Floats) -> Floats:
        return NormalShape().log_density(log_scale / self.scale) - math.log(self.scale)
