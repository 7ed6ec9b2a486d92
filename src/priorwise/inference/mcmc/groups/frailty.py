"""How a baseline hazard follows a frailty's spread, along the ridge on which the data leave them.

At its event, a row's log cumulative hazard has a Gumbel law, less its frailty. So the baseline and
the slopes grow with the total sd of the two. The effects' law changes much along that line, so it
gets a variational normal approximation (Opper and Archambeau 2009) at each of several spreads.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.mcmc.groups.spread_moves import Followers
from priorwise.inference.reductions.expansion import row_curvatures
from priorwise.inference.target.problem import Problem
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats

GUMBEL_SD = np.pi / 6**0.5
_KNOTS, _REACH = 6, 5.0  # and the sds of the draws by which the last one exceeds their mean
_NODES = np.array([-1.0, 0.0, 1.0]) * 3**0.5  # of Gauss and Hermite
_WEIGHTS = np.array([1.0, 4.0, 1.0]) / 6
_ROUNDS = 8  # at each knot, from the answer at the one before
_DAMPING = 0.15  # of 0.5: the wall of a censored level would make whole steps of its sd oscillate


def with_baseline(
    followers: Followers, core: Problem, model: Model, rest: Floats, centre: Floats, totals: Floats
) -> Followers:
    """`rest` is eta without the effects, at the mean of these draws of the total sd."""
    assert model.rows is not None
    (term,), drift = model.rows.groups, core.contributions(followers.slopes[0])
    least = max(totals.mean() - _REACH * totals.std(), GUMBEL_SD * 1.001)
    knots = np.linspace(least, max(totals.mean() + _REACH * totals.std(), 1.1 * least), _KNOTS)
    mean, sd = np.repeat([[0.0], [0.5]], len(model.groups[0].levels), axis=1)
    expansions = []
    for total in knots:
        eta = np.tile(at := rest + (total - totals.mean()) * drift, (len(_NODES), 1, 1))
        prior = 1 / (total**2 - GUMBEL_SD**2)
        for _ in range(_ROUNDS):
            eta[:, 0] = at[0] + term.value * (mean + np.outer(_NODES, sd))[:, term.level]
            gradient, curvature = _WEIGHTS @ row_curvatures(model, eta, 0 * _NODES, 0)
            expansion = gradient + curvature * (eta[1, 0] - centre), curvature
            precision = prior + np.bincount(term.level, curvature * term.value**2, len(mean))
            step = np.bincount(term.level, gradient * term.value, len(mean)) - prior * mean
            mean = mean + np.clip(step / precision, -1, 1)
            sd = sd * (sd * sd * precision) ** -_DAMPING
        expansions.append(expansion)
    return followers._replace(
        noise=GUMBEL_SD, ancillary=core.target.ancillary, knots=knots,
        expansions=np.array(expansions),
    )  # fmt: skip
