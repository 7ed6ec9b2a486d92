"""Families with zeros, a formula for the scale or a learned df: each member against SciPy."""

from dataclasses import dataclass
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import priorwise as pw
from priorwise import families
from priorwise.families.information import simulated_information
from tests.families.laws import Law

NAMES = [
    "lognormal",
    "beta_binomial",
    "gamma",
    "beta",
    "negative_binomial",
    *(f"zero_inflated_{n}" for n in ("poisson", "negative_binomial", "binomial", "beta_binomial")),
    *(f"hurdle_{n}" for n in ("poisson", "negative_binomial", "gamma", "lognormal", "beta")),
]
PLAIN = [*map(families.resolve, NAMES), families.Student(pw.Gamma(2, 0.1)).with_formulas(["df"])]
FAMILIES = PLAIN + [each.with_formulas([each.scale_name]) for each in PLAIN if each.scale_name]
each_family = pytest.mark.parametrize(
    "family", FAMILIES, ids=lambda f: " ".join([f.name, *f.further])
)
SCALE = np.array(0.7)


def simulated(family, seed=0, count=600):
    """More rows than one block of a kernel's scratch holds."""
    generator = np.random.default_rng(seed)
    eta = generator.normal(0.3, 1, (family.predictors, count))
    eta[1:] = 0.5 * eta[1:] + np.reshape(
        [{"df": 1.5}.get(n, -0.7) for n in family.further], (-1, 1)
    )
    sized = family.has_trials or not family.discrete
    size = generator.choice([1.0, 2, 3, 12] if sized else [1.0], count)
    law = Law(family.name, eta[0], SCALE, size, **dict(zip(family.further, eta[1:], strict=True)))
    taken = eta if family.further else eta[0]
    return taken, family.sample(taken, size, SCALE, generator), size, law


@each_family
@settings(derandomize=True, max_examples=3, deadline=None)
@given(seed=st.integers(0, 10**6))
def test_the_density_the_distribution_and_the_mean_are_scipys(family, seed):
    eta, y, size, law = simulated(family, seed)
    found = family.log_likelihood(eta[None], y, size, SCALE[None])[0]
    np.testing.assert_allclose(found, law.log_density(y), 1e-7, 1e-7)
    np.testing.assert_allclose(family.cdf(y, eta, size, SCALE), law.cdf(y), 0, 1e-8)
    if not family.identity_link:
        np.testing.assert_allclose(
            family.mean_response(eta, SCALE, size) * size**family.has_trials, law.mean()
        )
    frequency, logs = np.linspace(0, 2, len(y)), np.array([-3.0, 0.5])
    known = family.normaliser(y, size, logs[:, None]) @ frequency
    assert family.total_normaliser(y, size, frequency, logs) == pytest.approx(known)


@each_family
def test_slopes_match_finite_differences(family):
    eta, y, size, _ = simulated(family)
    eta, count = np.atleast_2d(eta), family.predictors
    _, slopes, by_scale = family.evaluate(eta[None], y, size, np.zeros(1))
    for step, found in zip(1e-5 * np.eye(count + 1), [*slopes[0], by_scale[0]], strict=True):
        steps = np.array([step, -step])
        after, before = family.evaluate(eta + steps[:, :-1, None], y, size, steps[:, -1])[0]
        np.testing.assert_allclose(found, (after - before) / 2e-5, 1e-5, 1e-5)


@each_family
def test_draws_follow_the_distribution_function(family):
    eta, y, size, law = simulated(family, count=8000)
    low, high = law.cdf(y - family.discrete) * (family.identity_link | (y > 0)), law.cdf(y)
    np.testing.assert_allclose(
        special.ndtr(family.normal_scores(y, eta, size, SCALE)), [low, high], 0, 1e-8
    )
    ranks = np.random.default_rng(1).uniform(np.minimum(low, high), high)
    assert (
        stats.kstest(ranks, "uniform").pvalue > 1e-3 > stats.kstest(ranks**1.15, "uniform").pvalue
    )


@each_family
def test_the_information_is_definite_and_near_the_scores_variance(family):
    eta, y, size, _ = simulated(family, count=8000)
    eta, log_scale = np.atleast_2d(eta), np.log(SCALE)
    for at, at_mode in (
        (np.atleast_2d(family.start(y, size)), False),
        (20 * eta, False),
        (eta, True),
    ):
        gradient, information = family.information(at, y, size, log_scale, at_mode)
        assert np.isfinite(np.linalg.cholesky(information.T)).all()
    ratio = np.einsum("kki->k", information) / np.sum(gradient**2, axis=1)
    assert np.all((ratio > 0.7) & (ratio < 1.5))


@pytest.mark.parametrize("family", [each for each in PLAIN if each.further], ids=lambda f: f.name)
def test_the_expected_information_is_the_scores_variance(family):
    eta, size = np.array([[-0.5, 1], [0.5, -1]]), np.full(2, 1 + 3.0 * family.has_trials)
    known, found = (
        f(eta, size, 0.5)
        for f in (lambda *a: simulated_information(family, *a), family.expected_information)
    )
    unit = np.sqrt(np.einsum("kki,lli->kli", known, known))
    assert np.abs((found - known) / unit).max() < 0.07


@each_family
def test_far_predictors_give_no_nan_and_no_probability_above_one(family):
    _, y, size, _ = simulated(family, count=40)
    far = np.array([-1e4, -600, -150, -40, 40, 150, 600, 1e4])
    for number, name in enumerate(["", *family.further]):
        eta = np.zeros((len(far), family.predictors, len(y)))
        eta[:, number] = far[:, None].clip(-150, 150) if name == family.scale_name else far[:, None]
        found = family.log_likelihood(eta, y, size, np.ones(len(far)))
        assert not np.isnan(found[1:-1]).any()
        assert not np.any(found[:, family.atoms(y)] > 1e-9)


@pytest.mark.parametrize("name", ["hurdle_poisson", "hurdle_negative_binomial"])
@pytest.mark.parametrize("log_mean", [-8, -30, -900])
def test_a_rare_count_past_the_hurdle_is_a_one(name, log_mean):
    family, eta, ones = families.resolve(name), np.array([[log_mean] * 2, [-50.0] * 2]), np.ones(2)
    found = family.log_likelihood(eta[None], np.array([1.0, 2]), ones, ones[:1])[0]
    assert found == pytest.approx([0, log_mean - np.log(2) * ("poisson" in name)], abs=1e-3)
    assert family.mean_response(eta, ones) == pytest.approx(1, abs=1e-3)
    assert family.cdf(np.array([0.0, 1]), eta, ones, ones) == pytest.approx([0, 1], abs=1e-3)
    assert list(family.sample(eta, ones, ones, np.random.default_rng(0))) == [1, 1]


@pytest.mark.parametrize("trials", [40, 5000])
@pytest.mark.parametrize("scale", [1e-3, 0.03, 0.5, 20])
def test_the_beta_binomials_distribution_is_the_sum_of_its_probabilities(trials, scale):
    y = np.arange(trials + 1.0)
    for eta in (-5.0, -0.4, 2.0):
        known = np.exp(Law("beta_binomial", eta, scale, trials).log_density(y)).cumsum()
        found = families.BetaBinomial().cdf(y, np.array(eta), np.array(trials), np.array(scale))
        np.testing.assert_allclose(found, known, 0, 1e-6)


def test_the_beta_binomial_keeps_its_digits_on_the_way_to_the_binomial():
    scales, given = np.exp([-3.0, -12, -40, -400]), (np.full(1, 7.0), np.full(1, 20.0))
    found = families.BetaBinomial().log_likelihood(np.zeros((4, 1)), *given, scales)[:, 0]
    with localcontext(prec=60):
        halves = [Decimal(scale) ** -2 / 2 for scale in scales]
        known = [
            sum((a + k).ln() for k in [*range(7), *range(13)])
            - sum((2 * a + k).ln() for k in range(20))
            for a in halves
        ]
    assert found == pytest.approx(np.array(known, float) + np.log(special.comb(20, 7)), abs=1e-9)


@dataclass(frozen=True)
class Shifted(families.Poisson):
    def normaliser(self, response, size, log_scale):
        return super().normaliser(response, size, log_scale) + 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: families.resolve("zero_inflated_gamma"), "hurdle_gamma"),
        (lambda: families.resolve("hurdle_binomial"), "zero_inflated_binomial"),
        (lambda: families.resolve("hurdle_gaussian"), "no family 'hurdle_gaussian'"),
        (lambda: families.resolve("hurdle_poison"), "put zero_inflated_ or hurdle_ before"),
        (lambda: families.Hurdle("hurdle_poisson"), "no family"),
        (lambda: families.Hurdle(famly="gamma"), "Hurdle family has no option"),
        (lambda: families.ZeroInflated(Shifted()), "0 at a zero"),
        (lambda: families.Student(pw.Flat()), "levels off as df grows"),
    ],
)
def test_a_family_that_has_no_meaning_is_refused(make, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        make()


def test_a_wrapper_is_written_as_it_can_be_made():
    family = families.Hurdle(families.Gamma(0.5))
    assert eval(f"families.{family!r}") == family
