"""How much the default priors weigh beside the data.

The default on the coefficients is exp(-|z|²/2), for some linear z. Raising it to a power moves the
mean of any t at the rate -Cov(t, |z|²/2), which the draws give with no further fit. This is the
power-scaling sensitivity of Kallioinen, Paananen, Bürkner and Vehtari (2024).
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorwise.families.hazards import has_smooth_baseline
from priorwise.inference.posterior import Posterior
from priorwise.inference.reductions.expansion import working_rows
from priorwise.model.model import Model
from priorwise.model.predictors import linear_predictors, whole_matrix
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Spread
from priorwise.priors.lkj import SpreadRatio

_OUTWEIGHS = 0.5  # the default's share of the posterior's precision
_SOME, _MOSTLY = 0.15, 0.75  # that share, and the rate below; under separation, 0.36 and 1
_MOVES = 0.2  # sds. It stands for a quarter, as the rate understates the whole shift
_NEGLIGIBLE = 0.05  # of a standard error, in a mean; about the Monte Carlo error of a refit
_DRAWS = 2000


class Influence(NamedTuple):
    """The parameters on which a default outweighs the data, and the others that it moves."""

    outweighed: list[str]
    moved: list[str]


def default_influence(model: Model, posterior: Posterior) -> Influence:
    """Judged from the draws alone. Smooths and smooth baselines are left out, with their priors."""
    baseline = list(model.ancillary) * has_smooth_baseline(model.family)
    sites = tuple(site for site in model.sites if not site.weights[baseline].any())
    root, centre = _standardised(replace(model, sites=sites))
    spreads = _outweighed_spreads(model, posterior)
    if not len(root):
        return Influence(spreads, [])
    step = max(1, posterior.hyperparameters[..., 0].size // _DRAWS)
    draws = np.concatenate(posterior.coefficients[:, ::step])
    z = draws @ root.T - centre
    draws -= draws.mean(axis=0)
    draws /= np.fmax(draws.std(axis=0), np.finfo(float).tiny)
    loading = draws.T @ (z - z.mean(axis=0)) / len(z)
    check = posterior.convergence
    effective = np.clip(check.effective_draws, 1, len(z)) if check else len(z)
    share = np.sum(loading**2, axis=1) - z.var(axis=0).sum() / effective  # less its bias
    # That takes the posterior as normal, and under separation it is far from it. The rate at
    # which the variance falls is right there too, but noisy, so it needs some of that share.
    energy = 0.5 * np.sum(z**2, axis=1)
    rate = (energy - energy.mean()) @ draws**2 / len(z)
    outweighed = (share > _OUTWEIGHS) | ((share > _SOME) & (rate > _MOSTLY))
    moved = ~outweighed & (np.abs(loading @ z.mean(axis=0)) > _MOVES)
    curves = [at for block in model.blocks if block.default for at in block.columns]
    outweighed[curves + baseline] = moved[curves + baseline] = False
    names = np.array(model.names, object)
    return Influence([*names[outweighed], *spreads], [*names[moved]])


def negligible_for(model: Model, posterior: Posterior, keys: Floats) -> list[bool]:
    """For each row of weights, whether the data's estimate is the same with the default as without.

    It uses the likelihood's curvature at the posterior mean, so the model must have no groups.
    """
    model = on_sample(replace(model, rows=posterior.coreset or model.rows))
    (root, centre), rows = _standardised(model), model.rows
    if not len(root) or rows is None:
        return [True] * len(keys)
    mean = posterior.coefficients.mean(axis=(0, 1))
    log_scale = float(np.median(model.unconstrain(posterior.hyperparameters)[..., 0]))
    eta = linear_predictors(model, rows, mean)
    normal = working_rows(
        model, whole_matrix(model, rows), model.predictor_of, eta, log_scale, True
    )
    factor = np.linalg.qr(normal.matrix * np.sqrt(normal.size * normal.frequency)[:, None], "r")
    try:
        whitened = np.linalg.solve(np.transpose(factor), np.vstack([keys, root]).T).T
    except np.linalg.LinAlgError:
        return [False] * len(keys)
    own, prior = np.split(whitened, [len(keys)])
    loading = own @ prior.T / np.linalg.norm(own, axis=1, keepdims=True)
    shift, share = np.abs(loading @ (root @ mean - centre)), np.sum(loading**2, axis=1)
    return (np.maximum(shift, share) < _NEGLIGIBLE).tolist()


def defaults_are_flat(model: Model, posterior: Posterior) -> bool:
    """Whether they vary so little over the draws that no mean moves by more than its error."""
    root, centre = _standardised(model)
    if not len(root):
        return True
    z = np.concatenate(posterior.coefficients) @ root.T - centre
    return bool(np.std(0.5 * np.sum(z**2, axis=1)) < _NEGLIGIBLE)


def _standardised(model: Model) -> tuple[Floats, Floats]:
    """The root and the centre of z = root @ β - centre."""
    sites = [site for site in model.sites if site.default]
    root = np.array([site.weights / site.belief.scale for site in sites])
    return root, np.array([site.belief.loc / site.belief.scale for site in sites])


def _outweighed_spreads(model: Model, posterior: Posterior) -> list[str]:
    """The groups' spreads whose mean would grow by over √2 under a default twice as wide."""
    found = []
    for group in model.groups:
        scale = model.hyperparameters[group.scale]
        prior, values = scale.prior, posterior.hyperparameters[..., group.scale].ravel()
        if scale.default and isinstance(prior, Spread) and not isinstance(prior, SpreadRatio):
            logs = np.log(np.fmax(values, np.finfo(float).tiny))
            weight = np.exp(prior.log_density(logs - np.log(2)) - prior.log_density(logs))
            if np.average(values, weights=weight) > 2**_OUTWEIGHS * values.mean():
                found.append(scale.name)
    return found
