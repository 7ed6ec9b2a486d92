"""The Beta law, which is what the history of a rate often gives."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors import checks, compound
from priorwise.priors.base import Shape, Spread, prior
from priorwise.priors.compound import LogitBetaShape
from priorwise.priors.leaves import Compound, Leaf

_LEAST_COUNT, _MOST_COUNT = 1e-6, 1e12  # of the lesser of a Beta's a and b


@prior
class Beta(Compound):
    """The law of a probability: of expit(key) in a logit model, or of a parameter from 0 to 1.

    As with every belief, `loc`, `scale` and the distribution functions speak of the key, which
    here is the log odds.
    """

    a: float
    b: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("a", checks.positive)
        self._check("b", checks.positive)
        if not _LEAST_COUNT <= min(self.a, self.b) <= _MOST_COUNT:
            raise PriorwiseError(
                f"The lesser of a Beta's a and b must be from {_LEAST_COUNT:g} to {_MOST_COUNT:g}, "
                f"not {min(self.a, self.b):g}. They count earlier successes and failures."
            )
        variance = special.zeta(2, self.a) + special.zeta(2, self.b)
        self._describe(special.psi(self.a) - special.psi(self.b), math.sqrt(variance))

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return (Leaf(1.0, self, False),)

    def standardised(self) -> tuple[float, float, Shape]:
        own = LogitBetaShape(self.a, self.b)
        return own.mode, own.width, own

    @classmethod
    def from_interval(cls, low: float, high: float, prob: float = 0.95, **options: Any) -> Self:
        """The Beta whose central interval runs between these two probabilities."""
        if options.pop("on", "logit") != "logit":
            raise PriorwiseError("A Beta's interval is one of probabilities. Leave `on` out.")
        low = checks.number(low, "The interval's low end", 0, 1)
        wanted = special.logit([low, checks.number(high, "The interval's high end", low, 1)])
        tail = (1 - checks.number(prob, "The interval's prob", 0, 1)) / 2
        belief = cls(1, 1, **options).replace(loc=wanted.mean())
        for _ in range(200):
            ends = belief.ppf([tail, 1 - tail])
            if np.allclose(ends, wanted, 0, 1e-9 * np.ptp(wanted)):
                break
            ratio = np.ptp(wanted) / np.ptp(ends)
            loc = wanted.mean() + ratio * (belief.loc - ends.mean())
            belief = belief.replace(loc=loc, scale=ratio * belief.scale)
        return belief

    def replace(self, **changes: Any) -> Self:
        """A `loc` or a `scale` gives the Beta whose log odds have that mean or sd."""
        if changes.keys() & {"loc", "scale"}:
            counts = _counts_for(*self._asked(changes))
            changes = dict(zip("ab", counts, strict=True)) | changes
        return super().replace(**changes)


def _counts_for(mean: float, sd: float) -> tuple[float, float]:
    """Solve ψ(a) - ψ(b) = mean and ψ'(a) + ψ'(b) = sd², by the logarithm of the lesser."""
    from scipy.optimize import brentq

    def counts(log_lesser: float) -> tuple[float, float]:
        level = special.psi(math.exp(log_lesser)) + abs(mean)
        greater = math.exp(min(level, 300)) + 0.5 if level > -2.22 else -1 / (level + 0.5772)
        for _ in range(6 * (level < 300)):  # Newton's method, from the start of Minka (2000)
            greater -= (special.psi(greater) - level) / special.zeta(2, greater)
        return math.exp(log_lesser), greater

    def excess(log_lesser: float) -> float:
        return float(np.log(special.zeta(2, counts(log_lesser)).sum() / sd**2))

    lesser, greater = counts(brentq(excess, -240, 470, xtol=1e-14))
    return (greater, lesser) if mean > 0 else (lesser, greater)


@prior
class LogitBeta(Spread):
    """Beta(a, b) on a parameter that is sampled by its logit, whose `log_density` this gives."""

    a: float
    b: float

    def __post_init__(self) -> None:
        self._check("a", checks.positive)
        self._check("b", checks.positive)

    def log_density(self, log_scale: Floats) -> Floats:
        return compound.log_logit_beta(log_scale, self.a, self.b)
