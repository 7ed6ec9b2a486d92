"""Correlated group effects on every route, against importance sampling on dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference import plan
from priorwise.inference.diagnostics import diagnose

NAMES = ["Intercept", "x", "sd(g)", "sd(x | g)", "cor(Intercept, x | g)"]
SPREADS = {"sd(g)": pw.HalfNormal(2), "sd(x | g)": pw.HalfNormal(2), "cor(g)": pw.LKJ(2)}


def grouped(levels, size, seed, slope_sd=0.5, shift=0.0):
    generator = np.random.default_rng(seed)
    g = np.append(np.arange(levels), generator.integers(levels, size=levels * (size - 1)))
    x = generator.normal(shift, 1, len(g))
    first, second = generator.standard_normal((2, levels))
    eta = 0.3 + 0.5 * x + 0.8 * first[g] + slope_sd * (0.7 * first + 0.7 * second)[g] * x
    return pd.DataFrame({"g": g, "x": x, "eta": eta, "y": eta + generator.standard_normal(len(g))})


def covariances(first, second, r):
    return np.moveaxis([[first**2, r * first * second], [r * first * second, second**2]], -1, 0)


def log_spreads(first, second, r):
    """Of their logarithms and atanh, under SPREADS."""
    return np.log(first * second) - (first**2 + second**2) / 8 + 2 * np.log1p(-r * r)


def normal_oracle(data, belief):
    """Means and sds for sigma = 1 and a flat intercept, by quadrature over all else."""
    sds = np.linspace(-5.5, 2.2, 40)
    grid = np.meshgrid(sds, sds, np.linspace(-3.5, 3.5, 23))
    first, second, r = np.exp(grid[0].ravel()), np.exp(grid[1].ravel()), np.tanh(grid[2].ravel())
    log_weight, gram = log_spreads(first, second, r), 0
    for _, rows in data.assign(one=1.0).groupby("g"):
        table = np.linalg.qr(rows[["one", "x", "y"]], "r")  # a rotation of its rows
        variance = np.eye(len(table)) + table[:, :2] @ covariances(first, second, r) @ table.T[:2]
        gram = gram + table.T @ np.linalg.solve(variance, table)
        log_weight -= 0.5 * np.linalg.slogdet(variance)[1]
    near = belief.loc + belief.scale * np.sinh(np.linspace(-6, 6, 121))
    slope = np.union1d(np.linspace(-3, 6, 240), near[np.abs(near - belief.loc) < 0.3])
    a, b, c = (gram[:, i, i, None] for i in range(3))
    ab, ac, bc = gram[:, 0, 1, None], gram[:, 0, 2, None], gram[:, 1, 2, None]
    level = (ac - ab * slope) / a
    log_weight = log_weight[:, None] - 0.5 * (c - 2 * bc * slope + b * slope**2 - a * level**2)
    log_weight += belief.logpdf(slope) + np.log(np.gradient(slope)) - 0.5 * np.log(a)
    weight = special.softmax(log_weight)
    values = [level, slope, first[:, None], second[:, None], r[:, None]]
    mean = np.array([np.sum(weight * each) for each in values])
    square = np.array([np.sum(weight * each**2) for each in values])
    square[0] += np.sum(weight / a)
    return mean, np.sqrt(square - mean**2)


def worst_error(fit, mean, sd, names=NAMES, effective=np.inf):
    """Of the means and the mean squares about them, in Monte Carlo errors."""
    z = (np.stack([fit.draws[name] for name in names], axis=-1) - mean) / sd
    both = np.concatenate([z, z**2 - 1], axis=-1)
    error = np.hypot(diagnose(both)["mcse_mean"], both.std(axis=(0, 1)) / effective**0.5)
    return np.max(np.abs(both.mean(axis=(0, 1))) / np.hypot(error, 0.003))


def fit_by(method, formula, data, **options):
    with plan.using(method):
        fit = pw.fit(formula, data, seed=1, **options)
    assert fit.converged
    return fit


@pytest.fixture(scope="module")
def uneven():
    data, belief = grouped(12, 3, 1, shift=1.5), pw.LPTN(0.6, 0.3)
    return data, belief, normal_oracle(data, belief)


@pytest.mark.parametrize("method", ["marginalised", "collapsed", "by_level"])
def test_every_route_gives_the_posterior(uneven, method):
    data, belief, known = uneven
    fit = fit_by(method, "y ~ x + (x | g)", data, priors=SPREADS | {"x": belief}, sigma=1)
    assert worst_error(fit, *known) < 4


def test_the_oracle_tells_another_correlation_apart(uneven):
    data, belief, (mean, sd) = uneven
    priors = SPREADS | {"x": belief, "cor(g)": 0.8}
    fit = fit_by(None, "y ~ x + (x | g)", data, priors=priors, sigma=1)
    assert worst_error(fit, mean[:4], sd[:4], NAMES[:4]) > 6
    assert np.all(fit.draws["cor(Intercept, x | g)"] == 0.8)


@pytest.mark.parametrize("method", ["marginalised", "collapsed", "by_level"])
def test_effects_have_their_normal_law_under_a_known_covariance(method):
    data, sds, r = grouped(7, 3, 2, shift=30), np.array([9.0, 0.3]), -0.99
    priors = {"sd(g)": sds[0], "sd(x | g)": sds[1], "cor(g)": r, "x": pw.Student(0, 1e3, df=50)}
    fit = fit_by(method, "y ~ x + (x | g)", data, priors=priors, sigma=1)
    own = np.eye(7)[data.g]
    matrix = np.column_stack([np.ones(21), data.x, own, own * data.x.to_numpy()[:, None]])
    precision = matrix.T @ matrix
    precision[2:, 2:] += np.kron(np.linalg.inv(np.outer(sds, sds) * [[1, r], [r, 1]]), np.eye(7))
    mean, sd = np.linalg.solve(precision, data.y @ matrix), np.diag(np.linalg.inv(precision)) ** 0.5
    names = [*NAMES[:2], *(f"{term}[{at}]" for term in ("g", "x | g") for at in range(7))]
    assert worst_error(fit, mean, sd, names) < 4.5


@pytest.mark.parametrize(
    ("levels", "size", "belief"),
    [(6, 6, pw.LPTN(3.3, 0.02)), pytest.param(22, 12, pw.Normal(3, 0.283), marks=pytest.mark.slow)],
)
def test_a_belief_is_dropped_or_kept_by_a_wider_spread_of_slopes(levels, size, belief):
    """Student errors that are all but normal take the routes of every other family."""
    data, priors = grouped(levels, size, 3, slope_sd=0.05), SPREADS | {"x": belief}
    known = normal_oracle(data, belief)
    for family in ("gaussian", pw.families.Student(df=2000)):
        fit = fit_by(
            None, "y ~ x + (x | g)", data, family=family, priors=priors, sigma=1, draws=500
        )
        assert 0.1 < fit.probability("x > 1.6") < 0.9
        assert worst_error(fit, *known) < 4


def counts_oracle(data, priors, draws):
    """Importance sampling from a Student law, with Gauss-Hermite quadrature over the effects."""
    points = np.column_stack([*draws[:2], np.log(draws[2]), np.log(draws[3]), np.arctanh(draws[4])])
    law = stats.multivariate_t(points.mean(axis=0), np.cov(points.T), df=4, seed=0)
    points = law.rvs(2500)
    values = np.array([*points.T[:2], *np.exp(points.T[2:4]), np.tanh(points[:, 4])])
    log_weight = log_spreads(*values[2:]) - law.logpdf(points)
    log_weight += priors["Intercept"].logpdf(values[0]) + priors["x"].logpdf(values[1])
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    a, b = (each.ravel()[:, None] for each in np.meshgrid(nodes, nodes))
    level = values[0] + values[2] * a
    slope = values[1] + values[3] * (values[4] * a + np.sqrt(1 - values[4] ** 2) * b)
    for _, rows in data.groupby("g"):
        pairs = zip(rows.x, 2 * rows.y - 1, strict=True)
        chance = np.prod([special.expit(sign * (level + slope * x)) for x, sign in pairs], axis=0)
        log_weight += np.log(np.outer(weights, weights).ravel() @ chance + 1e-300)
    weight = special.softmax(np.nan_to_num(log_weight, nan=-np.inf))
    mean = values @ weight
    return mean, np.sqrt((values - mean[:, None]) ** 2 @ weight), NAMES, 1 / (weight @ weight)


def test_binary_outcomes_on_both_routes():
    data = grouped(15, 4, 4, shift=0.8)
    data["y"] = np.random.default_rng(0).logistic(data.eta) > 0
    priors = SPREADS | {"Intercept": pw.Normal(0, 1), "x": pw.LPTN(0.4, 0.2)}
    options = {"priors": priors, "family": "binomial"}
    fits = [fit_by(way, "y ~ x + (x | g)", data, **options) for way in ("by_level", None)]
    known = counts_oracle(data, priors, [fits[0].draws[name].ravel() for name in NAMES])
    assert max(worst_error(fit, *known) for fit in fits) < 4
