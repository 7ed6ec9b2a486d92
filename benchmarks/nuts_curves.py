"""The peer's model for channels that are each saturate(adstock(x)), in one series.

Carry-over is a product with a year of lags, past which nothing is left. The columns are centred,
and each coefficient is sampled as its curve's slope at the mean spend, which the data fix whatever
the curve. That straightens its ridge with `half`.
"""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from benchmarks import nuts
from benchmarks.target import Run, Target

LAGS = 52


def sample(target: Target, draws: int, seed: int) -> Run:
    spend, y = target.channels.spend, target.response - target.offset
    lagged = np.array([linalg.toeplitz(x, np.eye(1, LAGS)[0] * x[0]) for x in spend])
    mean, count, (centre, sd) = spend.mean(axis=1), len(spend), target.channels.halves.T
    with pm.Model() as model:
        sigma, decay = nuts.scale_of("sigma", target.sigma), pm.Uniform("decay", shape=count)
        standard = pm.Normal("standard", shape=count)
        pm.Potential("tail", (pt.maximum(standard - sd, 0) ** 2).sum() / 2)  # Pareto, as by default
        half = pt.exp(centre + sd * standard)
        weights = (1 - decay)[:, None] * pt.exp(pt.log(decay)[:, None] * np.arange(LAGS))
        stock = pt.stack([pt.dot(lagged[c], weights[c]) for c in range(count)])
        columns, unit = stock / (stock + half[:, None]), (mean + half) ** 2 / (mean * half)
        slopes, means = unit * pm.Flat("slopes", shape=count), columns.mean(axis=1)
        level = y.mean() + pm.Flat("level")
        errors = y - level - pt.dot(slopes, columns - means[:, None])
        density = (
            pt.log(unit).sum() - len(y) * pt.log(sigma) - pt.dot(errors, errors) / (2 * sigma**2)
        )
        values = pt.concatenate([(level - pt.dot(slopes, means))[None], slopes])
        beta = SimpleNamespace(times=lambda matrix, shift: pt.dot(matrix, values) + shift)
        pm.Potential("density", density + nuts.log_beliefs(target, beta, sigma))
        pm.Deterministic("reported", pt.concatenate([values, sigma[None], decay, half]))
    posterior, seconds = nuts.run(model, draws, seed)
    names = *target.names, "sigma", *target.channels.names
    found = np.moveaxis(posterior["reported"].to_numpy(), -1, 0)
    return Run(dict(zip(names, found, strict=True)), seconds)
