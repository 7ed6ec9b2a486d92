"""Bridge sampling (Meng and Wong 1996), with the error of Frühwirth-Schnatter (2004).

For the joint density f = p(y | θ) p(θ), and as many draws from a proposal q as from the posterior,
the evidence Z solves  Σ_posterior Z q / (f + Z q) = Σ_proposal f / (f + Z q).
"""

from __future__ import annotations

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy import special

from priorwise.data.triangle import Triangle
from priorwise.inference.diagnostics import diagnose
from priorwise.inference.exact.scalars import log_prior
from priorwise.inference.importance.prior import Axes
from priorwise.inference.importance.proposal import Coordinates, Proposal
from priorwise.inference.posterior import Posterior
from priorwise.model.curves import per_sd, sd_ratio
from priorwise.model.effects import log_volume, to_standard
from priorwise.model.errors import log_innovations
from priorwise.model.factors import factors_of, outside
from priorwise.model.model import Model
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import NormalShape

_WORK = 4e8  # rows × draws to evaluate on each side
_CHUNK = 2**17  # draws × rows at a time
_SERIES = 2**21  # the same, where each piece must first find its rows' neighbours
_FEWEST = 100  # draws in each chain, however many rows there are


class Bridged(NamedTuple):
    """log ∫ likelihood × priors, and how far to trust it."""

    value: float
    mcse: float
    shared: float  # the draws' worth of mass that the proposal and the posterior have in common


def bridge(
    model: Model, posterior: Posterior, axes: Axes, generator: np.random.Generator
) -> Bridged:
    """Fit the proposal to the first half of each chain, and estimate from the second."""
    chains, length = posterior.hyperparameters.shape[:2]
    half = length // 2
    rows = 1 if model.rows is None or _whole_triangle(model) else model.rows.size.size
    step = max(1, half // max(_FEWEST, int(_WORK / (rows * chains))))
    with np.errstate(all="ignore"):
        proposal = _best_proposal(model, posterior, axes, half)
        held = _pooled(posterior, slice(half, None, step))
        drawn = proposal.draw(len(held.hyperparameters), generator)
        own, other = (log_joint(model, x) - proposal.log_density(x) for x in (held, drawn))
    other = np.where(np.isnan(other), -np.inf, other)
    value = _balance(own, other)
    from_posterior, from_proposal = special.expit(value - own), special.expit(other - value)
    shared = from_proposal.sum()
    if not shared > 0:
        return Bridged(value, np.inf, 0.0)
    chain_error = diagnose(from_posterior.reshape(chains, -1, 1))["mcse_mean"][0]
    variance = chain_error**2 + from_proposal.var() / len(other)
    return Bridged(value, float(np.sqrt(variance) / from_proposal.mean()), float(shared))


def _balance(own: Floats, other: Floats) -> float:
    """The log constant c at which Σ expit(c - own) = Σ expit(other - c), by bisection."""
    finite = np.concatenate([own, other])
    finite = finite[np.isfinite(finite)]
    low, high = finite.min() - 50, finite.max() + 50
    while low < (middle := (low + high) / 2) < high and high - low > 1e-9:
        sides = (special.logsumexp(special.log_expit(x)) for x in (middle - own, other - middle))
        low, high = (middle, high) if next(sides) < next(sides) else (low, middle)
    return float(middle)


def _best_proposal(model: Model, posterior: Posterior, axes: Axes, half: int) -> Proposal:
    """The kind that gives the highest density to draws that it was not fitted to."""
    cut = 3 * half // 4
    first, second = _pooled(posterior, slice(cut)), _pooled(posterior, slice(cut, half))
    owned = bool(model.groups) or bool(axes.owner.any())
    kinds = [
        (Coordinates(model, axes, non_centred), transform)
        for non_centred in {False, owned}
        for transform in (False, True)
    ]
    fitted = (Proposal(where, first, transform) for where, transform in kinds)
    scores = [proposal.log_density(second).mean() for proposal in fitted]
    where, transform = kinds[np.argmax(np.nan_to_num(scores, nan=-np.inf))]
    return Proposal(where, _pooled(posterior, slice(half)), transform)


def _pooled(posterior: Posterior, part: slice) -> Posterior:
    """Part of every chain, one chain after another."""
    parts = (posterior.coefficients, posterior.hyperparameters, *posterior.effects)
    coefficients, scales, *effects = (np.concatenate(draws[:, part]) for draws in parts)
    return Posterior(coefficients, scales, posterior.method, tuple(effects))


def log_joint(model: Model, draws: Posterior) -> Floats:
    """For one chain's worth of draws: the density of β, the effects and the learned log scales.

    The likelihood keeps every constant. Each prior counts as written, so their product may still
    need normalising.
    """
    coefficients, scales = draws.coefficients, draws.hyperparameters
    total = _log_likelihood(model, draws)
    total += sum(block.log_determinant for block in model.blocks)
    curved = [per_sd(model, site) for site in model.sites]
    for factor, at in zip_longest(factors_of(model), curved):
        width = factor.width * scales[:, factor.scales].prod(axis=1)
        width /= 1 if at is None else sd_ratio(model, at, scales)
        z = (coefficients @ factor.weights - factor.loc) / width
        total += factor.shape.log_density(z) - np.log(width)
    for standard in to_standard(model, scales, draws.effects):
        total += NormalShape().log_density(standard).sum(axis=1)
    total -= log_volume(model, scales)
    for scale, values, logs in zip(
        model.hyperparameters, scales.T, model.unconstrain(scales).T, strict=True
    ):
        if scale.learned:
            total += np.where(values >= (scale.floor or -np.inf), log_prior(scale, logs), -np.inf)
    total[outside(model.bounds, coefficients)] = -np.inf
    return np.where(np.isfinite(total), total, -np.inf)


def _whole_triangle(model: Model) -> Triangle | None:
    return None if model.groups or model.errors or model.curves else model.triangle


def _of_series(model: Model, draws: Posterior) -> Floats:
    """The log likelihood where errors have a structure, a few draws at a time."""
    assert model.rows is not None
    count, found = len(draws.coefficients), []
    for at in np.array_split(
        np.arange(count), min(count, 1 + count * len(model.rows.size) // _SERIES)
    ):
        effects = [each[at] for each in draws.effects]
        values = draws.hyperparameters[at]
        eta = linear_predictor(model, model.rows, draws.coefficients[at], effects, values=values)
        found.append(log_innovations(model, model.rows, eta, values).sum(axis=1))
    return np.concatenate(found)


def _log_likelihood(model: Model, draws: Posterior) -> Floats:
    coefficients, sigma, rows = draws.coefficients, draws.hyperparameters[:, 0], model.rows
    if (triangle := _whole_triangle(model)) is not None:
        errors = coefficients @ triangle.factor[:, :-1].T - triangle.factor[:, -1]
        squares = np.sum(errors**2, axis=1)
        return triangle.constant - triangle.count * np.log(sigma) - 0.5 * squares / sigma**2
    assert rows is not None
    if model.errors:
        return _of_series(model, draws)
    total, step = np.zeros(len(sigma)), max(16, _CHUNK // len(sigma))
    values = draws.hyperparameters
    for start in range(0, len(rows.response), step):
        part = rows.take(slice(start, start + step))
        eta = linear_predictor(model, part, coefficients, draws.effects, values=values)
        total += model.family.log_likelihood(eta, part.response, part.size, sigma) @ part.frequency
    return total
