"""The two-sided check of a belief that has parts, against the posterior without it.

It is the predictive tail of the belief's core. Data that fall in a gap between two parts leave both
tails large, so the p-value is also held to twice the largest of the parts' own.
"""

from __future__ import annotations

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Belief
from priorwise.priors.compound import below_and_above, parts_of
from priorwise.priors.leaves import Compound

FEWEST_BEYOND = 10  # draws in a tail; beyond the last few, a normal law is the better guide to it
_SCORES = np.linspace(-37, 37, 7401)


def two_sided(weights: Floats, tails: Floats) -> float:
    """From each part's weight, and its predictive probabilities below and above: (2, parts)."""
    return float(min(2 * (tails @ weights).min(), 4 * tails.min(axis=0).max(), 1))


def p_value_of_draws(belief: Compound, values: Floats, shares: Floats, sigma: Floats) -> float:
    """`values` are draws of the key, whose `shares` add up to one."""
    core = belief.core
    tails = (
        below_and_above(core.shape, (values - core.loc) / (core.scale * sigma**core.per_sigma))
        @ shares
    )
    if (thin := tails * len(values) < FEWEST_BEYOND).any():
        mean = float(shares @ values)
        normal = _normal_tails(
            core, mean, float(shares @ (values - mean) ** 2) ** 0.5, sigma.mean()
        )
        tails = np.fmax(tails, thin * normal)
    return two_sided(_weights(core), tails)


def p_value_of_normal(belief: Compound, mean: float, sd: float, sigma: float) -> float:
    """For a key whose posterior is normal."""
    return two_sided(_weights(belief.core), _normal_tails(belief.core, mean, sd, sigma))


def _normal_tails(core: Belief, mean: float, sd: float, sigma: float) -> Floats:
    z = (mean + sd * _SCORES - core.loc) / (core.scale * sigma**core.per_sigma)
    return np.average(below_and_above(core.shape, z), 2, np.exp(-0.5 * _SCORES**2))


def _weights(core: Belief) -> Floats:
    return np.array([part.weight for part in parts_of(core.shape)])
