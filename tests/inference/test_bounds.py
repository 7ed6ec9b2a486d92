"""Hard limits, against grids and against rejection from an unbounded posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference.diagnostics import diagnose


def line(slope, rows=60, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(1, 1, rows)
    return pd.DataFrame({"x": x, "y": 1 + slope * x + generator.standard_normal(rows)})


def distance(draws, grid, log_density):
    """The worst gap between the draws and the grid's quartiles, in standard errors."""
    mass = np.exp(log_density - log_density.max()) * np.gradient(grid)
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    quantiles = np.interp(levels, (np.cumsum(mass) - mass / 2) / mass.sum(), grid)
    below = draws[..., None] <= quantiles
    effective = diagnose(draws[..., None])["ess_bulk"][0]
    assert effective > 0.15 * draws.size
    error = np.sqrt(levels * (1 - levels) / min(effective, 0.5 * draws.size))
    return np.max(np.abs(below.mean(axis=(0, 1)) - levels) / error)


def slope_likelihood(data, grid, sigma):
    """With a flat intercept integrated out, and sigma too unless it is known."""
    x, y = data.x - data.x.mean(), data.y - data.y.mean()
    squares = y @ y - 2 * grid * (x @ y) + grid**2 * (x @ x)
    return -0.5 * squares / sigma**2 if sigma else -0.5 * (len(x) - 1) * np.log(squares)


@pytest.mark.parametrize("sigma", [None, 1.0])
@pytest.mark.parametrize(
    ("slope", "belief"),
    [
        (-0.1, None),
        (0.3, None),
        (5.0, None),
        (1e4, None),
        (0.2, pw.LPTN(-0.3, 0.005)),
        (0.5, pw.CTN(-0.05, 0.002)),
        (-0.1, pw.LPTN(0.1, 0.005)),
        (-0.1, pw.Normal(1.0, 0.05)),
    ],
)
def test_an_upper_limit_matches_a_grid(slope, belief, sigma):
    data, priors = line(slope), {"x": belief} if belief else None
    fit = pw.fit("y ~ x", data, priors=priors, sigma=sigma, bounds={"x": (None, 0)}, seed=1)
    grid = -np.geomspace(1e5, 1e-12, 400_000)
    log_density = slope_likelihood(data, grid, sigma) + (belief.logpdf(grid) if belief else 0)
    assert fit.converged
    assert fit.draws["x"].max() <= 0
    assert distance(fit.draws["x"], grid, log_density) < 4.5
    assert distance(fit.draws["x"], 1.5 * grid, log_density) > 4.5


def test_a_narrow_interval_on_the_intercept():
    data = line(0.5)
    fit = pw.fit("y ~ x", data, sigma=1.0, bounds={"Intercept": (0.3, 0.4)}, seed=2)
    grid = np.linspace(0.3, 0.4, 2001)
    matrix = np.column_stack([np.ones(len(data)), data.x])
    covariance = np.linalg.inv(matrix.T @ matrix)
    law = stats.norm((covariance @ matrix.T @ data.y)[0], np.sqrt(covariance[0, 0]))
    assert distance(fit.draws["Intercept"], grid, law.logpdf(grid)) < 4.5


def test_several_correlated_limits_match_rejection():
    generator = np.random.default_rng(3)
    x = generator.standard_normal((80, 4)) + 2 * generator.standard_normal((80, 1))
    data = pd.DataFrame(x, columns=list("abcd"))
    data["y"] = x @ [0.5, -0.15, 0.0, 0.2] + generator.standard_normal(80)
    formula, bounds = "y ~ a + b + c + d", {"b": (0, None), "c": (0, None), "a": (None, 0.5)}
    free = pw.fit(formula, data, draws=200_000, seed=1).draws
    inside = (free["b"] > 0) & (free["c"] > 0) & (free["a"] < 0.5)
    summary = pw.fit(formula, data, bounds=bounds, seed=2).summary()
    for name, row in summary.iterrows():
        kept = free[name][inside]
        error = np.hypot(row["mcse_mean"], kept.std() / np.sqrt(len(kept)))
        assert abs(row["mean"] - kept.mean()) < 4.5 * error


@pytest.mark.parametrize("rows", [40, 3000])
def test_a_logistic_slope_far_beyond_its_limit(rows):
    generator = np.random.default_rng(4)
    x = generator.standard_normal(rows)
    data = pd.DataFrame({"x": x, "y": generator.binomial(1, special.expit(1.5 * x))})
    settings = {"family": "binomial", "priors": {"x": pw.Normal(0, 2)}, "seed": 1}
    fit = pw.fit("y ~ 0 + x", data, bounds={"x": (None, 0)}, **settings)
    grid = -np.geomspace(3, 1e-7, 1500)
    log_density = special.log_expit(np.outer(grid, x * (2 * data.y - 1))).sum(axis=1) - grid**2 / 8
    assert distance(fit.draws["x"], grid, log_density) < 4.5
