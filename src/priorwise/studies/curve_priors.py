"""Stated priors on curves' parameters, beside the posterior in which those have their defaults."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import integrate, special

from priorwise.inference.solve import solve
from priorwise.model.defaults.curves import stated_curve_scales, without_curve_priors
from priorwise.model.describe import scale_text
from priorwise.numerics.arrays import Floats
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import Normal, Spread
from priorwise.results.result import Result

_DRAWS, _CHAINS = 500, 4
_ONE_SD = special.ndtr([-1.0, 0.0, 1.0])  # as quantiles, since these laws are skewed
_GRID = np.sinh(np.linspace(-17, 17, 20_001)) * 1e-5  # about a prior's mode, to ±120


class CurvePrior(NamedTuple):
    """Each centre is a median, and each sd half the width of the middle 68%."""

    key: str
    stated: str
    belief: Normal  # of the prior's centre and sd
    mean: float
    sd: float
    without_mean: float
    without_sd: float  # on the prior's side alone
    p_value: float


def curve_priors(result: Result) -> Iterator[CurvePrior]:
    """One refit serves them all, so each is judged without any of them."""
    model, parameters = result.model, result.prepared.curve_parameters
    if not (places := stated_curve_scales(model)):
        return
    bare = without_curve_priors(result.prepared, model)
    without = solve(bare, _DRAWS, _CHAINS, result.stream("curve priors")).hyperparameters
    for at in places:
        own = model.hyperparameters[at]
        assert isinstance(own.prior, Spread)
        transform = TRANSFORMS[own.transform]
        grid = transform.unconstrain(parameters[own.name].typical(own.prior)) + _GRID
        cdf = integrate.cumulative_trapezoid(special.softmax(own.prior.log_density(grid)), grid)
        grid, cdf = grid[1:], cdf / cdf[-1]
        belief = Normal(*_centre_and_sd(transform.constrain(np.interp(_ONE_SD, cdf, grid))))
        low, centre, high = np.quantile(without[..., at], _ONE_SD).tolist()
        below = float(np.interp(transform.unconstrain(without[..., at]), grid, cdf).mean())
        yield CurvePrior(
            own.name,
            scale_text(own, 0),
            belief,
            *_centre_and_sd(np.quantile(result.posterior.hyperparameters[..., at], _ONE_SD)),
            centre,
            centre - low if belief.loc < centre else high - centre,
            2 * min(below, 1 - below),
        )


def _centre_and_sd(quantiles: Floats) -> tuple[float, float]:
    low, centre, high = quantiles.tolist()
    return centre, max((high - low) / 2, np.spacing(centre).item())
