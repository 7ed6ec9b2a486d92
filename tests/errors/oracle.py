"""Posteriors under correlated errors by dense algebra, and data to try them on.

Given the covariance's parameters the coefficients are normal, so they are integrated out exactly,
but for one belief, which takes quadrature. The parameters take a grid or importance sampling, on
the scale on which they are reported.
"""

import numpy as np
import pandas as pd
from scipy import special, stats


def panel(seed, series=5, length=8, ar=0.6, kept=0.8, spread=0.0):
    """Unsorted rows with gaps; y = 1 + x / 2 + a store's effect + AR(1) errors of sd 1."""
    generator = np.random.default_rng(seed)
    root = np.linalg.cholesky(ar ** np.abs(np.subtract.outer(range(length), range(length))))
    x, errors = generator.standard_normal((2, series, length)) @ root.T
    y = 1 + x / 2 + spread * generator.standard_normal((series, 1)) + errors
    store, week = np.divmod(np.arange(series * length), length)
    data = pd.DataFrame({"store": store, "week": week, "x": x.ravel(), "y": y.ravel()})
    data = data.assign(region=store % 3, w=generator.uniform(0.5, 2, len(data)))
    return data.sample(frac=kept, random_state=seed).reset_index(drop=True)


def same(column):
    return np.equal.outer(column.to_numpy(), column.to_numpy())


def autoregression(data, values):
    """The rows' covariance, (draws, rows, rows)."""
    steps = np.abs(np.subtract.outer(data.week.to_numpy(), data.week.to_numpy()))
    powers = np.power.outer(values["ar"], np.arange(steps.max() + 1))
    return values["sigma"][:, None, None] ** 2 * powers[:, steps] * same(data.store)


def visit_matrices(values, visits):
    """The sds (draws, visits), and the correlations (draws, visits, visits)."""
    sds = np.transpose([values[f"sigma(week[{visit}])"] for visit in range(visits)])
    matrix = np.tile(np.eye(visits), (len(sds), 1, 1))
    for i, j in zip(*np.triu_indices(visits, 1), strict=True):
        matrix[:, i, j] = matrix[:, j, i] = values[f"cor(week[{i}], week[{j}])"]
    return sds, matrix


def unstructured(data, values):
    sds, matrix = visit_matrices(values, data.week.max() + 1)
    matrix, week = matrix * sds[:, None] * sds[..., None], data.week.to_numpy()
    return matrix[:, week[:, None], week] * same(data.store)


def integrate(data, covariance, belief=None, sigma=1.0):
    """For `y ~ x`, at each covariance: log p(y), and the means of the intercept and the slope.

    The belief is on the slope, and all else is flat.
    """
    table, lower = np.c_[np.ones(len(data)), data.x, data.y], np.linalg.cholesky(covariance)
    root = np.linalg.qr(np.linalg.solve(lower, table[None]), "r")
    sd, estimate = 1 / np.abs(root[:, 1, 1]), root[:, 1, 2] / root[:, 1, 1]
    mass = -np.log(np.linalg.diagonal(lower)).sum(axis=1) - np.log(np.abs(root[:, 0, 0]) / sd)
    mass -= root[:, 2, 2] ** 2 / 2 + (len(data) - 2) / 2 * np.log(2 * np.pi)
    slope = estimate
    if belief is not None:
        unit = belief.scale * np.ones(len(sd)) * (sigma if belief.per_sigma else 1)
        near = belief.loc + np.outer(unit, np.sinh(np.linspace(-6, 6, 101)))
        grid = np.sort(np.c_[near, estimate[:, None] + np.outer(sd, np.linspace(-7, 7, 61))])
        height = stats.norm.pdf(grid, estimate[:, None], sd[:, None]) / unit[:, None]
        height *= np.exp(belief.shape.log_density((grid - belief.loc) / unit[:, None]))
        total = np.trapezoid(height, grid) + 1e-300
        mass, slope = mass + np.log(total), np.trapezoid(height * grid, grid) / total
    return mass, {"Intercept": (root[:, 0, 2] - root[:, 0, 1] * slope) / root[:, 0, 0], "x": slope}


def propose(fit, names, count=6000):
    """Values about the fit's, from a wider Student law; and the log of their density."""
    signed = np.array([name.startswith(("ar", "cor")) for name in names])
    draws = np.transpose([fit.draws[name].ravel() for name in names])
    free = np.where(signed, np.arctanh(draws * signed), np.log(np.abs(draws)))
    law = stats.multivariate_t(free.mean(axis=0), 1.2 * np.cov(free.T), df=6, seed=0)
    points = law.rvs(count).clip(-12, 12)
    values = np.where(signed, np.tanh(points), np.exp(points))
    slopes = np.where(signed, 1 - values**2, values)
    return dict(zip(names, values.T, strict=True)), law.logpdf(points) - np.log(slopes).sum(axis=1)


def worst_error(fit, log_weights, values):
    """The largest gap between the fit's means and the weighted ones, in both sides' errors."""
    weights, summary, errors = special.softmax(log_weights), fit.summary(), []
    for name, own in values.items():
        mean = weights @ own
        error = np.hypot(summary.mcse_mean[name], np.sqrt(weights**2 @ (own - mean) ** 2))
        errors.append(abs(summary["mean"][name] - mean) / error)
    return max(errors)
