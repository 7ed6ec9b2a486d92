"""Priors on positive quantities against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from priorwise import priors as p
from priorwise.errors import PriorwiseError

LOGS = np.linspace(-5, 4, 19)
LAWS = [  # a prior on s, and the law of s ** power
    (p.HalfNormal(3), stats.halfnorm(scale=3), 1),
    (p.HalfCauchy(3), stats.halfcauchy(scale=3), 1),
    (p.InverseGamma(2, 3), stats.invgamma(2, scale=3), 2),
    (p.Gamma(2, 3), stats.gamma(2, scale=1 / 3), 1),
    (p.Gamma(2, 3, squared=True), stats.gamma(2, scale=1 / 3), 2),
    (p.Gamma(2, 3, squared=True).on_power(-1), stats.gamma(2, scale=1 / 3), -2),
    (p.Exponential(3), stats.expon(scale=1 / 3), 1),
    (p.ZellnerSiow(0.5).scale_prior(40), stats.invgamma(0.5, scale=5), 2),
    (p.HyperG(3).scale_prior(40), stats.lomax(0.5), 2),
    (p.HyperGN(4).scale_prior(40), stats.lomax(1, scale=40), 2),
    (p.GPrior(p.InverseGamma(2, 3)).scale_prior(40), stats.invgamma(2, scale=3), 2),
    (p.GPrior(p.Exponential(3)).scale_prior(40), stats.expon(scale=1 / 3), 2),
]


@pytest.mark.parametrize(("spread", "law", "power"), LAWS)
def test_the_density_is_that_of_the_logarithm(spread, law, power):
    expected = law.logpdf(np.exp(power * LOGS)) + power * LOGS + np.log(abs(power))
    assert_allclose(spread.log_density(LOGS), expected)


def test_half_student():
    expected = np.log(2) + stats.t(5, scale=3).logpdf(np.exp(LOGS)) + LOGS
    assert_allclose(p.HalfStudent(3, 5).log_density(LOGS), expected)


@pytest.mark.parametrize("spread", [law[0] for law in LAWS] + [p.HalfStudent(1e-9, 3), p.Flat()])
def test_extreme_scales_neither_overflow_nor_gain_weight(spread):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        values = spread.log_density(np.array([-700.0, 0, 700]))
    assert np.isfinite(values).all()
    assert not spread.proper or values[1] > max(values[0], values[2]) + 100


@pytest.mark.parametrize("spread", [p.Flat(), p.Jeffreys(), p.InverseGamma(2, 3)])
def test_the_conjugate_form_is_the_density(spread):
    df, sum_squares = spread.conjugate
    gap = spread.log_density(LOGS) + df * LOGS + sum_squares / 2 * np.exp(-2 * LOGS)
    assert np.ptp(gap) < 1e-9


def test_g_is_the_number_of_rows_by_default():
    assert (p.GPrior().scale_prior(49), p.GPrior(4).scale_prior(49)) == (7, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: p.HalfNormal(0), "above 0"),
        (lambda: p.InverseGamma(1, -1), "scale"),
        (lambda: p.Jeffreys(joint=2), "True or False"),
        (lambda: p.HyperG(2), "above 2"),
        (lambda: p.GPrior(-1), "above 0"),
        (lambda: p.GPrior(mean=[1, None]), "finite number"),
        (lambda: p.Ridge("CV "), "Did you mean 'cv'"),
        (lambda: p.Ridge([1, 0]), "above 0"),
        (lambda: p.Ridge(1, each=True), "learns a penalty for each"),
        (lambda: p.Ridge(standardise=False), "Did you mean 'standardize'"),
        (lambda: p.Ridge(standardize="sd"), "'length'"),
        (lambda: p.Lasso(p.Jeffreys()), "proper prior"),
        (lambda: p.Lasso(p.Normal(0, 1)), "positive quantity"),
        (lambda: p.Horseshoe(scale=0.1, global_scale=0.2), "no option 'global_scale'"),
        (lambda: p.Horseshoe(slab=0), "slab"),
        (lambda: p.NormalGamma(0, [[1, 2], [2, 1]], 1, 1), "positive definite"),
        (lambda: p.NormalGamma(0, [[1, 1], [1, 1]], 1, 1), "positive definite"),
        (lambda: p.NormalGamma(0, [[1, 0], [0.5, 1]], 1, 1), "symmetric"),
        (lambda: p.NormalGamma(0, [[1, 0, 0], [0, 1, 0]], 1, 1), "positive definite"),
        (lambda: p.NormalGamma(0, [[1], [0, 1]], 1, 1), "matrix"),
        (lambda: p.NormalGamma(0, 1, 1, 0), "sum_squares"),
    ],
)
def test_unknown_inapplicable_and_conflicting_options_are_refused(make, message):
    with pytest.raises(PriorwiseError, match=message):
        make()
