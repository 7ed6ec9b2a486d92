"""nutpie on normal errors with an intercept and a slope for each group, in an expert's three forms.

All rest on sufficient statistics: two rows for each group, and a triangle for the rest. The effects
are centred, non-centred, or integrated out by 2 × 2 algebra that is written out by hand.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from benchmarks import nuts
from benchmarks.target import Run, Target


def _statistics(target: Target) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's loadings and rows [X y], as (2, ..., groups), and the triangle within groups."""
    own = target.correlated
    table = np.column_stack([own.columns @ own.basis, target.matrix, target.response])
    parts = [np.linalg.qr(table[own.level == group], "r") for group in np.unique(own.level)]
    between = np.stack([part[:2] for part in parts], axis=-1)
    within = np.linalg.qr(np.vstack([part[2:, 2:] for part in parts]), "r")
    return between[:, :2], between[:, 2:], within


def _whitened(target: Target, sigma, loadings, between, within) -> nuts.Coefficients:
    """By generalised least squares, for independent effects with sds of a half."""
    shrunk = between / np.hypot(1, 0.5 * np.linalg.norm(loadings, axis=1, keepdims=True))
    rows = np.vstack([within, *shrunk.transpose(0, 2, 1)])
    stand_in = replace(target, matrix=rows[:, :-1], response=rows[:, -1], offset=0)
    return nuts.Coefficients(stand_in, sigma, True)


def sample(target: Target, draws: int, seed: int, form: str) -> Run:
    own, (loadings, between, within) = target.correlated, _statistics(target)
    with pm.Model() as model:
        sigma = nuts.scale_of("sigma", target.sigma)
        beta = _whitened(target, sigma, loadings, between, within)
        first, second = (nuts.scale_of(f"sd{at}", law) for at, law in enumerate(own.spreads))
        r = pt.tanh(pm.Flat("z"))
        pm.Potential("lkj", own.eta * pt.log1p(-(r**2)))
        lower = first, second * r, second * pt.sqrt(1 - r**2)
        gaps = [beta.times(-rows[:-1].T, rows[-1]) for rows in between]
        squares = pt.sum(beta.times(within[:, :-1], -within[:, -1]) ** 2)
        density = (_marginal if form == "marginal" else _joint)(loadings, lower, gaps, sigma, form)
        pm.Potential("rows", density - len(own.level) * pt.log(sigma) - squares / (2 * sigma**2))
        pm.Potential("beliefs", nuts.log_beliefs(target, beta, sigma))
    posterior, seconds = nuts.run(model, draws, seed)
    values = beta.centre + posterior["white"].to_numpy() @ beta.transform.T
    found = {name: values[..., column] for column, name in enumerate(target.names)}
    sds = np.exp([posterior[name].to_numpy() for name in ("log_sigma", "log_sd0", "log_sd1")])
    r = np.tanh(posterior["z"].to_numpy())
    root = np.tensordot(own.basis, [[sds[1], 0 * r], [sds[2] * r, sds[2] * np.sqrt(1 - r * r)]], 1)
    written = linalg.norm(root, axis=1)
    reported = [*written, np.sum(root[0] * root[1], axis=0) / written.prod(axis=0)]
    return Run(found | {"sigma": sds[0]} | dict(zip(own.names, reported, strict=True)), seconds)


def _joint(loadings, lower, gaps, sigma, form: str):
    count, (a, b, c) = loadings.shape[-1], lower
    u, v = (pm.Flat(name, shape=count) for name in "uv")
    if form == "non-centred":
        density, u, v = -0.5 * pt.sum(u**2 + v**2), a * u, b * u + c * v
    else:
        density = -0.5 * pt.sum((u / a) ** 2 + ((v - b / a * u) / c) ** 2) - count * pt.log(a * c)
    first = gaps[0] - loadings[0, 0] * u - loadings[0, 1] * v
    second = gaps[1] - loadings[1, 0] * u - loadings[1, 1] * v
    return density - pt.sum(first**2 + second**2) / (2 * sigma**2)


def _marginal(loadings, lower, gaps, sigma, _form: str):
    a, b, c = (entry / sigma for entry in lower)
    (p, q), (s, t) = ((own[0] * a + own[1] * b, own[1] * c) for own in loadings)
    first, both, second = 1 + p * p + q * q, p * s + q * t, 1 + s * s + t * t
    determinant = first * second - both**2
    squares = second * gaps[0] ** 2 - 2 * both * gaps[0] * gaps[1] + first * gaps[1] ** 2
    return -0.5 * pt.sum(pt.log(determinant) + squares / (determinant * sigma**2))
