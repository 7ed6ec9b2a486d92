"""Beliefs against SciPy, the paper's formulas and quadrature."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from priorwise.errors import PriorwiseError
from priorwise.priors import CTN, LPTN, Belief, Flat, Normal, RobustMixture, Shape, Student, prior
from priorwise.priors.parse import parse_prior
from priorwise.priors.shapes import DoubleParetoShape, HorseshoeShape, LaplaceShape, LPTNShape

PROPER = [Normal(1, 2), Student(1, 2, 3), LPTN(1, 2), LPTN(1, 2, 0.8), RobustMixture(1, 2, 0.7, 9)]
VALUES = np.array([-40, -6.0, -1, 1, 2.5, 4.9, 5, 30])


def test_scale_is_a_standard_deviation_and_never_a_variance():
    assert_allclose(Normal(1, 4).logpdf(VALUES), stats.norm(1, 4).logpdf(VALUES))
    assert_allclose(Student(1, 4).logpdf(VALUES), stats.t(4, 1, 4).logpdf(VALUES))
    mixed = 0.8 * stats.norm(1, 4).pdf(VALUES) + 0.2 * stats.norm(1, 40).pdf(VALUES)
    assert_allclose(RobustMixture(1, 4).logpdf(VALUES), np.log(mixed))


def test_robust_densities_are_the_papers():
    tau, kappa, phi = stats.norm.ppf(0.975), stats.norm.ppf(0.99), stats.norm.pdf
    theta = 2 / 0.05 * phi(tau) * tau * np.log(tau) + 1
    for z in (0, -1.9, 2, -7, 1e200):
        far = abs(z) > tau and phi(tau) * tau / abs(z) * (np.log(tau) / np.log(abs(z))) ** theta
        assert LPTN(0, 1).logpdf(z) == pytest.approx(np.log(far or phi(z)))
        assert CTN(0, 1).logpdf(z) == pytest.approx(np.log(phi(min(abs(z), kappa))))
    assert (LPTN(0, 1).shape.kink, CTN(0, 1).shape.kink) == pytest.approx((tau, kappa))


@pytest.mark.parametrize("belief", PROPER, ids=repr)
def test_distribution_functions_agree_with_the_density(belief):
    for value in VALUES:
        mass = integrate.quad(lambda x: np.exp(belief.logpdf(x)), 1, value, epsabs=1e-12)[0]
        assert belief.cdf(value) == pytest.approx(0.5 + mass, abs=1e-7)
    levels = np.array([0.002, 0.01, 0.3, 0.5, 0.9, 0.998])
    assert_allclose(belief.cdf(belief.ppf(levels)), levels, rtol=1e-8)
    assert belief.ppf([0, 1]).tolist() == [-np.inf, np.inf]
    assert belief.cdf([-np.inf, np.inf]).tolist() == [0, 1]
    assert isinstance(belief.ppf(0.3), float)


@pytest.mark.parametrize("belief", PROPER, ids=repr)
def test_random_values_follow_the_belief_and_the_seed(belief):
    values = belief.rvs(5000, seed=1)
    assert stats.kstest(values, belief.cdf).pvalue > 0.001
    assert stats.kstest(values, belief.replace(loc=1.4).cdf).pvalue < 0.001
    assert_allclose(values, belief.rvs(5000, random_state=1))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from([Normal, Student, LPTN, RobustMixture]),
    st.floats(-100, 100),
    st.floats(0.01, 100),
    st.floats(0.1, 0.995),
)
def test_an_interval_holds_its_probability(kind, low, width, prob):
    belief = kind.from_interval(low, low + width, prob, label="trial")
    assert_allclose(belief.cdf([low, low + width]), [(1 - prob) / 2, (1 + prob) / 2], atol=1e-8)
    assert belief.label == "trial"


def test_intervals_of_a_constant_tail_and_of_a_fixed_wide_part():
    assert CTN.from_interval(0, 1, 0.99).scale == Normal.from_interval(0, 1, 0.99).scale
    mixture = RobustMixture.from_interval(-1, 1, 0.8, wide_scale=10)
    assert (mixture.wide_scale, mixture.cdf(1)) == pytest.approx((10, 0.9))
    with pytest.raises(PriorwiseError, match="No scale gives"):
        RobustMixture.from_interval(-1, 1, wide_scale=10)


def test_only_a_per_sigma_belief_widens_with_sigma():
    assert LPTN(0, 2, per_sigma=True).logpdf(9, sigma=3) == LPTN(0, 6).logpdf(9, sigma=3)


def test_improper_beliefs_have_a_density_and_nothing_else():
    assert Flat().logpdf([1, 2]).tolist() == [0, 0]
    for method in (CTN(0, 1).cdf, CTN(0, 1).ppf, CTN(0, 1).rvs):
        with pytest.raises(PriorwiseError, match="improper"):
            method(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Normal(0, 0), "scale must be a finite number above 0"),
        (lambda: Normal(np.nan, 1), "loc must be"),
        (lambda: Normal("0", 1), "loc must be"),
        (lambda: Normal([0, 1], 1), "loc must be"),
        (lambda: Normal(10**400, 1), "loc must be"),
        (lambda: Normal(0), "missing a required argument: 'scale'"),
        (lambda: Normal(0, 1, 4), "too many"),
        (lambda: Normal(0, 1, df=4), "no option 'df'"),
        (lambda: LPTN(0, 1, per_sgima=True), "Did you mean 'per_sigma'"),
        (lambda: LPTN(0, 1).replace(rhoo=0.9), "Did you mean 'rho'"),
        (lambda: LPTN(0, 1, 0.68), "above 0.6827 and below 1"),
        (lambda: LPTN(0, 1, per_sigma="yes"), "True or False"),
        (lambda: LPTN(0, 1, label=3), "must be text"),
        (lambda: LPTN(0, 1, per_sigma=True, correct_trace=True), "only to CTN"),
        (lambda: CTN(0, 1, correct_trace=True), "per_sigma=True"),
        (lambda: Student(0, 1, -1), "df must be"),
        (lambda: RobustMixture(0, 1, 1.2), "from 0 to 1"),
        (lambda: LPTN.from_interval(1, 0), "high end"),
        (lambda: LPTN.from_interval(0, 1, 95), "prob"),
        (lambda: LPTN.from_interval(0, 1, scale=2), "leave those options out"),
        (lambda: LPTN(0, 1).ppf(2), "probabilities"),
    ],
)
def test_bad_and_misspelt_options_are_refused(make, message):
    with pytest.raises(PriorwiseError, match=message):
        make()


def test_beliefs_are_values():
    belief = LPTN(np.float32(1), np.int64(2), label="a")
    assert repr(belief) == "LPTN(1, 2, label='a')"
    assert {belief, pickle.loads(pickle.dumps(belief))} == {LPTN(1, 2, label="a")}
    assert belief.replace(**{belief.tail_parameter: 0.9}).shape == LPTNShape(0.9)
    assert Normal(0, 1) != Student(0, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        belief.loc = 0


def test_shrinkage_shapes_match_their_definitions():
    z, masses = np.array([0, 0.3, 4, 50]), np.array([0.5, 0.2, 1e-6])
    for shape, law in [(LaplaceShape(), stats.expon), (DoubleParetoShape(2), stats.lomax(2))]:
        assert_allclose(shape.log_density(-z), law.logpdf(z) - np.log(2))
        assert_allclose(shape.tail(z), law.sf(z) / 2)
        assert_allclose(shape.inverse_tail(masses), law.isf(2 * masses), atol=1e-12)


@pytest.mark.parametrize("z", [1e-30, 1e-9, 1e-8, 0.1, 1, 36, 37, 1e4, 1e30])
def test_the_horseshoe_is_a_half_cauchy_mixture_of_normals(z):
    local = np.exp(np.arange(-90, 110, 0.02))
    mixed = 0.02 * np.sum(stats.norm.pdf(z, 0, local) * stats.halfcauchy.pdf(local) * local)
    assert HorseshoeShape().log_density(np.array(z)) == pytest.approx(np.log(mixed), abs=1e-10)


def test_the_horseshoe_has_a_pole_and_its_slab_is_never_ignored():
    assert HorseshoeShape().log_density(np.zeros(1))[0] == np.inf
    with pytest.raises(PriorwiseError, match="slab"):
        HorseshoeShape(slab=2).log_density(np.ones(1))


def test_a_new_belief_needs_only_its_density():
    @prior
    class Logistic(Belief, Shape):
        @property
        def shape(self):
            return self

        def log_density(self, z):
            return -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z)))

    belief = parse_prior("logistic.from_interval(-1, 3)")
    assert isinstance(belief, Logistic)
    assert stats.logistic(belief.loc, belief.scale).cdf(3) == pytest.approx(0.975)
