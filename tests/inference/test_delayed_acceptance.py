"""Steps that the likelihood's expansion steers still have the true posterior as their target."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.mcmc.dense.delayed_acceptance import excess
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.problem import pose
from priorwise.inference.target.taylor import polynomials
from tests.oracles import LIMIT, Marginal, assert_matches, misses, quadrature


def unmerged(data):
    """With an offset that is too small to matter, but leaves no two rows equal."""
    return data.assign(apart=1e-13 * np.arange(len(data)))


@pytest.mark.parametrize(("events", "delayed"), [(40, True), (4, False)])
def test_a_skewed_posterior_is_not_replaced_by_its_expansion(events, delayed):
    data, priors = (
        pd.DataFrame({"y": np.arange(2000) < events}, dtype=int),
        {"Intercept": pw.Flat()},
    )
    options = {"family": "binomial", "priors": priors, "draws": 20_000, "seed": 1}
    fit = pw.fit("y ~ 1 + offset(apart)", unmerged(data), **options)
    draws = fit.draws
    assert ("delayed acceptance" in fit.result.posterior.method) == delayed
    known = quadrature(data, ["Intercept"], family="binomial")
    assert_matches(draws, known)
    grid, share = np.linspace(-12, 0, 6001), events / 2000
    normal = np.exp(-1000 * share * (1 - share) * (grid - special.logit(share)) ** 2)
    assert misses(draws, {"Intercept": Marginal(grid, normal / normal.sum())})["Intercept"] > LIMIT


def many_counts(rows, rare=0):
    generator = np.random.default_rng(rows)
    x = generator.normal(3, 1, rows)
    level = (np.arange(rows) < rare) * 1.0
    return pd.DataFrame({"x": x, "rare": level, "y": generator.poisson(np.exp(0.4 * x - 1))})


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x", "poisson"), ("y ~ x", "negative_binomial"), ("y ~ x; sigma ~ x", "gaussian")],
)
def test_each_degree_of_the_polynomial_is_closer_to_the_likelihood(formula, family):
    data = many_counts(3000)
    data["y"] *= np.random.default_rng(1).integers(1, 4, len(data))
    fit = pw.fit(formula, data, family=family, draws=200, seed=1)
    model, drawn = fit.result.model, fit.result.posterior
    problem = pose(model)
    thetas = problem.from_model(drawn.coefficients, model.unconstrain(drawn.hyperparameters))[0]
    basis = np.diag(thetas[:, : problem.free].std(axis=0))
    targets = list(polynomials(problem, thetas.mean(axis=0), basis))
    quadratic, cubic = (excess(problem, target, thetas).std() for target in targets)
    assert cubic < 0.2 * quadratic < 0.02
    value, gradient = evaluate(
        targets[1], thetas[0] + np.eye(len(thetas[0]))[: problem.free] * 1e-6
    )
    slopes = (value - evaluate(targets[1], thetas[:1])[0]) / 1e-6
    np.testing.assert_allclose(slopes, gradient[0, : problem.free], atol=0.05)


@pytest.mark.parametrize(("rare", "trusted"), [(14_000, True), (25, False)])
def test_the_rows_are_left_unread_only_where_the_polynomial_holds(rare, trusted):
    """A level's rate has a gamma posterior under a flat prior on its logarithm."""
    data, formula = unmerged(many_counts(28_000, rare)), "y ~ 0 + C(rare) + offset(apart)"
    fit = pw.fit(formula, data, family="poisson", priors=pw.Flat(), draws=3000, seed=1)
    assert ("polynomial" in fit.result.posterior.method) == trusted
    events, grid = data.y[:rare].sum(), np.linspace(-1.5, 2, 40_001)
    chance = special.softmax(events * grid - rare * np.exp(grid))
    draws = {"rate": fit.draws[fit.result.model.names[1]]}
    assert_matches(draws, {"rate": Marginal(grid, chance)})
    assert misses(draws, {"rate": Marginal(grid + 0.1 / events**0.5, chance)})["rate"] > LIMIT
