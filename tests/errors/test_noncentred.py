"""Repeated visits whose mean is far off, so that the covariance follows the coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.modes.noncentred import noncentred_modes
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.noncentred import NonCentred, ResidualProducts
from priorwise.inference.target.whitened import whiten
from tests.errors.oracle import panel


def test_the_density_has_its_jacobian_and_the_gradient_is_its_own():
    fit = pw.fit("y ~ x + unstructured(week | store)", panel(1, 15, 4), draws=300, chains=1, seed=1)
    model = fit.result.model
    whitened = whiten(model)
    products = ResidualProducts(whitened, model.errors, np.arange(2), np.zeros(2))
    problem = NonCentred(whitened.rows, model.errors, products).pose(whitened.rest, whitened.guess)
    centred, free, size = whitened.pose(), problem.free, len(problem.guess)
    points, steps = np.tile(problem.guess, (2, 1)), 1e-6 * np.eye(size)[:free]
    points[:, :free] += np.random.default_rng(0).normal(0, 0.3, (2, free))

    def as_centred(thetas):
        return centred.from_model(*problem.to_model(problem.derive(thetas))[:2])

    for point, value, gradient in zip(points, *evaluate(problem.target, points), strict=True):
        jacobian = (as_centred(point + steps) - as_centred(point - steps)) / 2e-6
        log_jacobian = np.linalg.slogdet(jacobian[:, :free])[1] + np.log(4) / 2  # of the contrasts
        plain = evaluate(centred.target, as_centred(point[None].copy()))[0][0]
        assert value == pytest.approx(plain + log_jacobian, abs=1e-6)
        up, down = (evaluate(problem.target, point + side * steps)[0] for side in (1, -1))
        np.testing.assert_allclose(gradient[:free], (up - down) / 2e-6, 1e-5, 1e-5)


def exact_draws(y, belief, generator, count):
    """A shared mean and the log sds, under the right Haar prior: by Bartlett's decomposition."""
    (patients, visits), ranks = y.shape, np.arange(y.shape[1])
    means = np.linspace(-40, 60, 4001)
    errors = y - means[:, None, None]
    roots = np.linalg.cholesky(errors.mT @ errors)
    mass = -np.log(roots[:, ranks, ranks]) @ (patients + visits - 1 - 2 * ranks)
    mass += belief.shape.log_density((means - belief.loc) / belief.scale) if belief else 0
    at = generator.choice(len(means), count, p=special.softmax(mass))
    bartlett = np.tril(generator.normal(size=(count, visits, visits)))
    bartlett[:, ranks, ranks] = np.sqrt(generator.chisquare(patients - ranks, (count, visits)))
    return means[at], np.log(np.linalg.norm(roots[at] @ np.linalg.inv(bartlett), axis=2))


def rising(generator, patients, visits):
    y = 3 * np.arange(visits) + generator.normal(size=(patients, visits))
    y += generator.normal(size=(patients, 1))
    return y, pd.DataFrame(y).rename_axis("id").reset_index().melt("id", None, "visit", "y")


@pytest.mark.parametrize(
    ("patients", "visits", "belief"),
    [
        (40, 4, None),
        (40, 4, pw.LPTN(5, 0.2)),
        pytest.param(100, 12, None, marks=pytest.mark.slow),
        pytest.param(
            100, 12, pw.Normal(18, 0.2).robustify(vague=pw.Normal(0, 9)), marks=pytest.mark.slow
        ),
    ],
)
def test_a_visit_effect_that_is_left_out(patients, visits, belief):
    y, data = rising(generator := np.random.default_rng(0), patients, visits)
    priors = belief and {"Intercept": belief}
    fit = pw.fit("y ~ 1 + unstructured(visit | id)", data, priors=priors, seed=1)
    assert fit.converged
    assert "non-centred" in fit.result.posterior.method
    mean, logs = exact_draws(y, belief, generator, 800_000 // visits)
    weights, summary = special.softmax(-visits / 2 * logs.var(axis=1)), fit.summary()

    def error(name, values, weights):
        centre, row = weights @ values, summary.loc[name]
        own = np.linalg.norm(weights * (values - centre))
        return abs(row["mean"] - centre) / np.hypot(row.mcse_mean, own)

    exact = {"Intercept": mean} | {
        f"sigma(visit[{at}])": np.exp(logs[:, at]) for at in range(visits)
    }
    assert max(error(*each, weights) for each in exact.items()) < 4
    sd = np.sqrt(np.cov(mean, aweights=weights))
    assert summary.sd["Intercept"] == pytest.approx(
        sd, rel=4 / summary.ess_tail["Intercept"] ** 0.5
    )
    no_prior = np.full(len(mean), 1 / len(mean))  # on the ratios of the sds
    assert max(error(*each, no_prior) for each in exact.items()) > 4


@pytest.mark.parametrize(
    "belief", [pw.Normal(100, 4.5), pw.Normal(100, 6), pw.Student(100, 2, df=90)]
)
def test_a_mode_apart_from_the_ridge_is_left_to_the_centred_search(belief):
    """The belief and the data each have one, since the likelihood's tails are Student's."""
    data = rising(np.random.default_rng(0), 40, 4)[1].assign(arm=lambda d: d.id % 2)
    formula = "y ~ arm + unstructured(visit | id)"
    model = pw.fit(formula, data, priors={"arm": belief}, draws=100, seed=1).result.model
    whitened = whiten(model)
    assert noncentred_modes(whitened, whitened.pose(), np.random.default_rng(0)) is None
