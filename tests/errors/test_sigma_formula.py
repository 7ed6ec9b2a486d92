"""An autoregression beside a formula for sigma, against its dense covariance."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference.reductions.sigma_formula import as_unequal_sds
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.whitened import whiten
from priorwise.model.errors import given_observed, new_responses
from priorwise.model.predictors import linear_predictor
from tests.errors import oracle
from tests.errors.test_answers import assert_predicts, conditional, errors_of, flat

FORMULA = "y ~ x + ar(week | store); sigma ~ late"
DATA = oracle.panel(1, 8, 8, ar=0.8).assign(late=lambda d: (d.week + d.store > 7) * 1)
DATA["y"] += 2 * DATA.late * (DATA.y - 1 - DATA.x / 2)
PRIORS = {"x": pw.Normal(0.5, 1), "Intercept": pw.Normal(1, 3), "sigma~late": pw.Normal(0.5, 0.3)}
PRIORS["sigma~Intercept"] = pw.Normal(0, 0.5)


@cache
def fitted():
    return pw.fit(FORMULA, DATA, priors=PRIORS, draws=500, seed=1)


def covariance(data, values):
    logs = values["sigma~Intercept"][:, None] + np.outer(values["sigma~late"], data.late)
    correlation = oracle.autoregression(data, values | {"sigma": np.ones(len(logs))})
    return correlation * np.exp(logs[:, None] + logs[..., None])


@pytest.mark.parametrize(
    ("right", "priors"),
    [
        ("ar(week | store); sigma ~ late + x", {}),
        ("ar(time | store) + (1 | store); sigma ~ C(region) + offset(w)", {}),
        ("ar(week | store); sigma ~ 0 + C(late)", {"sigma~C(late)[1]": pw.Normal(1, 0.01)}),
        ("ar(week | store); sigma ~ 0 + w", {}),
        ("ar(week | store); sigma ~ 1", {"sigma~Intercept": pw.Normal(1, 0.3)}),
        ("ar(week | store); sigma ~ 0 + offset(w)", {}),
    ],
)
def test_the_target_is_the_dense_density_and_has_its_gradient(right, priors):
    data = DATA.assign(time=DATA.week + DATA.w / 3)
    fit = pw.fit(f"y ~ x + {right}", data, priors=priors, var_weights="w", draws=100, seed=1)
    model, rows = fit.result.model, fit.result.model.rows
    plain, restore = as_unequal_sds(model)
    problem = (whitened := whiten(plain)).pose()
    thetas, generator = np.tile(problem.guess, (3, 1)), np.random.default_rng(0)
    thetas[:, : problem.free] += generator.normal(0, 0.1, (3, problem.free))
    values, gradients = evaluate(problem.target, thetas)
    steps = 1e-6 * np.eye(thetas.shape[1])[: problem.free]
    up, down = (evaluate(problem.target, thetas[0] + side * steps)[0] for side in (1, -1))
    np.testing.assert_allclose(gradients[0, : problem.free], (up - down) / 2e-6, 1e-4, 1e-4)

    beta, logs, _ = whitened.restore(problem, problem.to_model(thetas), generator)
    found, expected = restore(type(fit.result.posterior)(beta, plain.constrain(logs), "")), []
    for beta, scales in zip(found.coefficients, found.hyperparameters, strict=True):
        sds = np.exp(rows.further[0].matrix @ beta[2:] + rows.further[0].offset) / data.w**0.5
        if model.groups:
            matrix = np.exp(-np.abs(data.time.to_numpy()[:, None] - [data.time]) / scales[-1])
        else:
            matrix = scales[-1] ** np.abs(data.week.to_numpy()[:, None] - [data.week])
        matrix = matrix * np.outer(sds, sds) + len(model.groups) * scales[1] ** 2
        law = stats.multivariate_normal(rows.matrix @ beta[:2], matrix * oracle.same(data.store))
        free = zip(model.hyperparameters[1:], model.unconstrain(scales)[1:], strict=True)
        prior = sum(scale.prior.log_density(value) for scale, value in free)
        prior += sum(site.belief.logpdf(site.weights @ beta) for site in model.sites)
        expected.append(law.logpdf(data.y) + prior)
    np.testing.assert_allclose(np.diff(values), np.diff(expected), atol=2e-3)


@pytest.mark.parametrize("belief", [None, pw.LPTN(0.9, 0.05, per_sigma=True)])
def test_the_posterior_matches_importance_sampling(belief):
    priors = {"sigma~late": PRIORS["sigma~late"]} | ({"x": belief} if belief else {})
    fit, names = pw.fit(FORMULA, DATA, priors=priors, seed=1), ["sigma~Intercept", "sigma~late"]
    draws = [*(fit.draws[name].ravel() for name in names), np.arctanh(fit.draws["ar"].ravel())]
    law = stats.multivariate_t(np.mean(draws, axis=1), 1.2 * np.cov(draws), df=6, seed=0)
    level, late, free = (points := law.rvs(3000)).T
    values = dict(zip([*names, "ar"], [level, late, np.tanh(free)], strict=True))
    values["sigma"] = np.exp(level + late * DATA.late.mean())
    mass, means = oracle.integrate(DATA, covariance(DATA, values), belief, values["sigma"])
    mass += np.log1p(-(values["ar"] ** 2)) - law.logpdf(points)
    assert oracle.worst_error(fit, mass + priors["sigma~late"].logpdf(late), values | means) < 4
    assert oracle.worst_error(fit, mass, values | means) > 4


def test_it_agrees_with_gls():
    """nlme: gls(log(invest) ~ log(value), d, corAR1(form=~year|firm), varPower(form=~value))."""
    formula = "log(invest) ~ log(value) + ar(year | firm); sigma ~ log(value)"
    found = pw.fit(formula, pw.example("investment"), draws=500, seed=1).summary()
    found = found.loc[["Intercept", "log(value)", "sigma~log(value)", "ar"]]
    assert (np.abs(found["median"] - [-0.5633, 0.7457, -0.1248, 0.9536]) < 0.3 * found.sd).all()
    assert found.sd[:2].to_numpy() == pytest.approx([0.5406, 0.0692], rel=0.1)


def test_a_tight_prior_on_the_level_converges():
    fit = pw.fit(FORMULA, DATA, priors={"sigma~Intercept": pw.Normal(0, 1e-5)}, seed=1)
    assert fit.converged
    assert fit.draws["sigma~Intercept"].std() == pytest.approx(1e-5, rel=0.1)


def test_the_mean_of_an_amount_is_its_new_draws():
    data = DATA.assign(y=np.exp(DATA.y / 5))
    fit = pw.fit(FORMULA.replace("y ~", "log(y) ~"), data, seed=1)
    row = {"store": 5, "week": 8, "x": 0, "late": 1}
    new = fit.predict_draws(row, kind="new", scale="response")
    mean = fit.predict(row, scale="response")["mean"].item()
    assert mean == pytest.approx(new.mean(), abs=4 * new.std() / new.size**0.5)


@pytest.mark.parametrize("late", [0, 1])
def test_a_forecast_rescales_the_last_residual(late, tmp_path):
    fit, known = fitted(), DATA.query("store == 5")
    row = pd.DataFrame({"store": 5, "week": known.week.max() + 1, "x": [0.3], "late": late})
    assert_predicts(fit.predict(row), *conditional(fit, covariance, known, row))
    fit.save(tmp_path / "fit.pw")
    assert pw.load(tmp_path / "fit.pw").predict(row).equals(fit.predict(row))
    table = pd.DataFrame({"store": 99, "week": [0, 3, 2], "x": 0.5, "y": [3, 2, np.nan]})
    table["late"] = [0, 1, late]
    assert_predicts(fit.predict(table), *conditional(fit, covariance, table[:2], table[2:]))


def test_log_likelihoods_and_residuals():
    fit, values = fitted(), flat(fitted())
    matrix, errors = covariance(DATA, values), errors_of(values, DATA)
    precision = np.linalg.inv(matrix)
    sd = np.linalg.diagonal(precision) ** -0.5
    expected = stats.norm.logpdf((precision @ errors[..., None])[..., 0] * sd**2, 0, sd)
    np.testing.assert_allclose(fit.to_arviz().log_likelihood.y.values.reshape(sd.shape), expected)
    order = np.lexsort((DATA.week, DATA.store))
    lower = np.linalg.cholesky(matrix[:, order[:, None], order])
    white = np.linalg.solve(lower, errors[:, order, None])[..., 0]
    np.testing.assert_allclose(fit.residuals().iloc[order], white.mean(axis=0), atol=0.1)


def test_new_responses_have_the_covariance_also_given_some():
    model, posterior = fitted().result.model, fitted().result.posterior
    values, beta = posterior.hyperparameters[0, :1], posterior.coefficients[0, 0] * [0, 0, 1, 1]
    matrix = covariance(DATA, {name: own[0, :1] for name, own in fitted().draws.items()})[0]
    eta = linear_predictor(model, model.rows, np.tile(beta, (20_000, 1)), [])
    drawn = new_responses(model, model.rows, eta, values, np.random.default_rng(0))
    sd, seen = np.sqrt(np.diag(matrix)), (DATA.week < 4).to_numpy()
    assert np.abs((np.cov(drawn.T) - matrix) / np.outer(sd, sd)).max() < 0.04
    given = given_observed(model, values[0], eta, drawn, np.where(seen, DATA.y, np.nan))
    expected = DATA.y[seen].to_numpy() @ np.linalg.solve(matrix[seen][:, seen], matrix[seen])
    assert np.abs((given.mean(axis=0) - expected) / sd).max() < 0.04


@pytest.mark.slow
def test_evidence_and_leave_one_out():
    def log_density(values, data):
        lower = np.linalg.cholesky(covariance(data, values))
        z = np.linalg.solve(lower, errors_of(values, data)[..., None])[..., 0]
        return np.sum(stats.norm.logpdf(z) - np.log(np.linalg.diagonal(lower)), axis=1)

    draws = [*(flat(fitted())[name] for name in PRIORS), np.arctanh(flat(fitted())["ar"])]
    law = stats.multivariate_t(np.mean(draws, axis=1), 1.2 * np.cov(draws), df=6, seed=0)
    points = law.rvs(8000).clip(-8, 8)
    values = dict(zip(PRIORS, points.T, strict=False)) | {"ar": np.tanh(points[:, -1])}
    mass = log_density(values, DATA) + np.log((1 - values["ar"] ** 2) / 2) - law.logpdf(points)
    mass += sum(belief.logpdf(values[name]) for name, belief in PRIORS.items())
    total = special.logsumexp(mass)
    assert fitted().log_evidence().value == pytest.approx(total - np.log(len(mass)), abs=0.06)
    without = special.logsumexp(mass - log_density(values, DATA.query("store == 5")))
    assert fitted().loo().pointwise.elpd["5"] == pytest.approx(total - without, abs=0.15)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("(1 | region)", {}, "no group term"),
        ("s(x, k=4)", {}, "no smooth"),
        ("late", {"priors": {"sigma~late": pw.LPTN(0, 1)}}, "no belief but Normal"),
        ("late", {"bounds": {"sigma~late": (0, None)}}, "no bound"),
        ("late", {"priors": PRIORS | {"x": pw.Ridge()}}, "in units of sigma"),
    ],
)
def test_what_it_cannot_take_is_refused(right, options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit(f"y ~ x + ar(week | store); sigma ~ {right}", DATA, **options)
