"""Mixtures and the Beta law, against SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import priorwise as pw
from priorwise.inference.target.sides import lay_out
from priorwise.priors.parse import parse_prior

X = np.array([-9, -2.5, -1, 0.2, 3.0, 3.001, 8])
NESTED = pw.Mixture([0.6, 0.4], [pw.Beta(11, 32), pw.Student(3, 0.01, 5)]).robustify(
    0.25, pw.Normal(0, 2)
)


def test_a_mixture_is_the_sum_of_its_parts_on_the_keys_scale():
    p, laws = special.expit(X), (stats.t(5, 3, 0.01), stats.norm(0, 2))
    density = 0.45 * stats.beta.pdf(p, 11, 32) * p * (1 - p) + 0.3 * laws[0].pdf(X)
    below = 0.45 * stats.beta.cdf(p, 11, 32) + 0.3 * laws[0].cdf(X) + 0.25 * laws[1].cdf(X)
    assert_allclose(NESTED.logpdf(X), np.log(density + 0.25 * laws[1].pdf(X)))
    assert_allclose(NESTED.cdf(X), below)
    assert_allclose(NESTED.ppf(below), X, atol=1e-8)
    assert stats.kstest(NESTED.rvs(1000, seed=1), NESTED.cdf).pvalue > 0.001


def test_loc_and_scale_leave_the_vague_part_out():
    pair = pw.Mixture([0.25, 0.75], [pw.Normal(-3, 1), pw.Normal(1, 1)])
    for belief in (pair, pair.robustify(), pair.robustify(1, "Normal(50, 9)").robustify(0.5)):
        assert (belief.loc, belief.scale) == pytest.approx((0, 2))
    by_hand = pw.Mixture([0.2, 0.8], [pw.Normal(0, 5), pw.Normal(1, 0.5)])
    assert (by_hand.loc, by_hand.scale, by_hand.weight) == (1, 0.5, 0.2)
    assert by_hand.replace(vague=False).scale > 2
    log_odds = special.logit(stats.beta.ppf((np.arange(20_000) + 0.5) / 20_000, 2, 9))
    assert (pw.Beta(2, 9).loc, pw.Beta(2, 9).scale) == pytest.approx(
        (log_odds.mean(), log_odds.std()), rel=1e-3
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(-30, 30), st.floats(0.01, 30), st.floats(0, 1))
def test_a_mixture_moves_and_stretches_about_its_vague_part(loc, scale, weight):
    moved = NESTED.replace(weight=weight).replace(loc=loc, scale=scale)
    assert (moved.loc, moved.scale, moved.weight) == pytest.approx((loc, scale, weight), abs=1e-8)
    assert moved.beliefs[-1] == pw.Normal(0, 2)
    assert parse_prior(repr(moved)) == moved


def test_a_betas_interval_is_one_of_probabilities():
    belief = pw.Beta.from_interval(0.02, 0.4, 0.9)
    assert_allclose(stats.beta.cdf([0.02, 0.4], belief.a, belief.b), [0.05, 0.95], rtol=1e-6)


@pytest.mark.parametrize("counts", [(0.01, 1), (0.5, 1), (11, 32), (1, 1e6), (6e4, 2e4)], ids=str)
def test_few_normals_follow_a_beta_far_into_its_tails(counts):
    shape, z = pw.Beta(*counts).shape, np.sinh(np.linspace(-6, 6, 2001))
    z, own = z[shape.log_density(z) > -300], lay_out(shape)[0][:-1]
    terms = own["log_height"] - 0.5 * own["precision"] * (z[:, None] - own["centre"]) ** 2
    assert np.abs(special.logsumexp(terms, axis=1) - shape.log_density(z)).max() < 1
    assert len(own) < 150


ONE = pw.Normal(0, 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pw.Mixture([0.5, 0.4], [ONE, ONE]), "sum to one, and these sum to 0.9"),
        (lambda: pw.Mixture([1.5, -0.5], [ONE, ONE]), "none can be -0.5"),
        (lambda: pw.Mixture([1], [ONE, ONE]), "list of 2 weights"),
        (lambda: pw.Mixture([ONE, ONE], [0.5, 0.5]), "cannot be part"),
        (lambda: pw.Mixture([], []), "1 to 50 beliefs"),
        (lambda: pw.Mixture([0.5, 0.5], [None, ONE]), "cannot be part"),
        (lambda: pw.Mixture([0.5, 0.5], [ONE, pw.Normal(1, 1e-14)]), "lost in the rounding"),
        (lambda: pw.CTN(0, 1).robustify(), "proper beliefs"),
        (lambda: ONE.robustify(0.2, pw.Flat()), "proper beliefs"),
        (lambda: ONE.robustify(20), "from 0 to 1"),
        (lambda: ONE.robustify().cdf(0), "Only a fit knows"),
        (lambda: ONE.robustify(0.2, ONE.replace(per_sigma=True)), "all must be"),
        (lambda: parse_prior("Normal(0, 1)" + ".robustify()" * 6), "nested 5 deep"),
        (lambda: pw.Mixture.from_interval(0, 1), "robustify"),
        (lambda: pw.Beta(0, 1), "a must be"),
        (lambda: pw.Beta(1, 1, per_sigma=True), "no option 'per_sigma'"),
        (lambda: pw.Beta.from_interval(-1, 0.5), "low end"),
    ],
)
def test_bad_mixtures_are_refused(make, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        make()
