"""Quantile residuals against SciPy's distribution functions."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from priorwise import families
from priorwise.families.scale_regression import ScaleRegression
from priorwise.results.residuals import expected, randomise

ETA, SIZE, SCALE = np.linspace(-1, 2, 4000), np.resize([1.0, 4.0], 4000), np.array(0.6)
MEAN, SHARE, PRECISION = np.exp(ETA), special.expit(ETA), SIZE / SCALE**2
LAWS = {
    families.Gaussian(): stats.norm(ETA, PRECISION**-0.5),
    families.Student(3): stats.t(3, ETA, PRECISION**-0.5),
    families.Laplace(): stats.laplace(ETA, PRECISION**-0.5),
    families.Poisson(): stats.poisson(MEAN),
    families.NegativeBinomial(): stats.nbinom(SCALE**-2, 1 / (1 + MEAN * SCALE**2)),
    families.Binomial(): stats.binom(SIZE, SHARE),
    families.Gamma(): stats.gamma(PRECISION, scale=MEAN / PRECISION),
    families.Beta(): stats.beta(SHARE * PRECISION, (1 - SHARE) * PRECISION),
}


@dataclass(frozen=True)
class GammaOrZero(families.Gamma):
    def cdf(self, value, eta, size, scale):
        return 0.3 + 0.7 * super().cdf(value, eta, size, scale)

    def sample(self, eta, size, scale, generator):
        return super().sample(eta, size, scale, generator) * (generator.random(len(eta)) > 0.3)


@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_the_limits_are_the_distribution_function_on_both_sides_of_a_response(family):
    y = family.sample(ETA, SIZE, SCALE, np.random.default_rng(0))
    found = special.ndtr(family.normal_scores(y, ETA, SIZE, SCALE))
    wanted = LAWS[family].cdf([y - family.discrete, y])
    np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize(
    "family",
    [*LAWS, families.LPTN(), GammaOrZero(), ScaleRegression(families.Student())],
    ids=lambda family: type(family).__name__,
)
def test_residuals_are_standard_normal_under_the_model_alone(family):
    generator, eta = np.random.default_rng(1), np.array([ETA, ETA / 3]) if family.further else ETA
    y = family.sample(eta, SIZE, SCALE, generator)
    right, wrong = (
        stats.kstest(randomise(family.normal_scores(y, at, SIZE, SCALE), generator), "norm").pvalue
        for at in (eta, eta + 0.3)
    )
    assert wrong < 1e-4 < 1e-3 < right


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-12, 12), st.floats(0.01, 6))
def test_a_residual_and_its_mean_follow_the_truncated_normal(low, width):
    between, law = (np.full(500, low), np.full(500, low + width)), stats.truncnorm(low, low + width)
    assert expected(between)[0] == pytest.approx(law.mean(), abs=1e-8)
    assert stats.kstest(randomise(between, np.random.default_rng(2)), law.cdf).pvalue > 0.01
