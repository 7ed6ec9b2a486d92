"""Binomial and Poisson averages by brute force: every model's integral on a dense grid."""

from itertools import product

import numpy as np
from scipy import optimize, special, stats

CHANCE = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}


def _log_likelihood(link, eta, y, trials):
    if link == "log":
        return (y * eta - np.exp(np.minimum(eta, 600))).sum(-1)
    if link == "cloglog":
        failure = -np.exp(np.clip(eta, -600, 600))
        success = np.log(-np.expm1(failure))
    else:
        log_chance = special.log_expit if link == "logit" else special.log_ndtr
        success, failure = log_chance(eta), log_chance(-eta)
    return (y * success + (trials - y) * failure).sum(-1)


def _information(link, eta):
    if link == "log":
        return np.exp(eta)
    chance = CHANCE[link]
    slope = (chance(eta + 1e-5) - chance(eta - 1e-5)) / 2e-5
    return slope**2 / (chance(eta) * (1 - chance(eta)))


def _prior_on_g(kind, n):
    """Values and their masses, up to 10,000 n."""
    if kind == "fixed":
        return np.array([n]), np.ones(1)
    edges = np.geomspace(1e-4, 1e4 * n, 300)
    law = stats.invgamma(0.5, scale=n / 2) if kind == "zellner-siow" else stats.lomax(0.5)
    mass = np.diff(law.cdf(np.append(0, edges[1:])))
    return np.sqrt(edges[1:] * edges[:-1]), mass / mass.sum()


def by_quadrature(
    x, y, link, kind, trials=1, offset=0.0, beliefs=None, points=61, reach=4.5, origin=None
):
    """For up to two columns and equally likely models: log Bayes factors, inclusion and moments.

    The grid is even in asinh of each coefficient, so it reaches the prior's tails. Its intercept
    is the predictor in the row `origin`, or else at the columns' means.
    """
    offset, beliefs = offset + np.zeros(len(y)), beliefs or {}
    level = optimize.minimize_scalar(lambda a: -_log_likelihood(link, a + offset, y, trials)).x
    weight = trials * _information(link, level + offset)
    g, mass = _prior_on_g(kind, weight.sum() / _information(link, 0.0))
    x = x - weight @ x / weight.sum()
    matrix, evidence, moments = (x.T * weight) @ x, [], []
    x = x if origin is None else x - x[origin]
    models = np.array(list(product([False, True], repeat=x.shape[1])))
    for inside in models:
        own = np.flatnonzero(inside)
        line = np.linspace(-reach, reach, points + 1 if len(own) > 1 else 400)
        units = np.append(weight.sum(), np.diag(matrix)[own]) ** -0.5
        axes = np.stack(np.meshgrid(*[line] * len(units)), -1).reshape(-1, len(units))
        slopes = units[1:] * np.sinh(axes[:, 1:])
        eta = level + offset + units[0] * np.sinh(axes[:, :1]) + slopes @ x[:, own].T
        logs = _log_likelihood(link, eta, y, trials)
        logs += np.log(units * np.cosh(axes) * (line[1] - line[0])).sum(1)
        free = ~np.isin(own, list(beliefs))
        block = matrix[np.ix_(own[free], own[free])]
        squares = np.einsum("ij,jk,ik->i", slopes[:, free], block, slopes[:, free])
        squares, place = np.unique(squares, return_inverse=True)
        normal = -squares[:, None] / (2 * g) - free.sum() / 2 * np.log(2 * np.pi * g)
        logs += (
            special.logsumexp(normal + np.log(mass + 1e-300), 1)[place]
            + np.linalg.slogdet(block)[1] / 2
        )
        for at in np.flatnonzero(~free):
            belief = beliefs[own[at]]
            z = (slopes[:, at] - belief.loc) / belief.scale
            logs += belief.shape.log_density(z) - np.log(belief.scale)
        share, moment = special.softmax(logs), np.zeros((2, x.shape[1]))
        moment[:, own] = share @ slopes, share @ slopes**2
        mean = (
            np.exp(np.minimum(eta[:, 0], 600))
            if link == "log"
            else CHANCE[link](eta[:, 0].clip(-600, 600))
        )
        evidence.append(special.logsumexp(logs))
        moments.append(np.append(moment, share @ mean))
    probability = special.softmax(evidence)
    *moment, first_row = probability @ np.array(moments)
    mean, square = np.reshape(moment, (2, -1))
    return {
        "factors": {
            tuple(np.flatnonzero(m)): e - evidence[0] for m, e in zip(models, evidence, strict=True)
        },
        "inclusion": probability @ models,
        "mean": mean,
        "sd": np.sqrt(square - mean**2),
        "first_row": first_row,
    }
