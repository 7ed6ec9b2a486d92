"""A Cox model with a frailty for each row, whose baseline follows the spread along a ridge."""

import numpy as np
import pandas as pd
from scipy import special, stats

import priorwise as pw
from priorwise.model.factors import factors_of
from priorwise.model.predictors import linear_predictors
from priorwise.studies.without import model_without
from tests.errors.oracle import worst_error


def test_the_posterior_is_that_with_the_frailties_integrated_out_by_quadrature():
    generator = np.random.default_rng(0)
    x, frailty = generator.normal(size=(2, 150))
    time = generator.exponential(np.exp(-x - frailty))
    data = pd.DataFrame({"t": time.clip(max=4), "e": time < 4, "x": x, "id": range(150)})
    fit = pw.fit("Surv(t, e) ~ x + (1 | id)", data, family="cox", seed=1)
    model, posterior = fit.result.model, fit.result.posterior
    assert posterior.convergence.steps_per_draw <= 3  # it is 8 if the baseline stays where it is

    draws = np.vstack(np.dstack([posterior.coefficients, posterior.hyperparameters[..., 1]]))
    law = stats.multivariate_t(draws.mean(axis=0), 1.1 * np.cov(draws.T), df=10, seed=0)
    points = law.rvs(3000)
    points = points[points[:, -1] > 0]
    beta, sd, rows = points[:, :-1], points[:, -1], model.rows
    eta = linear_predictors(model, rows, beta, [np.zeros((len(sd), 150))])
    shift = np.multiply.outer(sd, np.eye(eta.shape[1], 1))
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    given = rows.response, rows.size, np.ones(len(sd))
    at_nodes = [model.family.log_likelihood(eta + node * shift, *given) for node in nodes]
    mass = special.logsumexp(at_nodes, axis=0, b=weights[:, None, None]).sum(axis=1)
    mass += sum(f.shape.log_density((beta @ f.weights - f.loc) / f.unit) for f in factors_of(model))
    mass += model.hyperparameters[1].prior.log_density(np.log(sd)) - law.logpdf(points)
    values = dict(zip([*model.names, "sd(id)"], points.T, strict=True))
    assert worst_error(fit, mass - np.log(sd), values) < 4
    assert worst_error(fit, mass, values) > 4  # without the Jacobian of the walk on the spread


def test_a_belief_is_judged_with_the_baseline_still_smoothed():
    data, formula = pw.example("lung_cancer"), "Surv(days, died) ~ karnofsky + strata(cell_type)"
    fit = pw.fit(formula, data, family="cox", priors={"karnofsky": pw.LPTN(0, 1)}, draws=100)
    model = fit.result.model
    bare = model_without(model, [0])
    weights = np.array([site.weights for site in bare.sites])
    assert not weights[:, :2].any()
    assert np.linalg.matrix_rank(weights) >= len(model.ancillary) - 3  # but for the strata's levels
