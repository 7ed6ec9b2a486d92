"""nutpie's models of the simulated trials that `nuts` lacks, as an expert would write them.

Equal rows are merged, and Cox's model is its partial likelihood, by one cumulative sum.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks import nuts
from benchmarks.target import Law, Target


def seconds(name: str, target: Target, draws: int, seed: int) -> float:
    """The time of one fit in the family of this name."""
    if name not in _LIKELIHOODS:
        return nuts.sample(target, draws, seed).seconds
    with pm.Model() as model:
        first = int(name == "cox")  # which has no intercept, and no baseline
        own = slice(first, target.matrix.shape[1])
        beliefs = (
            (w[own], law) for w, law in target.beliefs if w[own].any() and not w[:first].any()
        )
        linear = replace(
            target, matrix=target.matrix[:, own], beliefs=tuple(beliefs), family=Law("Poisson", {})
        )
        scale = nuts.scale_of("scale", target.sigma)
        beta = nuts.Coefficients(linear, scale, centred=True)
        pm.Potential("likelihood", _LIKELIHOODS[name](linear, beta, scale))
        pm.Potential("beliefs", nuts.log_beliefs(linear, beta, scale))
    return nuts.run(model, draws, seed)[1]


def _times(target: Target) -> tuple[np.ndarray, np.ndarray]:
    return target.response[:, 0], np.isfinite(target.response[:, 1])


def _exponential(target: Target, beta, scale):
    (time, event), (rows, kind) = _times(target), np.unique(target.matrix, False, True, axis=0)
    eta = beta.times(rows)
    return pt.sum(np.bincount(kind, event) * eta - np.bincount(kind, time) * pt.exp(eta))


def _residuals(target: Target, beta, scale):
    """Of the events, and of the censored rows; and the events' Jacobian."""
    time, event = _times(target)
    z = (-beta.times(target.matrix[own], -np.log(time[own])) / scale for own in (event, ~event))
    return *z, -event.sum() * pt.log(scale)


def _lognormal(target: Target, beta, scale):
    seen, beyond, jacobian = _residuals(target, beta, scale)
    return jacobian - 0.5 * pt.sum(seen**2) + pt.log(pt.erfc(beyond / 2**0.5)).sum()


def _loglogistic(target: Target, beta, scale):
    seen, beyond, jacobian = _residuals(target, beta, scale)
    return jacobian + pt.sum(seen - 2 * pt.softplus(seen)) - pt.softplus(beyond).sum()


def _cox(target: Target, beta, scale):
    time, event = _times(target)
    order = np.argsort(-time)
    at_risk = pt.cumsum(pt.exp(beta.times(target.matrix[order])))[np.flatnonzero(event[order])]
    return beta.times(event @ target.matrix) - pt.log(at_risk).sum()


def _merged(target: Target, beta):
    table, count = np.unique(np.c_[target.matrix, target.response], axis=0, return_counts=True)
    return beta.times(table[:, :-1]), table[:, -1], count


def _negative_binomial(target: Target, beta, scale):
    eta, y, count = _merged(target, beta)
    law = pm.NegativeBinomial.dist(mu=pt.exp(eta), alpha=scale**-2)
    return pt.dot(count, pm.logp(law, y.astype(int)))


_LIKELIHOODS = {
    "exponential": _exponential,
    "lognormal": _lognormal,
    "loglogistic": _loglogistic,
    "cox": _cox,
    "negative_binomial": _negative_binomial,
}
