"""Repeated visits whose mean is far off, so that the covariance follows the coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.noncentred import NonCentred, ResidualProducts
from priorwise.inference.target.whitened import whiten
from tests.errors.oracle import panel


def test_the_density_has_its_jacobian_and_the_gradient_is_its_own():
    fit = pw.fit("y ~ x + unstructured(week | store)", panel(1, 15, 4), draws=300, chains=1, seed=1)
    model = fit.result.model
    whitened = whiten(model)
    products = ResidualProducts(whitened, model.errors, np.zeros(2))
    target = NonCentred(whitened, model.errors, products)
    points, free = target.start_at(np.zeros((2, 2))), target.problem.free
    points[:, :free] += np.random.default_rng(0).normal(0, 0.3, (2, free))
    steps = 1e-6 * np.eye(points.shape[1])[:free]
    for point, value, gradient in zip(points, *target.evaluate(points), strict=True):
        jacobian = (target.to_theta(point + steps) - target.to_theta(point - steps)) / 2e-6
        log_jacobian = np.linalg.slogdet(jacobian[:, :free])[1] + np.log(4) / 2  # of the contrasts
        plain = evaluate(target.problem.target, target.to_theta(point[None]))[0][0]
        assert value == pytest.approx(plain + log_jacobian, abs=1e-6)
        up, down = (target.evaluate(point + side * steps)[0] for side in (1, -1))
        np.testing.assert_allclose(gradient[:free], (up - down) / 2e-6, 1e-5, 1e-5)


def exact_draws(y, generator, count=200_000):
    """A shared mean and the log sds, under the right Haar prior: by Bartlett's decomposition."""
    (patients, visits), ranks = y.shape, np.arange(y.shape[1])
    means = np.linspace(-40, 60, 4001)
    errors = y - means[:, None, None]
    roots = np.linalg.cholesky(errors.mT @ errors)
    mass = -np.log(roots[:, ranks, ranks]) @ (patients + visits - 1 - 2 * ranks)
    at = generator.choice(len(means), count, p=special.softmax(mass))
    bartlett = np.tril(generator.normal(size=(count, visits, visits)))
    bartlett[:, ranks, ranks] = np.sqrt(generator.chisquare(patients - ranks, (count, visits)))
    return means[at], np.log(np.linalg.norm(roots[at] @ np.linalg.inv(bartlett), axis=2))


@pytest.mark.parametrize(
    ("patients", "visits"), [pytest.param(100, 12, marks=pytest.mark.slow), (40, 4)]
)
def test_a_visit_effect_that_is_left_out(patients, visits):
    generator = np.random.default_rng(0)
    y = 3 * np.arange(visits) + generator.normal(size=(patients, visits))
    y += generator.normal(size=(patients, 1))
    data = pd.DataFrame(y).rename_axis("id").reset_index().melt("id", None, "visit", "y")
    fit = pw.fit("y ~ 1 + unstructured(visit | id)", data, seed=1)
    assert fit.converged
    assert "non-centred" in fit.result.posterior.method
    mean, logs = exact_draws(y, generator, 800_000 // visits)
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
