"""Stated priors on curves and on a series' correlation, beside the posterior under the defaults."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from priorwise.inference.importance.tails import p_value_of_normal
from priorwise.inference.solve import solve
from priorwise.model.defaults.stated import stated_hyperpriors, without_hyperpriors
from priorwise.model.describe import scale_text
from priorwise.model.model import Hyperparameter
from priorwise.numerics.arrays import Floats
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import Belief, Normal, Spread
from priorwise.priors.correlations import Truncated
from priorwise.priors.leaves import Compound
from priorwise.results.result import Result
from priorwise.studies.verdicts import kept_share

_DRAWS, _CHAINS = 500, 4
_ONE_SD = special.ndtr([-1.0, 0.0, 1.0])  # as quantiles, since these laws are skewed
_GRID = np.sinh(np.linspace(-17, 17, 20_001)) * 1e-5  # about a prior's mode, to ±120


class Hyperprior(NamedTuple):
    """Each centre is a median, and each sd half the width of the middle 68%."""

    key: str
    stated: str
    belief: Belief  # as it was given, or else a normal of the prior's centre and sd
    mean: float
    sd: float
    without_mean: float
    without_sd: float  # on the prior's side alone
    p_value: float
    kept: float


def hyperpriors(result: Result) -> Iterator[tuple[Hyperprior, Floats]]:
    """Each with its draws. One refit serves them all, so each is judged without any of them."""
    model = result.model
    if not (places := stated_hyperpriors(model)):
        return
    bare = without_hyperpriors(result.prepared, model)
    without = solve(bare, _DRAWS, _CHAINS, result.stream("curve priors")).hyperparameters
    for at in places:
        draws = result.posterior.hyperparameters[..., at].ravel()
        yield _judge(model.hyperparameters[at], draws, without[..., at].ravel()), draws


def _judge(own: Hyperparameter, draws: Floats, without: Floats) -> Hyperprior:
    prior, transform = own.prior, TRANSFORMS[own.transform]
    assert isinstance(prior, Spread)
    if isinstance(prior, Truncated):  # as on a coefficient, only the belief's core is checked
        belief, stated = prior.belief, repr(prior.belief)
        grid, cdf = _cdf(Truncated(Normal(belief.loc, belief.scale)), own.transform)
    else:
        grid, cdf = _cdf(prior, own.transform)
        quantiles = transform.constrain(np.interp(_ONE_SD, cdf, grid))
        belief, stated = Normal(*_centre_and_sd(quantiles)), scale_text(own, 0)
    low, centre, high = np.quantile(without, _ONE_SD).tolist()
    sd = centre - low if belief.loc < centre else high - centre
    if isinstance(belief, Compound):
        p_value = p_value_of_normal(belief, centre, sd, 1.0)
    else:
        below = float(np.interp(transform.unconstrain(without), grid, cdf).mean())
        p_value = 2 * min(below, 1 - below)
    with_it = _centre_and_sd(np.quantile(draws, _ONE_SD))
    kept = kept_share(belief, draws, np.ones(len(draws)))
    return Hyperprior(own.name, stated, belief, *with_it, centre, sd, p_value, kept)


def _cdf(prior: Spread, transform: str) -> tuple[Floats, Floats]:
    """A grid of unconstrained values, and the distribution function there."""
    grid = prior.mode(transform) + _GRID
    density = special.softmax(prior.log_density(grid))
    cdf = np.cumsum((density[1:] + density[:-1]) * np.diff(grid))  # SciPy's costs 0.2 s to import
    return grid[1:], cdf / cdf[-1]


def _centre_and_sd(quantiles: Floats) -> tuple[float, float]:
    low, centre, high = quantiles.tolist()
    return centre, max((high - low) / 2, np.spacing(centre).item())
