"""The peer's models for correlated errors, under priorwise's default priors.

Both use sufficient statistics, coefficients whitened by a first fit of generalised least squares,
and the parametrisation that an expert would choose.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks import nuts
from benchmarks.target import Run, Target


def _coefficients(target: Target, white: np.ndarray):
    """For whitened rows [X y]: the coefficients, and the map from (values, 1) to [β, -1]."""
    beta = nuts.Coefficients(
        replace(target, matrix=white[:, :-1], response=white[:, -1], offset=0), 1, True
    )
    pm.Potential("beliefs", nuts.log_beliefs(target, beta, 1))
    mapping = np.vstack([np.c_[beta.transform, beta.centre], -np.eye(len(beta.centre) + 1)[-1]])
    return beta, mapping, pt.concatenate([beta.white, pt.ones(1)])


def _autoregression(target: Target, table: np.ndarray, residuals: np.ndarray):
    """One series without gaps, by the sd of its innovations, which is orthogonal to ar."""
    table, residuals = (each[np.argsort(target.series.time)] for each in (table, residuals))
    guess = np.corrcoef(residuals[1:], residuals[:-1])[0, 1]
    beta, mapping, values = _coefficients(target, table[1:] - guess * table[:-1])
    rows = table @ mapping
    lagged = rows[1:].T @ rows[:-1]
    products = np.array([rows.T @ rows, -lagged - lagged.T, rows[1:-1].T @ rows[1:-1]])
    forms = pt.dot(pt.dot(np.vstack(products), values).reshape((3, -1)), values)
    ar, log_step = pt.tanh(np.arctanh(guess) + pm.Flat("z")), pm.Flat("log_step")
    squares, left = forms[0] + ar * (forms[1] + ar * forms[2]), pt.log1p(-(ar**2))
    density = 1.5 * left - len(rows) * log_step - squares * pt.exp(-2 * log_step) / 2
    pm.Potential("likelihood", density)
    pm.Deterministic("reported", pt.stack([pt.exp(log_step - left / 2), ar]))
    return beta


def _unstructured(target: Target, table: np.ndarray, residuals: np.ndarray):
    """Dropout that is monotone, so that each visit is regressed on those before it."""
    level, visit = target.series.level, target.series.time.astype(int)
    size, rows = int(visit.max()) + 1, np.full((level.max() + 1, visit.max() + 1), -1)
    rows[level, visit] = np.arange(len(level))
    made = [rows[rows[:, j] >= 0, : j + 1] for j in range(size)]
    guess = np.linalg.inv(np.linalg.cholesky(np.cov(residuals[made[-1]].T)))
    white = np.vstack([guess[j, : j + 1] @ table[own] for j, own in enumerate(made)])
    beta, mapping, values = _coefficients(target, white)

    logs, free = pm.Flat("logs", shape=size), pm.Flat("free", shape=size * (size - 1) // 2)
    partials, inverse, lower = pt.tanh(free), [], []
    density = -pt.sum((logs - logs.mean()) ** 2) / 2
    for j, own in enumerate(made):  # a row of the Cholesky factor, and of its inverse
        row, left = [], pt.exp(logs[j])
        for k in range(j):
            r = partials[j * (j - 1) // 2 + k]
            row, left = [*row, r * left], left * pt.sqrt(1 - r * r)
            density += logs[j] - logs[k] - (size - 2 * j + k) / 2 * pt.log1p(-r * r)  # right Haar
        earlier = [-sum(row[c] * inverse[c][k] for c in range(k, j)) / left for k in range(j)]
        inverse.append([*earlier, 1 / left])
        lower.append(pt.stack([*row, left, *[0.0] * (size - j - 1)]))
        root = np.linalg.qr((table[own] @ mapping).reshape(len(own), -1), "r")
        errors = pt.dot(root.reshape(-1, len(mapping)), values).reshape((-1, j + 1))
        density -= len(own) * pt.log(left) + pt.sum(pt.dot(errors, pt.stack(inverse[j])) ** 2) / 2
    pm.Potential("likelihood", density)
    unit = pt.stack(lower) / pt.exp(logs)[:, None]
    sigma = pt.exp(pt.dot(logs, np.bincount(visit) / len(visit)))[None]
    correlations = pt.dot(unit, unit.T)[np.tril_indices(size, -1)]
    pm.Deterministic("reported", pt.concatenate([sigma, pt.exp(logs), correlations]))
    return beta


def sample(target: Target, draws: int, seed: int) -> Run:
    table = np.c_[target.matrix, target.response - target.offset]
    residuals = table[:, -1] - target.matrix @ np.linalg.lstsq(target.matrix, table[:, -1])[0]
    build = _autoregression if target.series.names == ("ar",) else _unstructured
    with pm.Model() as model:
        beta = build(target, table, residuals)
    posterior, seconds = nuts.run(model, draws, seed)
    values = beta.centre + posterior["white"].to_numpy() @ beta.transform.T
    values = np.moveaxis(np.concatenate([values, posterior["reported"].to_numpy()], axis=-1), -1, 0)
    names = *target.names, "sigma", *target.series.names
    return Run(dict(zip(names, values, strict=True)), seconds)
