"""What a search of the models returns: Bayesian model averaging (Hoeting et al. 1999), with

P(term | y) = Σ p(model | y), over the models that have the term.
"""

from __future__ import annotations

from dataclasses import dataclass

from priorwise.inference.posterior import Convergence
from priorwise.numerics.arrays import Booleans, Floats, Integers

MOST_LISTED = 4096


@dataclass(frozen=True, eq=False)
class Listed:
    """The most probable models, best first."""

    members: Booleans  # (models, terms)
    log_probability: Floats
    log_bayes_factor: Floats  # NaN where there are beliefs, like r_squared
    r_squared: Floats  # without Gaussian errors, the share of the deviance
    error: Floats | None = None  # of a log Bayes factor that comes from importance sampling


@dataclass(frozen=True, eq=False)
class States:
    """Weighted draws of all but the g-prior's coefficients, in the units of the `Space`."""

    model: Integers  # a row of the findings' `members`
    weights: Floats
    believed: Floats  # (states, believed columns)
    shrinkage: Floats  # s = g / (1 + g)
    sigma: Floats
    moments: Floats  # (4, states): s, s², sigma² and s sigma², averaged over the model if possible


@dataclass(frozen=True, eq=False)
class Findings:
    """Arrays by term follow the order of the `Space`."""

    inclusion: Floats
    prior_inclusion: Floats
    inclusion_error: Floats  # Monte Carlo standard errors
    best: Listed
    count: int  # of the models that were enumerated, or kept as draws
    members: Booleans  # (models, terms): a weighted set that stands for them all
    weights: Floats
    states: States | None = None  # the sampler's; after an enumeration they are drawn on demand
    convergence: Convergence | None = None
    coefficients: Floats | None = None  # without Gaussian errors: (draws, 1 + columns), as reported
